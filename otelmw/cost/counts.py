"""Reading the usage block of a reply.

SDK objects are read through `__dict__`: asking a pydantic object for a missing attribute is slow.
"""

from collections.abc import Mapping
from typing import Any

from otelmw.core.usage import Usage

Fields = Mapping[str, Any]

_NOTHING: Fields = {}
# What compatible endpoints add to the top of a chat usage block.
_VENDOR_CACHE_READS = (
    "prompt_cache_hit_tokens",
    "cached_tokens",
    "cache_read_input_tokens",
    "num_cached_tokens",
)
_VENDOR_COUNTS = frozenset(
    {
        *_VENDOR_CACHE_READS,
        "cache_creation_input_tokens",
        "citation_tokens",
        "num_search_queries",
        "reasoning_tokens",
    }
)


def fields(value: object) -> Fields:
    """Return the items of a dict or the declared fields of an object, without copying."""
    if type(value) is dict:
        return value
    if value is None:
        return _NOTHING
    return getattr(value, "__dict__", None) or (value if isinstance(value, dict) else _NOTHING)


def all_fields(value: object) -> Fields:
    """Like `fields`, with those a compatible endpoint adds and the SDK does not declare."""
    if type(value) is dict:
        return value
    extra = getattr(value, "__pydantic_extra__", None)
    return {**fields(value), **extra} if type(extra) is dict and extra else fields(value)


def read_usage(block: object, body: Fields) -> Usage | None:
    """Read the usage block of the reply `body`. None if it is absent, partial or malformed."""
    counts = all_fields(block)
    try:
        if counts.get("prompt_tokens") is not None:
            return _chat_usage(counts, body)
        if counts.get("input_tokens") is None:
            seconds = counts.get("seconds") if counts.get("type") == "duration" else None
            return Usage(audio_seconds=seconds, input_audio_seconds=seconds) if seconds else None
        if "data" in body or counts.get("type") == "tokens":
            return _media_usage(counts, is_image="data" in body)
        if counts.get("input_tokens_details") is not None or "output" in body:
            return _response_usage(counts, body)
        return _message_usage(counts)
    except (KeyError, TypeError, ValueError):
        return None


def _chat_usage(counts: Fields, body: Fields) -> Usage | None:
    prompt = counts["prompt_tokens"]
    output: Any = counts.get("completion_tokens")
    if output is None and "choices" not in body:  # only embeddings may leave the output out
        output = 0
    if not (prompt or output):  # the placeholder of a server that does not count
        return None
    read = write = reasoning = 0
    units = {}
    if details := counts.get("prompt_tokens_details"):
        details = all_fields(details)
        read = details.get("cached_tokens") or 0
        write = details.get("cache_write_tokens") or 0
        if audio := details.get("audio_tokens"):
            units["input_audio_tokens"] = audio
    if details := counts.get("completion_tokens_details"):
        details = all_fields(details)
        reasoning = details.get("reasoning_tokens") or 0
        if audio := details.get("audio_tokens"):
            units["output_audio_tokens"] = audio
    total = counts.get("total_tokens")
    if not _VENDOR_COUNTS.isdisjoint(counts):
        read = read or next(filter(None, map(counts.get, _VENDOR_CACHE_READS)), 0)
        write = write or counts.get("cache_creation_input_tokens") or 0
        reasoning = reasoning or counts.get("reasoning_tokens") or 0
        if "citation_tokens" in counts or "num_search_queries" in counts:  # Perplexity
            units["web_searches"] = counts.get("num_search_queries") or 0
            units["output_citation_tokens"] = citations = counts.get("citation_tokens") or 0
            output += citations + (counts.get("reasoning_tokens") or 0)
        if total == prompt + output + read + write:  # a gateway has kept Anthropic's way to count
            prompt += read + write
    if type(total) is int and (unlisted := total - prompt - output) > 0:
        if "choices" in body or "completion_tokens" in counts:
            output, reasoning = output + unlisted, reasoning or unlisted  # as xAI and Gemini count
        else:
            prompt = total
    tier = body.get("service_tier")
    return Usage(prompt, output, read, write, reasoning, service_tier=tier, **units)


def _response_usage(counts: Fields, body: Fields) -> Usage | None:
    given, output = counts["input_tokens"], counts["output_tokens"]
    if not (given or output):  # the same placeholder
        return None
    details = all_fields(counts.get("input_tokens_details"))
    unlisted = max((counts.get("total_tokens") or 0) - given - output, 0)
    return Usage(
        given,
        output + unlisted,
        details.get("cached_tokens") or details.get("cache_read_input_tokens") or 0,
        details.get("cache_write_tokens") or 0,
        fields(counts.get("output_tokens_details")).get("reasoning_tokens") or unlisted,
        service_tier=body.get("service_tier"),
        **_searches(body),
    )


def _media_usage(counts: Fields, *, is_image: bool) -> Usage | None:
    """Of an image, or of a transcription."""
    given, output = counts["input_tokens"], counts["output_tokens"]
    details = fields(counts.get("input_tokens_details") or counts.get("input_token_details"))
    drawn = fields(counts.get("output_tokens_details")).get("image_tokens", output)
    units: dict[str, Any] = {
        "input_image_tokens": details.get("image_tokens") or 0,
        "input_audio_tokens": details.get("audio_tokens") or 0,
        "output_image_tokens": drawn if is_image else 0,
    }
    return Usage(given, output, **units) if given or output else None


def _searches(body: Fields) -> dict[str, Any]:
    """Count hosted searches, which are billed by the call and missing from the usage block."""
    units: dict[str, int] = {}
    output = body.get("output")
    for item in map(fields, output if type(output) is list else ()):
        kind = item.get("type")
        if kind == "file_search_call":
            unit = "storage_searches"
        elif kind == "web_search_call":
            if fields(item.get("action")).get("type") in ("find_in_page", "open_page"):
                continue
            unit = "web_searches"
        else:
            continue
        units[unit] = units.get(unit, 0) + 1
    if units and (billed := fields(fields(body.get("tool_usage")).get("web_search"))):
        units["web_searches"] = billed["num_requests"]
    return units


def _message_usage(counts: Fields) -> Usage:
    read = counts.get("cache_read_input_tokens") or 0
    write = counts.get("cache_creation_input_tokens") or 0
    details = fields(counts.get("output_tokens_details"))
    units = {}
    if write and (hour := fields(counts.get("cache_creation")).get("ephemeral_1h_input_tokens")):
        units["cache_write_1h_tokens"] = hour
    if searches := fields(counts.get("server_tool_use")).get("web_search_requests"):
        units["web_searches"] = searches
    if counts["input_tokens"] < 0:  # adding the cache would hide it
        raise ValueError("input_tokens is negative")
    return Usage(
        counts["input_tokens"] + read + write,  # Anthropic's own count leaves out the cache
        counts["output_tokens"],
        read,
        write,
        details.get("thinking_tokens") or details.get("reasoning_tokens") or 0,
        service_tier=counts.get("service_tier"),
        speed=counts.get("speed"),
        inference_geo=counts.get("inference_geo"),
        **units,
    )

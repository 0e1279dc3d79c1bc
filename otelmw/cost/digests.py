"""Usage from the counts that a host passes on, for a model whose client no hook sees."""

from collections.abc import Mapping
from typing import Any

from otelmw.core.usage import Usage


def reported_usage(
    input_tokens: object,
    output_tokens: object,
    cache_read: object = 0,
    cache_write: object = 0,
    reasoning: object = 0,
    **others: Any,
) -> Usage | None:
    """Inclusive totals and their parts. Hosts fill in zeros for no usage, which is not free.

    `others` are further keywords of `Usage`. Those that are None are left out.
    """
    given = input_tokens, output_tokens, cache_read, cache_write, reasoning
    counts = [n if type(n) is int and 0 < n < 2**62 else 0 for n in given]
    if not (counts[0] or counts[1]):
        return None
    return Usage(*counts, **{name: value for name, value in others.items() if value is not None})


def converse_usage(counts: Mapping[str, Any]) -> Usage | None:
    """From counts in the shape of Bedrock's Converse."""
    given, output = counts.get("inputTokens") or 0, counts.get("outputTokens") or 0
    read = counts.get("cacheReadInputTokens") or 0
    write = counts.get("cacheWriteInputTokens") or 0
    # OpenAI counts cached tokens as input, and Anthropic and Bedrock apart. The total tells.
    if given + output != counts.get("totalTokens"):
        given += read + write
    return reported_usage(given, output, read, write)


def gemini_usage(counts: Any, cache_write: int | None) -> Usage | None:
    """From counts in the shape of Gemini's, which has no place for cache writes."""
    prompt = (counts.prompt_token_count or 0) + (counts.tool_use_prompt_token_count or 0)
    output, thoughts = counts.candidates_token_count or 0, counts.thoughts_token_count or 0
    # Some count thoughts among the candidates and some do not. The total tells.
    if counts.total_token_count != prompt + output:
        output += thoughts
    return reported_usage(
        prompt,
        output,
        counts.cached_content_token_count,
        cache_write or getattr(counts, "cache_creation_input_tokens", 0),
        thoughts,
        input_audio_tokens=_tokens(counts.prompt_tokens_details, "AUDIO"),
        cache_audio_read_tokens=_tokens(counts.cache_tokens_details, "AUDIO"),
        output_audio_tokens=_tokens(counts.candidates_tokens_details, "AUDIO"),
        output_image_tokens=_tokens(counts.candidates_tokens_details, "IMAGE"),
    )


def _tokens(details: Any, modality: str) -> int | None:
    if not details:
        return None
    return sum(each.token_count or 0 for each in details if each.modality == modality)

"""Whom each of ADK's model classes calls, and how to read what it was billed."""

from __future__ import annotations

from typing import Any

from google.adk.models import BaseLlm
from google.adk.models.llm_response import LlmResponse
from google.adk.utils.variant_utils import GoogleLLMVariant, get_google_llm_variant

from otelmw.adapters.adk.wrapping import by_class
from otelmw.adapters.base.models import reported_usage, split_provider
from otelmw.core.usage import Usage

_GEMINI, _VERTEX, _PREFIXED = "gcp.gemini", "gcp.vertex_ai", "prefixed"
_PROVIDERS = {
    "AnthropicLlm": "anthropic",
    "AzureOpenAIResponsesLlm": "azure.ai.openai",
    "Claude": _VERTEX,
    "Gemini": _GEMINI,
    "LiteLlm": _PREFIXED,
    "OpenAILlm": "openai",
    "OpenAIResponsesLlm": "openai",
}


def describe(model: BaseLlm, name: str) -> tuple[str | None, str, str]:
    """(provider, model name, URL). It builds no client, as that would look up credentials."""
    provider = by_class(_PROVIDERS, model)
    if provider == _PREFIXED:
        provider, name = split_provider(name)
    elif provider in (_GEMINI, _VERTEX):
        if name.startswith("projects/") or get_google_llm_variant() == GoogleLLMVariant.VERTEX_AI:
            provider = _VERTEX
        name = name.rpartition("/")[2]
    fields = vars(model)
    url = getattr(fields.get("client"), "base_url", None) or fields.get("base_url") or ""
    return provider, name, str(url)


def usage(response: LlmResponse) -> Usage | None:
    counts: Any = response.usage_metadata
    prompt = (counts.prompt_token_count or 0) + (counts.tool_use_prompt_token_count or 0)
    output, thoughts = counts.candidates_token_count or 0, counts.thoughts_token_count or 0
    # Some model classes count thoughts among the candidates and some do not. The total tells.
    if counts.total_token_count != prompt + output:
        output += thoughts
    return reported_usage(
        prompt,
        output,
        counts.cached_content_token_count,
        response.cache_creation_token_count or getattr(counts, "cache_creation_input_tokens", 0),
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

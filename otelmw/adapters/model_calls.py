"""Opens a host's runs and model calls, and notes what its replies say."""

from __future__ import annotations

import copy
import functools
from typing import Any
from urllib.parse import urlsplit

from otelmw.core.context import AgentContext, ModelContext
from otelmw.core.plan import Plan
from otelmw.core.request import CURRENT
from otelmw.core.usage import Usage
from otelmw.cost.hosts import provider_for_host

DEFAULT_PORTS = {"http": 80, "https": 443}
_SDK_BASES = ("openai._base_client", "anthropic._base_client")
# Hosts' names for providers, where they differ from the conventions'.
_PROVIDERS = {
    "amazon_bedrock": "aws.bedrock",
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "google_genai": "gcp.gemini",
    "google_vertexai": "gcp.vertex_ai",
    "sagemaker": "aws.sagemaker",
    "vertex_ai": "gcp.vertex_ai",
    "xai": "x_ai",
}


def open_run(
    plan: Plan,
    agent: object,
    name: str | None,
    messages: Any,
    options: dict[str, Any] | None = None,
    *,
    session_id: str | None = None,
    native: object = None,
) -> AgentContext:
    """A run of `agent`. Pass no generated ID as `name`, since the name becomes a metric label."""
    ctx = AgentContext(plan, name or "agent", messages, options)
    ctx.definition = ctx.expects = agent
    ctx.native, ctx.session_id = native, ctx.session_id or session_id
    return ctx


def open_model_call(
    plan: Plan,
    model: str | None,
    provider: str | None,
    messages: Any,
    options: dict[str, Any],
    *,
    url: str = "",
    native: object = None,
) -> ModelContext:
    """A well-known `url` decides the provider, since one client class serves many of them."""
    known, server = _endpoint(url)
    provider = known or provider or "unknown"
    provider = _PROVIDERS.get(provider, provider)
    ctx = ModelContext(plan, model or "unknown", provider, messages, options)
    ctx.native, ctx.server = native, server
    return ctx


@functools.lru_cache(maxsize=256)
def _endpoint(url: str) -> tuple[str | None, tuple[str, int | None] | None]:
    parts = urlsplit(url)
    if not parts.hostname:
        return None, None
    port = parts.port or DEFAULT_PORTS.get(parts.scheme)
    return provider_for_host(parts.hostname), (parts.hostname, port)


def split_provider(name: str) -> tuple[str | None, str]:
    """(provider, model), from the `provider/model` of a class that serves many providers."""
    provider, slash, model = name.partition("/")
    return (provider, model) if slash else (None, name)


def requested_tier(tier: object) -> object:
    """For a reply that does not say which service tier billed it. `auto` names none."""
    return tier if tier in ("flex", "priority") else None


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


def leave_retries_to_pipeline(client: Any) -> None:
    """Make an `openai` or `anthropic` client try once in each call that a middleware may repeat.

    Call it in the operation, if `ctx.chain.repeats`. Any other client is left alone.
    """
    if any(kind.__module__ in _SDK_BASES for kind in type(client).__mro__):
        vars(client).setdefault("request", functools.partial(_request, client))


def _request(client: Any, cast_to: Any, options: Any, **kwargs: Any) -> Any:
    ctx = CURRENT.get()
    if isinstance(ctx, ModelContext) and ctx.chain.repeats:
        options = copy.copy(options)
        options.max_retries = 0
    return type(client).request(client, cast_to, options, **kwargs)

"""A host's model call, and what its reply says."""

from __future__ import annotations

import functools
from typing import Any
from urllib.parse import urlsplit

from otelmw.adapters.base.calls import Call
from otelmw.adapters.base.runs import RunCall
from otelmw.core.context import ModelContext
from otelmw.core.plan import Plan
from otelmw.core.usage import Usage
from otelmw.cost.hosts import provider_for_host

_DEFAULT_PORTS = {"http": 80, "https": 443}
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


class ModelCall(Call[ModelContext]):
    """A call to `model`. `run` is the host's own run, if that is what makes the call.

    A well-known `url` decides the provider, since one client class serves many of them.
    """

    def __init__(
        self,
        plan: Plan,
        model: object,
        name: str | None,
        provider: str | None,
        messages: Any,
        options: dict[str, Any],
        *,
        url: object = None,
        run: RunCall | None = None,
    ) -> None:
        if run is not None:
            run.settle(messages)
            run.raise_swallowed()
        known, server = _endpoint(str(url or ""))
        provider = known or provider or "unknown"
        provider = _PROVIDERS.get(provider, provider)
        super().__init__(ModelContext(plan, name or "unknown", provider, messages, options), model)
        self.run, self.ctx.native = run, model
        self._engine.server, self._engine.tools_are_guarded = server, run is not None

    def vouch_for_tools(self) -> None:
        """There is no run, but the host will run the offered tools through the pipeline."""
        self._engine.tools_are_guarded = True

    def mark_unwrapped(self) -> None:
        """A client that was never wrapped makes this call, so it may be a library's."""
        self._engine.by_unwrapped_client = True

    @property
    def reader(self) -> Any:
        """What reads the reply, if that is not the call's result as it stands."""
        return self._engine.reader

    @reader.setter
    def reader(self, reader: Any) -> None:
        self._engine.reader = reader

    def received(
        self, usage: Usage | None, reply_id: str | None, model: str | None, reason: object
    ) -> None:
        """Note what the host says of an attempt's reply."""
        ctx = self.ctx
        ctx.usage, ctx.response_id, ctx.response_model = usage, reply_id, model
        ctx.finish_reasons = (str(reason),) if reason else ()


@functools.lru_cache(maxsize=256)
def _endpoint(url: str) -> tuple[str | None, tuple[str, int | None] | None]:
    parts = urlsplit(url)
    if not parts.hostname:
        return None, None
    port = parts.port or _DEFAULT_PORTS.get(parts.scheme)
    return provider_for_host(parts.hostname), (parts.hostname, port)


def split_provider(name: str) -> tuple[str | None, str]:
    """(provider, model), from the `provider/model` of a class that serves many providers."""
    provider, slash, model = name.partition("/")
    return (provider, model) if slash else (None, name)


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

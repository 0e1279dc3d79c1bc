"""The `gen_ai.*` metrics of the OpenTelemetry conventions, for a meter provider."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from opentelemetry.trace import set_span_in_context

from otelmw.core.context import AgentContext, Context, ModelContext
from otelmw.core.signals import ERROR_OUTCOMES
from otelmw.core.text import exportable
from otelmw.core.usage import Usage
from otelmw.telemetry.metrics import Site
from otelmw.telemetry.spans import Attributes, add_server, describe

if TYPE_CHECKING:
    from opentelemetry.metrics import Meter

_SECONDS = [0.01 * 2**n for n in range(14)]
_TOKENS = [4**n for n in range(14)]
_RUN_SECONDS = [0.1 * 2**n for n in range(13)] + [900, 1800, 3600, 7200, 14400, 43200, 86400]
_CALLS = [2**n for n in range(8)]

_HISTOGRAMS: dict[str, tuple[str, Any]] = {
    "client.inference.duration": ("s", _SECONDS),
    "client.inference.time_to_first_chunk": ("s", _SECONDS),
    "client.inference.operation.input_tokens": ("{token}", _TOKENS),
    "client.inference.operation.output_tokens": ("{token}", _TOKENS),
    "client.embeddings.duration": ("s", _SECONDS),
    "client.embeddings.operation.input_tokens": ("{token}", _TOKENS),
    "invoke_agent.duration": ("s", _RUN_SECONDS),
    "invoke_agent.inference_calls": ("{inference_call}", _CALLS),
    "invoke_agent.tool_calls": ("{tool_call}", _CALLS),
    "execute_tool.duration": ("s", _SECONDS),
}
_COUNTERS = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cache_read_tokens": "cache_read.input_tokens",
    "cache_write_tokens": "cache_write.input_tokens",
    "reasoning_tokens": "reasoning.output_tokens",
}


class StandardMetrics:
    def __init__(self, meter: Meter) -> None:
        self._histograms = {
            name: meter.create_histogram(
                f"gen_ai.{name}", unit, explicit_bucket_boundaries_advisory=bounds
            )
            for name, (unit, bounds) in _HISTOGRAMS.items()
        }
        self._counters = {
            field: meter.create_counter(f"gen_ai.client.inference.usage.{name}", "{token}")
            for field, name in _COUNTERS.items()
        }

    def end(self, ctx: Context, site: Site) -> None:
        """`site` has the call's names, already capped."""
        shared = describe(ctx.operation, site.name, site.agent, site.provider).attributes
        if isinstance(ctx, ModelContext):
            self._end_model(ctx, shared)
        elif isinstance(ctx, AgentContext):
            self._record(
                ctx, "invoke_agent.duration", ctx._engine.duration, _with_error(ctx, shared)
            )
            self._record(ctx, "invoke_agent.inference_calls", ctx.model_calls, shared)
            self._record(ctx, "invoke_agent.tool_calls", ctx.tool_calls, shared)
        else:
            del shared["gen_ai.operation.name"]
            self._record(
                ctx, "execute_tool.duration", ctx._engine.duration, _with_error(ctx, shared)
            )

    def _end_model(self, ctx: ModelContext, shared: Attributes) -> None:
        shared.pop("gen_ai.agent.name", None)
        if ctx._engine.server is not None:
            add_server(shared, ctx._engine.server)
        if ctx.response_model and shared["gen_ai.request.model"] == ctx.name:
            shared["gen_ai.response.model"] = exportable(ctx.response_model)
        usage, judged = ctx.usage or Usage(), _with_error(ctx, shared)
        family = "client.embeddings" if ctx.operation == "embeddings" else "client.inference"
        self._record(ctx, f"{family}.duration", ctx._engine.duration, judged)
        self._record(ctx, f"{family}.operation.input_tokens", usage.input_tokens, judged)
        if ctx.operation == "embeddings":
            return
        self._record(ctx, f"{family}.operation.output_tokens", usage.output_tokens, judged)
        if ctx._engine.first_chunk is not None:
            self._record(ctx, f"{family}.time_to_first_chunk", ctx._engine.first_chunk, shared)
        with_modality = {**shared, "gen_ai.token.modality": "unknown"}
        for field, counter in self._counters.items():
            if count := getattr(usage, field):
                counter.add(count, shared if field == "reasoning_tokens" else with_modality)

    def _record(self, ctx: Context, name: str, value: float, attributes: Attributes) -> None:
        self._histograms[name].record(value, attributes, set_span_in_context(ctx._engine.span))


def _with_error(ctx: Context, attributes: Attributes) -> Attributes:
    if ctx.outcome not in ERROR_OUTCOMES:
        return attributes
    return {**attributes, "error.type": ctx.reason or "_OTHER"}

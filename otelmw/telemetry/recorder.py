"""Joins spans, metrics, audit and pricing into the observer that the onion calls."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from opentelemetry import trace

from otelmw.core.context import Context, ModelContext, ToolContext
from otelmw.cost.replies import ReplyReader
from otelmw.telemetry import spans
from otelmw.telemetry.audit import Audit
from otelmw.telemetry.content import capture
from otelmw.telemetry.faults import contain
from otelmw.telemetry.metrics import metrics_for
from otelmw.telemetry.standard_metrics import StandardMetrics

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from prometheus_client import CollectorRegistry

SCOPE = "otelmw"


class Recorder:
    start: Callable[[Context], None]
    attempted: Callable[[Context], None]
    end: Callable[[Context], None]
    declare: Callable[[str, str], None]

    def __init__(
        self, audit: Audit, meter_provider: MeterProvider | None, captures: bool, max_names: int
    ) -> None:
        self.leave: Callable[[Context], None] = spans.leave_span
        self._max_names = max_names
        self._before_end = {"content": capture} if captures else {}
        self._after_end: dict[str, Callable[[Context], None]] = {"audit": audit.end}
        if meter_provider is not None:
            self._after_end["meter"] = StandardMetrics(meter_provider.get_meter(SCOPE)).end

    def connect(
        self, tracer_provider: trace.TracerProvider | None, registry: CollectorRegistry | None
    ) -> None:
        """Choose where spans and metrics go. None means the process's own, even one set later."""
        self.destinations = tracer_provider, registry
        tracer = trace.get_tracer(SCOPE, tracer_provider=tracer_provider)
        metrics = self._metrics = metrics_for(registry, self._max_names)
        self.declare = metrics.declare
        ends = {**self._before_end, "metrics": metrics.end, **self._after_end}
        attempts = {"outcome": _judge_value, "pricing": _charge, "spans": spans.note_attempt}
        self.start = contain(
            {"metrics": metrics.start, "spans": partial(spans.start_span, tracer)}, metrics.fault
        )
        self.attempted = contain(attempts, metrics.fault)
        self.end = contain({**ends, "spans": spans.end_span}, metrics.fault)

    def watch(self, ctx: Context) -> Callable[[Any], object]:
        if not isinstance(ctx, ModelContext):
            return lambda chunk: True
        ctx.reader = ReplyReader()
        return contain({"usage": ctx.reader.feed}, self._metrics.fault)


def _charge(ctx: Context) -> None:
    ctx.plan.pricing.charge(ctx)


def _judge_value(ctx: Context) -> None:
    if type(ctx) is ToolContext and ctx.outcome == "ok" and not ctx.streaming:
        value = ctx.result
        if _flags_error(value) if ctx.is_failure is None else ctx.is_failure(value):
            ctx.mark("failed", "tool_error")


def _flags_error(value: Any) -> bool:
    """Whether this is an MCP-style error result."""
    fields = value if isinstance(value, dict) else getattr(value, "__dict__", None)
    return fields is not None and (fields.get("isError") is True or fields.get("is_error") is True)

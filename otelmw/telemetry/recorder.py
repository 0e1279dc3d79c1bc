"""Joins spans, metrics, audit and pricing into the observer that the onion calls.

Its methods catch faults themselves: a wrapper would add a tenth to the cost of every call.
"""

from __future__ import annotations

import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from opentelemetry import context, trace

from otelmw.core.context import Context, ModelContext, ToolContext
from otelmw.cost.replies import ReplyReader
from otelmw.telemetry import audit
from otelmw.telemetry.content import capture
from otelmw.telemetry.faults import contained, report
from otelmw.telemetry.metrics import Site, metrics_for
from otelmw.telemetry.spans import Template, describe, end_span, note_attempt, start_span
from otelmw.telemetry.standard_metrics import StandardMetrics

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from prometheus_client import CollectorRegistry

SCOPE = "otelmw"
_MAX_TARGETS = 4096


class Recorder:
    def __init__(
        self, trail: audit.Audit, meter_provider: MeterProvider | None, max_names: int
    ) -> None:
        self.leave: Callable[[Any], None] = context.detach
        self._audit = trail
        self._standard = meter_provider and StandardMetrics(meter_provider.get_meter(SCOPE))
        self._max_names = max_names

    def connect(
        self, tracer_provider: trace.TracerProvider | None, registry: CollectorRegistry | None
    ) -> None:
        """Choose where spans and metrics go. None means the process's own, even one set later."""
        self.destinations = tracer_provider, registry
        self._tracer = trace.get_tracer(SCOPE, tracer_provider=tracer_provider)
        self._metrics = metrics_for(registry, self._max_names)
        self._capture = contained("content", self._metrics)(capture)
        self._targets: dict[tuple[object, ...], tuple[Site, Template]] = {}

    def declare(self, agent: str, tool: str) -> None:
        self._metrics.declare(agent, tool)

    def start(self, ctx: Context) -> None:
        try:
            key = ctx.operation, ctx.name, ctx.agent, ctx.provider, ctx.known
            site, template = self._targets.get(key) or self._new_target(key, ctx)
            ctx.site = site
            site.enter(1)
            start_span(self._tracer, ctx, template)
        except Exception as error:  # noqa: BLE001
            self._fault(error)

    def attempted(self, ctx: Context) -> None:
        try:
            try:
                if type(ctx) is ToolContext and (ctx.result is not None or ctx.is_failure):
                    _judge_value(ctx)
            finally:
                ctx.plan.pricing.charge(ctx)
            if ctx.chain.repeats:
                note_attempt(ctx)
        except Exception as error:  # noqa: BLE001
            self._fault(error)

    def end(self, ctx: Context) -> None:
        if ctx.captures:
            self._capture(ctx)
        try:
            try:
                ctx.site.end(ctx)
                if audit.is_wanted(audit.LEVELS[ctx.outcome]):
                    self._audit.write(ctx)
            finally:
                end_span(ctx)
            if self._standard is not None:
                self._standard.end(ctx)
        except Exception as error:  # noqa: BLE001
            self._fault(error)

    def watch(self, ctx: Context) -> Callable[[Any], object]:
        if not isinstance(ctx, ModelContext):
            return lambda chunk: True
        ctx.reader = ReplyReader()
        feed = ctx.reader.feed

        def read(chunk: Any) -> object:
            try:
                return feed(chunk)
            except Exception as error:  # noqa: BLE001
                return self._fault(error)

        return read

    def _new_target(self, key: tuple[object, ...], ctx: Context) -> tuple[Site, Template]:
        if len(self._targets) >= _MAX_TARGETS:
            self._targets.clear()
        template = describe(ctx.operation, ctx.name, ctx.agent, ctx.provider)
        target = self._targets[key] = self._metrics.site(ctx), template
        return target

    def _fault(self, error: Exception) -> None:
        """The component is the module that was called: spans, metrics, audit, pricing..."""
        modules = [
            frame.f_globals["__name__"] for frame, _ in traceback.walk_tb(error.__traceback__)
        ]
        called = next((name for name in modules if name != __name__), __name__)
        report(called.rpartition(".")[2], error, self._metrics)


def _judge_value(ctx: ToolContext) -> None:
    """Mark a failure that was returned: by the tool's own test, or an MCP-style error flag."""
    if ctx.outcome != "ok" or ctx.streaming:
        return
    value = ctx.result
    if ctx.is_failure is not None:
        failed = ctx.is_failure(value)
    else:
        fields = value if isinstance(value, dict) else getattr(value, "__dict__", None)
        failed = fields and (fields.get("isError") is True or fields.get("is_error") is True)
    if failed:
        ctx.mark("failed", "tool_error")

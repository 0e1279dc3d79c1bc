"""Joins spans, metrics, audit and pricing into the observer that the onion calls.

Its methods catch faults themselves: a wrapper would add a tenth to the cost of every call.
"""

from __future__ import annotations

import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from opentelemetry import context, trace

from otelmw.core.context import Context, ModelContext, ToolContext
from otelmw.cost.replies import ReplyReader
from otelmw.telemetry import audit
from otelmw.telemetry.content import capture
from otelmw.telemetry.faults import contained, report
from otelmw.telemetry.metrics import metrics_for
from otelmw.telemetry.spans import describe, end_span, note_attempt, rename_span, start_span
from otelmw.telemetry.standard_metrics import StandardMetrics

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from prometheus_client import CollectorRegistry

SCOPE = "otelmw"


class Recorder:
    def __init__(
        self, trail: audit.Audit, meter_provider: MeterProvider | None, max_names: int
    ) -> None:
        self.audit = trail
        self.standard = (
            None if meter_provider is None else StandardMetrics(meter_provider.get_meter(SCOPE))
        )
        self._max_names = max_names
        self._probes: WeakSet[_Probe] = WeakSet()

    def connect(
        self, tracer_provider: trace.TracerProvider | None, registry: CollectorRegistry | None
    ) -> None:
        """Choose where spans and metrics go. None means the process's own, even one set later."""
        self.destinations = tracer_provider, registry
        self.tracer = trace.get_tracer(SCOPE, tracer_provider=tracer_provider)
        self.is_global = tracer_provider is None
        self.metrics = metrics_for(registry, self._max_names)
        self.capture = contained("content", self.metrics)(capture)
        for probe in self._probes:
            probe.site = None

    def probe(self, ctx: Context) -> _Probe:
        probe = _Probe(self, ctx)
        self._probes.add(probe)
        return probe

    def declare(self, agent: str, tool: str) -> None:
        self.metrics.declare(agent, tool)

    def watch(self, ctx: Context) -> Callable[[Any], object]:
        if not isinstance(ctx, ModelContext):
            return lambda chunk: True
        reader = ctx._engine.reader = ReplyReader(ctx.options.get("n"))
        engine = ctx._engine

        def read(chunk: Any) -> bool:
            try:
                if engine.first_chunk is None or type(chunk) is dict:
                    return reader.feed(chunk)
                return reader.skim(chunk)
            except Exception as error:  # noqa: BLE001
                self.fault(error)
                return False

        return read

    def fault(self, error: Exception) -> None:
        """The component is the module that was called: spans, metrics, audit, pricing..."""
        modules = [
            frame.f_globals["__name__"] for frame, _ in traceback.walk_tb(error.__traceback__)
        ]
        called = next((name for name in modules if name != __name__), __name__)
        report(called.rpartition(".")[2], error, self.metrics)


class _Probe:
    def __init__(self, recorder: Recorder, ctx: Context) -> None:
        self.leave: Callable[[Any], None] = context.detach
        self.site: Any = None
        self._recorder = recorder
        # A remote tool may exist though its server does not list it.
        is_invented = not (ctx._engine.known or ctx._engine.forwards)
        self._template = describe(
            ctx.operation, ctx.name, ctx.agent, ctx.provider, is_invented=is_invented
        )

    def start(self, ctx: Context) -> Any:
        try:
            if self.site is None:
                self.site = self._recorder.metrics.site(ctx)
            self.site.enter(1)
            recorder = self._recorder
            return start_span(recorder.tracer, recorder.is_global, ctx, self._template)
        except Exception as error:  # noqa: BLE001
            self._recorder.fault(error)

    def take_over(self, ctx: Context) -> None:
        try:
            if self.site is None:
                self.site = self._recorder.metrics.site(ctx)
            rename_span(ctx, self._template)
        except Exception as error:  # noqa: BLE001
            self._recorder.fault(error)

    def attempted(self, ctx: Any) -> None:
        try:
            try:
                if ctx.layer == "tool" and (ctx.result is not None or ctx._engine.is_failure):
                    _judge_value(ctx)
            finally:
                ctx._engine.plan.pricing.charge(ctx)
            if ctx._engine.reply is not None and ctx._engine.reply.failure:
                _note_failed_reply(ctx)
            if ctx._engine.chain.repeats:
                note_attempt(ctx)
        except Exception as error:  # noqa: BLE001
            self._recorder.fault(error)

    def end(self, ctx: Context) -> None:
        recorder = self._recorder
        if ctx._engine.captures:
            recorder.capture(ctx)
        try:
            try:
                recorder.audit.write(ctx)
            finally:
                try:
                    self.site.end(ctx)
                finally:
                    end_span(ctx)
            if recorder.standard is not None:
                recorder.standard.end(ctx, self.site)
        except Exception as error:  # noqa: BLE001
            recorder.fault(error)


def _note_failed_reply(ctx: Context) -> None:
    """The reason is the same whether the host returns such a reply or trips over it."""
    if ctx.outcome in ("ok", "failed") and ctx._engine.latched is None:
        ctx.outcome, ctx.reason = "failed", "model_error"


def _judge_value(ctx: ToolContext) -> None:
    """Mark a failure that was returned: by the tool's own test, or an MCP-style error flag."""
    if ctx.outcome != "ok" or ctx.streaming:
        return
    value = ctx.result
    if ctx._engine.is_failure is not None:
        failed = ctx._engine.is_failure(value)
    else:
        fields = value if isinstance(value, dict) else getattr(value, "__dict__", None)
        failed = fields and (fields.get("isError") is True or fields.get("is_error") is True)
    if failed:
        ctx.mark("failed", "tool_error")

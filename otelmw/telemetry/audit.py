"""One versioned JSON record per call, for the destinations of `setup()` and for `otelmw.audit`.

The destinations are not handlers, so no configuration of `logging` can switch them off.
"""

from __future__ import annotations

import functools
import logging
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

from opentelemetry.trace import INVALID_SPAN, SpanContext

from otelmw.core.context import Context
from otelmw.core.globs import Globs
from otelmw.core.signals import ERROR_OUTCOMES, OUTCOMES
from otelmw.core.text import exportable
from otelmw.telemetry.content import excerpt

VERSION = 1
_SIZED = str, bytes, list, tuple, dict, set
AuditArguments = Mapping[str, Iterable[str]] | Iterable[str]

logger = logging.getLogger("otelmw.audit")
_NO_HANDLERS = [logging.NullHandler()]
logger.addHandler(_NO_HANDLERS[0])
LEVELS: dict[str | None, int] = {
    outcome: logging.WARNING if outcome in ERROR_OUTCOMES else logging.INFO for outcome in OUTCOMES
}
#: OpenTelemetry's name for each level.
SEVERITIES = {logging.INFO: "INFO", logging.WARNING: "WARN"}


class Entry(NamedTuple):
    """Much smaller than a `logging.LogRecord`, and cheaper to make than an OpenTelemetry one."""

    nanoseconds: int
    level: int
    line: str
    span_context: SpanContext


class Trail:
    """Where this process's records go. A destination contains its own faults."""

    def __init__(self) -> None:
        self.destinations: list[Callable[[Entry], None]] = []
        self._has_lost = False

    def send_to(self, destination: Callable[[Entry], None], undo: ExitStack) -> None:
        self.destinations.append(destination)
        undo.callback(self.destinations.remove, destination)

    def note_loss(self) -> None:
        self._has_lost = True

    def was_whole(self) -> bool:
        """Whether every record was written since this was last asked."""
        has_lost, self._has_lost = self._has_lost, False
        return not has_lost


trail = Trail()


class Audit:
    def __init__(self, arguments: AuditArguments) -> None:
        by_tool = arguments if isinstance(arguments, Mapping) else {"*": arguments}
        self._allowed = [
            (Globs([tool], "audit_arguments"), Globs(names, "audit_arguments"))
            for tool, names in by_tool.items()
            if names
        ]

    def write(self, ctx: Context) -> None:
        level, destinations = LEVELS[ctx.outcome], trail.destinations
        goes_to_log = not destinations and logger.isEnabledFor(level)
        has_handlers = logger.handlers != _NO_HANDLERS and level >= (
            logger.level if destinations else logger.getEffectiveLevel()
        )
        if not (destinations or goes_to_log or has_handlers):
            return
        now, span = time.time_ns(), (ctx._engine.span or INVALID_SPAN).get_span_context()
        try:
            line = _encoder()(self._record(ctx, now, span), ensure_ascii=True).decode()
        except Exception:
            trail.note_loss()
            raise
        entry = Entry(now, level, line, span)
        for destination in destinations:
            destination(entry)
        if goes_to_log or has_handlers:
            _log(entry, goes_to_log)

    def _record(self, ctx: Context, now: int, span: SpanContext) -> dict[str, Any]:
        """All text is made exportable, since the encoder refuses a lone surrogate."""
        engine, identity, layer = ctx._engine, ctx._engine.request.identity, ctx.layer
        second, microsecond = divmod(now // 1000, 1_000_000)
        trace_id, span_id, result = span.trace_id, span.span_id, ctx.result
        return {
            "version": VERSION,
            "time": f"{_second(second)}.{microsecond:06}+00:00",
            "trace_id": trace_id.to_bytes(16).hex() if trace_id else None,
            "span_id": span_id.to_bytes(8).hex() if span_id else None,
            "correlation_id": exportable(ctx.correlation_id),
            "call_id": ctx.call_id and exportable(ctx.call_id),
            "tenant": engine.request.tenant_label or None,
            "user": identity.user and exportable(identity.user),
            "agent": exportable(ctx.agent) or None,
            "layer": layer,
            "name": exportable(ctx.name),
            "outcome": ctx.outcome,
            "policy": ctx.policy and exportable(ctx.policy),
            "reason": ctx.reason and exportable(ctx.reason),
            "executed": ctx.executed,
            "would_refuse": engine.unenforced and list(map(_refusal, engine.unenforced)),
            "duration_seconds": round(engine.duration, 6),
            # A run's cost repeats its calls', so it has its own key and `cost_usd` can be summed.
            "cost_usd": None if layer == "agent" else ctx.cost,
            "run_cost_usd": ctx.cost if layer == "agent" else None,
            # Characters, bytes or items: serialising a result to weigh it would cost as it grows.
            "result_size": len(result) if isinstance(result, _SIZED) else None,
            "arguments": self._arguments(ctx) if self._allowed and layer == "tool" else {},
        }

    def _arguments(self, ctx: Any) -> dict[str, Any]:
        lists = [names for tools, names in self._allowed if ctx.name in tools]
        return {
            exportable(name): excerpt(value, limit=1024)
            for name, value in ctx.arguments.items()
            if any(str(name) in names for names in lists)
        }


def _log(entry: Entry, propagates: bool) -> None:
    # Made directly, since `logger.log` would search the stack for a caller.
    record = logger.makeRecord(logger.name, entry.level, __file__, 0, entry.line, (), None)
    if propagates:
        logger.handle(record)
    elif logger.filter(record):  # its own handlers, even if a configuration has disabled it
        for handler in logger.handlers:
            if entry.level >= handler.level:
                handler.handle(record)


def _refusal(unenforced: tuple[str, str]) -> dict[str, str]:
    return dict(zip(("policy", "reason"), map(exportable, unenforced), strict=True))


@functools.lru_cache(maxsize=1)
def _second(since_epoch: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(since_epoch))


@functools.cache
def _encoder() -> Callable[..., bytes]:
    from pydantic_core import to_json  # late, so that only a process with an audit trail loads it

    return to_json

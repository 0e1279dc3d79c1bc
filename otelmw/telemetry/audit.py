"""One versioned JSON record per call, for the destinations of `setup()` and for `otelmw.audit`.

The destinations are not handlers, so no configuration of `logging` can switch them off.
"""

from __future__ import annotations

import json
import logging
import time
from collections.abc import Callable, Iterable, Mapping, Sized
from contextlib import ExitStack
from datetime import UTC, datetime
from typing import Any, NamedTuple

from opentelemetry.trace import INVALID_SPAN, SpanContext

from otelmw.core.context import Context, ToolContext
from otelmw.core.globs import Globs
from otelmw.core.signals import ERROR_OUTCOMES, OUTCOMES
from otelmw.core.text import exportable
from otelmw.telemetry.content import excerpt

VERSION = 1
AuditArguments = Mapping[str, Iterable[str]] | Iterable[str]

logger = logging.getLogger("otelmw.audit")
_NO_HANDLERS = [logging.NullHandler()]
logger.addHandler(_NO_HANDLERS[0])
LEVELS: dict[str | None, int] = {
    outcome: logging.WARNING if outcome in ERROR_OUTCOMES else logging.INFO for outcome in OUTCOMES
}

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Entry(NamedTuple):
    """Much smaller than a `logging.LogRecord`, and cheaper to make than an OpenTelemetry one."""

    time: float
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
        now, span = time.time(), (ctx._engine.span or INVALID_SPAN).get_span_context()
        try:
            entry = Entry(now, level, _encode(self._record(ctx, now, span)), span)
        except Exception:
            trail.note_loss()
            raise
        for destination in destinations:
            destination(entry)
        if goes_to_log or has_handlers:
            _log(entry, goes_to_log)

    def _record(self, ctx: Context, now: float, span: Any) -> dict[str, Any]:
        identity, is_tool = ctx.identity, isinstance(ctx, ToolContext)
        call_id = getattr(ctx, "call_id", None)
        return {
            "version": VERSION,
            "time": datetime.fromtimestamp(now, UTC).isoformat(timespec="microseconds"),
            "trace_id": f"{span.trace_id:032x}" if span.trace_id else None,
            "span_id": f"{span.span_id:016x}" if span.span_id else None,
            "correlation_id": ctx.correlation_id,
            "call_id": call_id and exportable(call_id),
            "tenant": identity.tenant,
            "user": identity.user,
            "agent": exportable(ctx.agent) or None,
            "layer": ctx.layer,
            "name": exportable(ctx.name),
            "outcome": ctx.outcome,
            "policy": ctx.policy,
            "reason": ctx.reason,
            "executed": ctx.executed,
            "would_refuse": [
                {"policy": policy, "reason": why} for policy, why in ctx._engine.unenforced
            ],
            "duration_seconds": round(ctx._engine.duration, 6),
            # A run's cost repeats its calls', so it has its own key and `cost_usd` can be summed.
            "cost_usd": None if ctx.layer == "agent" else ctx.cost,
            "run_cost_usd": ctx.cost if ctx.layer == "agent" else None,
            "result_size": _size(ctx.result),
            "arguments": self._arguments(ctx) if is_tool and self._allowed else {},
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


def _size(result: object) -> int | None:
    """Characters, bytes or items: serialising a result to weigh it would cost as it grows."""
    known = isinstance(result, str | bytes | list | tuple | dict | set)
    return len(result) if known and isinstance(result, Sized) else None

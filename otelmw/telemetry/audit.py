"""One versioned JSON record per call, for the destinations of `setup()` and for `otelmw.audit`.

The destinations are not handlers, so no configuration of `logging` can switch them off.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from typing import Any

from otelmw.core.context import Context
from otelmw.core.globs import Globs
from otelmw.core.text import exportable
from otelmw.telemetry.audit_record import LEVELS, Entry
from otelmw.telemetry.content import excerpt

AuditArguments = Mapping[str, Iterable[str]] | Iterable[str]

logger = logging.getLogger("otelmw.audit")
_NO_HANDLERS = [logging.NullHandler()]
logger.addHandler(_NO_HANDLERS[0])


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
        self.arguments = {tools.patterns[0]: names.patterns for tools, names in self._allowed}

    def write(self, ctx: Context) -> None:
        level, destinations = LEVELS[ctx.outcome], trail.destinations
        goes_to_log = not destinations and logger.isEnabledFor(level)
        has_handlers = logger.handlers != _NO_HANDLERS and level >= (
            logger.level if destinations else logger.getEffectiveLevel()
        )
        if not (destinations or goes_to_log or has_handlers):
            return
        try:
            shows_arguments = self._allowed and ctx.layer == "tool"
            entry = Entry(ctx, level, self._arguments(ctx) if shows_arguments else None)
        except Exception:
            trail.note_loss()
            raise
        for destination in destinations:
            destination(entry)
        if goes_to_log or has_handlers:
            _log(entry, goes_to_log)

    def _arguments(self, ctx: Any) -> dict[str, Any]:
        lists = [names for tools, names in self._allowed if ctx.name in tools]
        return {
            exportable(name): excerpt(value, limit=1024)
            for name, value in ctx.arguments.items()
            if any(str(name) in names for names in lists)
        }


def _log(entry: Entry, propagates: bool) -> None:
    # Made directly, since `logger.log` would search the stack for a caller.
    line = entry.line().decode()
    record = logger.makeRecord(logger.name, entry.level, __file__, 0, line, (), None)
    if propagates:
        logger.handle(record)
    elif logger.filter(record):  # its own handlers, even if a configuration has disabled it
        for handler in logger.handlers:
            if entry.level >= handler.level:
                handler.handle(record)

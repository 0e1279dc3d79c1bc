"""The default view: each finished run, printed as a tree."""

import itertools
import os
import sys
import threading
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import NamedTuple, TextIO

from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor
from opentelemetry.trace import SpanContext

from otelmw.telemetry.faults import contained
from otelmw.telemetry.tree import Call, Screen, draw

MAX_CALLS = 200  # shown for one run, and as many again that went wrong
MAX_OPEN_SPANS = 10_000


@dataclass
class _Run:
    numbers: "itertools.count[int]" = field(default_factory=itertools.count)
    calls: list[Call] = field(default_factory=list)
    left_out: int = 0
    printed: bool = False

    def keep(self, call: Call) -> None:
        if call.path[-1] < MAX_CALLS or (call.went_wrong and len(self.calls) < 2 * MAX_CALLS):
            self.calls.append(call)
        else:
            self.left_out += 1


class _Place(NamedTuple):
    run: _Run
    path: tuple[int, ...]


class TerminalView(SpanProcessor):
    """A span processor that prints each run as a tree, to `stream` or else to stderr.

    Spans of other libraries are left out, and calls beneath them keep their place. A call that
    outlives its run is printed by itself.
    """

    def __init__(self, stream: TextIO | None = None) -> None:
        self._stream = stream
        # Both are keyed by process: a forked child inherits runs and locks that never end there.
        self._open: OrderedDict[tuple[int, int], _Place] = OrderedDict()
        self._locks: dict[int, threading.RLock] = {}

    @contained("terminal")
    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        place = self._open.get(_key(span.parent))
        if _is_ours(span):
            run, path = place or (_Run(), ())
            place = _Place(run, (*path, next(run.numbers)))
        if place:
            self._open[_key(span.context)] = place
            if len(self._open) > MAX_OPEN_SPANS:
                self._open.popitem(last=False)

    @contained("terminal")
    def on_end(self, span: ReadableSpan) -> None:
        place = self._open.pop(_key(span.context), None)
        if not _is_ours(span):
            return
        if place is None or place.run.printed:
            place = _Place(_Run(), (0,))
        run, path = place
        run.keep(Call.of(span, path))
        if len(path) == 1:
            run.printed = True
            self._print(run, span)

    def _print(self, run: _Run, root: ReadableSpan) -> None:
        stream = self._stream or sys.stderr
        text = draw(root, run.calls, run.left_out, Screen.of(stream))
        with self._locks.setdefault(os.getpid(), threading.RLock()):
            stream.write(text)
            stream.flush()


def _is_ours(span: ReadableSpan) -> bool:
    return span.instrumentation_scope is not None and span.instrumentation_scope.name == "otelmw"


def _key(span_context: SpanContext | None) -> tuple[int, int]:
    return os.getpid(), span_context.span_id if span_context else 0

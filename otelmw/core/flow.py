"""What the sync and async stream drivers share."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextvars import copy_context
from typing import Any

from otelmw.core.aborts import lineage
from otelmw.core.context import Context
from otelmw.core.totals import tally

_MAX_CAPTURED_CHUNKS = 10_000

# A flow must outlive the handle that its consumer drops, or collection would close it in place.
live_flows: set[Flow] = set()


class Flow:
    """One streamed call, apart from its consumer's handle, which it never refers to."""

    def __init__(self, ctx: Context, open_source: Callable[[Any], Any], close: Any) -> None:
        ctx.streaming = True
        self.ctx = ctx
        self.open_source = open_source
        self.close_source = close
        self.scope = copy_context()
        #: The source, while the consumer may read it directly.
        self.lent: Any = None
        self.exhausted = False
        self.see: Callable[[Any], object] = self._see_early
        self._replay: Iterator[Any] | None = None

    def set_live(self, is_live: bool) -> None:
        (live_flows.add if is_live else live_flows.discard)(self)
        with tally:
            for call in lineage(self.ctx.parent):
                call.open_streams += 1 if is_live else -1

    def begin_attempt(self) -> None:
        ctx = self.ctx
        self._read = ctx.plan.observer.watch(ctx)
        self.see = self._see_early
        if ctx.captures and not ctx.chain.holds_stream:
            ctx.chunks = []

    def _see_early(self, chunk: Any) -> None:
        ctx = self.ctx
        ctx.released = not ctx.chain.holds_stream
        if self._read(chunk):
            ctx.saw_output()
        if ctx.chunks is not None and len(ctx.chunks) < _MAX_CAPTURED_CHUNKS:
            ctx.chunks.append(chunk)
        elif ctx.first_chunk is not None:
            self.see = self._read  # later chunks need nothing else

    def replay(self) -> Iterator[Any]:
        """What is still owed once the call has ended: held chunks, or a middleware's answer."""
        if self._replay is None:
            result = None if self.exhausted else self.ctx.result
            if not isinstance(result, list | Iterator):
                result = [] if result is None else [result]
            self._replay = iter(result)
        return self._replay

    def drop_replay(self) -> None:
        self._replay = iter(())

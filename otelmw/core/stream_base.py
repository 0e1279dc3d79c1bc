"""What the sync and async stream drivers share."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextvars import copy_context
from typing import Any

from otelmw.core.abandoned import close_abandoned
from otelmw.core.aborts import lineage
from otelmw.core.context import Context
from otelmw.core.locks import shared_lock

_MAX_CAPTURED_CHUNKS = 10_000
#: How long a stream that was left at its last event may take to send its usage.
USAGE_SECONDS = 1.0

# A driver must outlive the handle that its consumer drops, or collection would close it in place.
live_streams: set[StreamBase] = set()


async def finish_left_streams(ctx: Context, streams: Iterable[StreamBase]) -> None:
    """End the calls whose readers have stopped at the last event, and may never close them."""
    left = [stream for stream in list(streams) if stream.plain and stream.is_over]
    if left:
        close_abandoned()  # which may be closing one of them
    for wait in [stream.finish_if_idle() for stream in left]:
        if wait is not None and ctx._engine.is_async:
            await wait()


class StreamBase:
    """One streamed call, apart from its consumer's handle, which it never refers to."""

    closed = False

    def __init__(
        self, ctx: Context, open_source: Callable[[Any], Any], close: Any, convert: Any, plain: bool
    ) -> None:
        ctx.streaming = True
        self.ctx = ctx
        self.open_source = open_source
        self.close_source = close
        self._convert = convert
        self.plain = plain
        #: What was read past the last event, which a consumer that comes back is owed.
        self.rest: list[Any] = []
        self.scope = copy_context()
        #: The source, while the consumer may read it directly.
        self.lent: Any = None
        self.exhausted = False
        self.see: Callable[[Any], object] = self._see_early
        self._replay: Iterator[Any] | None = None

    @property
    def is_over(self) -> bool:
        """Whether a model has said its last, so that to leave now cuts nothing short."""
        return bool(getattr(self.ctx._engine.reader, "is_over", False))

    @property
    def must_read_on(self) -> bool:
        """Of a stream that is over. Any other than a plain source might run the user's code."""
        return self.plain and not (self.closed and self.ctx._engine.reader.reply.usage)

    def finish_if_idle(self) -> Callable[[], Awaitable[None]] | None:
        """End a call that is over, unless it may be being read. Returns a way to wait for that."""
        raise NotImplementedError

    def set_live(self, is_live: bool) -> None:
        (live_streams.add if is_live else live_streams.discard)(self)
        with shared_lock:
            for call in lineage(self.ctx.parent):
                streams = call._engine.open_streams = call._engine.open_streams or set()
                (streams.add if is_live else streams.discard)(self)

    def begin_attempt(self) -> None:
        ctx = self.ctx
        self._read = ctx._engine.plan.observer.watch(ctx)
        self.see = self._see_early
        if ctx._engine.captures and not ctx._engine.chain.holds_stream:
            ctx._engine.chunks = []

    def _see_early(self, chunk: Any) -> None:
        engine = self.ctx._engine
        engine.released = not engine.chain.holds_stream
        if self._read(chunk):
            engine.saw_output()
        if engine.chunks is not None and len(engine.chunks) < _MAX_CAPTURED_CHUNKS:
            engine.chunks.append(chunk)
        elif engine.first_chunk is not None:
            self.see = self._read  # later chunks need nothing else

    def replay(self) -> Iterator[Any]:
        """What is still owed once the call has ended: held chunks, or a middleware's answer."""
        if self._replay is None:
            result = self.rest if self.exhausted else self.ctx.result
            if not isinstance(result, list | Iterator):
                result = [] if result is None else [self._convert(result)]
            self._replay = iter(result)
        return self._replay

    def drop_replay(self) -> None:
        self._replay = iter(())

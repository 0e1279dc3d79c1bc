"""The driver of async streams. The onion is parked between reads.

With no middleware, each read runs in its reader's task, as it would unwrapped. Middleware may hold
a timeout or a lock across reads, so then a task of the stream's own makes them all. Either way
that task ends a stream that is dropped, or is still open when the loop ends.
"""

from __future__ import annotations

from asyncio import CancelledError
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, Self, TypeVar

from otelmw.core import loops, onion
from otelmw.core.aborts import running_task
from otelmw.core.context import Context
from otelmw.core.rewriting import Rewriting
from otelmw.core.stream_base import USAGE_SECONDS, StreamBase, live_streams
from otelmw.core.waiting import PARKED, inside, park

C = TypeVar("C", bound=Context)
Step = Callable[[Any], Awaitable[Any]]

_NO_CHUNK = object()


class _AsyncDriver(StreamBase):
    #: From the start of the call to its end.
    onion: Coroutine[Any, Any, Any] | None = None
    own: loops.Background | None = None
    reads_in_own_task = False
    #: The read that the consumer waits for, and what came of it.
    _step: Step | None = None
    _chunk: Any = _NO_CHUNK
    _failure: BaseException | None = None
    _is_asked = _is_stepping = _is_left = False
    #: A read has ended the source.
    _is_spent = False
    _unclosed: Any = None
    _answered: loops.Event | None = None
    _wake_up: loops.Event | None = None

    async def ask(self, step: Step | None) -> Any:
        """The chunk that `step` reads. With no step, or once the call has ended, `_NO_CHUNK`."""
        if self._is_asked:
            raise RuntimeError("the stream is already being read")
        own = self.own or self._start()
        self._is_asked, self._step = True, step
        try:
            if self.onion is None or self._is_left:
                pass
            elif self.reads_in_own_task:
                await self._relay()
            else:
                await self._resume(None)
            chunk, self._chunk = self._chunk, _NO_CHUNK
            if chunk is not _NO_CHUNK or (self.onion is not None and not self._is_left):
                return chunk
            if self.onion is not None or (self._failure is None and own.is_on_this_loop()):
                await own.wait()
        finally:
            self._is_asked = False
        was_closed, self.closed = self.closed, True
        if (failure := self._take_failure()) is not None and not was_closed:
            raise failure
        return _NO_CHUNK

    async def close(self) -> None:
        self.closed = True
        self.drop_replay()
        if self.own is None or self.onion is None:
            source, self._unclosed = self._unclosed, None
            if source is not None:
                await source.aclose()
            return
        if self.reads_in_own_task or self._is_left:
            self.leave()
        elif self._is_stepping:  # a read in another task, which ends the call as it returns
            return
        else:
            self._is_left = True
            await self._resume(CancelledError())
        if self.onion is not None:
            await self.own.wait()
        if not isinstance(failure := self._take_failure(), (type(None), *loops.cancellations())):
            raise failure  # type: ignore[misc]

    def finish_if_idle(self) -> Callable[[], Awaitable[None]] | None:
        if self.own is None or not self.own.is_on_this_loop():
            return None
        if self._is_asked or getattr(self.lent, "ag_running", False):
            return None
        self.leave()
        return self.own.wait

    def leave(self, *, from_anywhere: bool = False) -> None:
        """Have the stream's own task end the call."""
        if self.own is None or self.onion is None or self._is_left:
            return
        self._is_left = True
        if from_anywhere:
            self.own.cancel_soon()
        elif self._is_stepping:
            self.own.cancel()
        else:
            self._wake()

    def _start(self) -> loops.Background:
        self.set_live(True)
        self._loop = loops.running()
        self.reads_in_own_task |= onion.has_middleware(self.ctx)
        self.onion = onion.acall(self.ctx, self._operate)
        self.own = self._loop.spawn(self._attend())
        return self.own

    async def _relay(self) -> None:
        self._answered = self._loop.event()
        self._wake()
        try:
            await self._answered.wait()
        except loops.cancellations():
            await self.close()
            raise

    def _wake(self) -> None:
        if self._wake_up is not None:
            self._wake_up.set()

    async def _attend(self) -> None:
        """The stream's own task."""
        while self.onion is not None:
            ending: BaseException | None = None
            try:
                if not self._is_left and self._answered is None:
                    self._wake_up = self._loop.event()
                    await self._wake_up.wait()
                elif self._is_left and self.own is not None and self.reads_in_own_task:
                    self.own.cancel()  # so that middleware sees a real cancellation
                    await self._loop.sleep(0)
            except loops.cancellations() as cancelled:
                ending = cancelled
            if not self.reads_in_own_task and (ending or self._is_left):
                self._is_left, ending = True, ending or CancelledError()
            if self._is_stepping:  # its reader has it, and ends the call as the read returns
                return
            if ending is not None or self._answered is not None:
                await self._resume(ending)
            if (answered := self._answered) is not None:
                self._answered = None
                answered.set()

    async def _resume(self, ending: BaseException | None) -> None:
        """Step the onion until it has served the read, or has ended."""
        if self.onion is None:
            return
        tasks, self._is_stepping = self.ctx._engine.tree.tasks, True
        if self.ctx in tasks:
            tasks[self.ctx] = running_task()
        try:
            is_parked = await inside(self.scope, self.onion, ending) is PARKED
        except BaseException as error:  # noqa: BLE001 - it is raised in the consumer
            self._failure, is_parked = error, False
        self._is_stepping = False
        if is_parked:
            tasks[self.ctx] = getattr(self.own, "task", None)
            return
        self.onion = None
        self.set_live(False)
        self._wake()

    def _take_failure(self) -> BaseException | None:
        failure, self._failure = self._failure, None
        return failure

    async def _operate(self, ctx: Context) -> Any:
        self.begin_attempt()
        source = None
        try:
            opened = self.open_source(ctx)
            source = aiter(opened if isinstance(opened, AsyncIterable) else await opened)
            if ctx._engine.rewriters:
                source = Rewriting(ctx).achunks(source)
            if not ctx._engine.chain.holds_stream:
                await self._serve_or_finish(source)
                return ctx.result
            chunks = []
            async for chunk in source:
                self.see(chunk)
                chunks.append(chunk)
            return chunks
        finally:
            self.lent = None
            if self.close_source is not None:
                await self.close_source()
            if not hasattr(source, "aclose") or getattr(source, "ag_running", False):
                pass
            elif self._is_spent and not self.reads_in_own_task:
                self._unclosed = source  # as unwrapped, the read that ends it does not close it
            else:
                await source.aclose()  # type: ignore[union-attr]

    async def _serve_or_finish(self, source: Any) -> None:
        try:
            return await self._serve(source)
        except loops.cancellations() as cancelled:
            if not self.is_over:
                raise
            if self._step is not None and not self.reads_in_own_task:
                self._failure = cancelled  # the reader's own, which it must still get
        self.lent, self.exhausted, self._is_left = None, True, True
        if self.must_read_on:
            with suppress(Exception):  # only the usage is at stake, and its lack is counted
                await self._loop.expires(USAGE_SECONDS, partial(self._read_on, source))

    async def _read_on(self, source: Any) -> None:
        async for chunk in source:
            self.see(chunk)
            self.rest.append(chunk)

    async def _serve(self, source: Any) -> None:
        engine = self.ctx._engine
        if self.plain and not engine.chain.wraps:
            self.lent = source  # it needs no context, so its reader can go around the onion
        while not (self.closed or self._is_left):
            if self._step is None:
                await park()
            elif engine.tree.abort is None:
                self._is_spent = not self.plain
                try:
                    chunk = await self._step(source)
                except StopAsyncIteration:
                    self.exhausted = True
                    return
                self._is_spent = False
                if engine.tree.abort is None:
                    self.see(chunk)
                    self._step, self._chunk = None, chunk
            if engine.tree.abort is not None:
                raise engine.tree.abort
        raise CancelledError


async def finish_dropped(native: object) -> None:
    """Wait for the dropped streams of a host's object, which it may take to be still running."""
    for driver in live_streams.copy():
        is_dropped = isinstance(driver, _AsyncDriver) and driver.closed
        own = getattr(driver, "own", None) if is_dropped and driver.ctx.native is native else None
        if own is not None and own.is_on_this_loop():
            await own.wait()


class AsyncStream(AsyncGenerator[Any, Any]):
    """The chunks of `open_source(ctx)`, as one call that starts at `start()` or the first read.

    `close` is awaited after each attempt, to release what the source's own `aclose` would not.
    `convert` makes a chunk of a middleware's answer.
    A `plain` source, such as an HTTP body, needs neither our context nor any one task, and may be
    read on for its usage once its reader has left. With `one_task`, the source is opened, read and
    closed in one task, whichever tasks ask.
    """

    def __init__(
        self,
        ctx: C,
        open_source: Callable[[C], AsyncIterable[Any] | Awaitable[AsyncIterable[Any]]],
        *,
        close: Callable[[], Awaitable[object]] | None = None,
        convert: Callable[[Any], Any] = lambda answer: answer,
        plain: bool = False,
        one_task: bool = False,
    ) -> None:
        self._driver = _AsyncDriver(ctx, open_source, close, convert, plain)
        self._driver.reads_in_own_task = one_task

    async def start(self) -> Self:
        """Run the call until its source is open. A refusal is raised here."""
        if self._driver.own is None and not self._driver.closed:
            await self._driver.ask(None)
        return self

    async def __anext__(self, step: Step = anext) -> Any:
        driver = self._driver
        if (source := driver.lent) is not None:
            try:
                chunk = await step(source)
            except loops.cancellations():
                await driver.close()
                raise
            except Exception as error:  # noqa: BLE001 - the onion raises it again
                step = _raising(error)
            else:
                driver.see(chunk)
                return chunk
        if not driver.closed and (chunk := await driver.ask(step)) is not _NO_CHUNK:
            return chunk
        for chunk in driver.replay():
            return chunk
        raise StopAsyncIteration

    async def asend(self, value: Any) -> Any:
        return await self.__anext__(anext if value is None else lambda source: source.asend(value))

    async def athrow(self, kind: Any, error: Any = None, traceback: Any = None) -> Any:
        thrown = kind if error is None else error
        if self._driver.onion is None:
            await self.aclose()
            raise thrown
        return await self.__anext__(lambda source: source.athrow(thrown))

    async def aclose(self) -> None:
        await self._driver.close()

    def __del__(self) -> None:
        self._driver.closed = True
        self._driver.leave(from_anywhere=True)


def _raising(error: Exception) -> Step:
    async def step(source: Any) -> Any:
        raise error

    return step

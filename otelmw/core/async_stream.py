"""The driver of async streams. The onion runs in a task of its own and serves each read."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable
from contextlib import suppress
from typing import Any, Self, TypeVar

from otelmw.core import onion
from otelmw.core.aborts import running_task
from otelmw.core.context import Context
from otelmw.core.rewriting import Rewriting
from otelmw.core.stream_base import USAGE_SECONDS, StreamBase

C = TypeVar("C", bound=Context)
Step = Callable[[Any], Awaitable[Any]]

_NO_CHUNK = object()


class _AsyncDriver(StreamBase):
    task: asyncio.Task[Any] | None = None
    #: The read that the consumer waits for, and where its chunk goes.
    step: Step | None = None
    answer: asyncio.Future[Any] | None = None
    _wake_up: asyncio.Future[None] | None = None

    async def ask(self, step: Step | None) -> Any:
        """The chunk that `step` reads. With no step, or once the call has ended, `_NO_CHUNK`."""
        if self.task is None:
            self.set_live(True)
            self.task = asyncio.create_task(self._run(), context=self.scope)
            self.task.add_done_callback(self._done)
        if self.answer is not None:
            raise RuntimeError("the stream is already being read")
        if not self.task.done():
            self.step, self.answer = step, self.task.get_loop().create_future()
            if self._wake_up is not None and not self._wake_up.done():
                self._wake_up.set_result(None)
            try:
                chunk = await self.answer
            except asyncio.CancelledError:
                await self.close()
                raise
            finally:
                self.answer = None
            if not self.task.done() or chunk is not _NO_CHUNK:
                return chunk
        if not self.closed:
            self.closed = True
            self.task.result()
        return _NO_CHUNK

    async def close(self) -> None:
        was_closed, self.closed = self.closed, True
        self.drop_replay()
        if self.task is None or self.task.done():
            return
        if not was_closed:
            self.leave()
        await asyncio.wait([self.task])  # if this wait is cancelled, the task still settles
        if not self.task.cancelled():
            self.task.result()

    def finish_if_idle(self) -> asyncio.Task[Any] | None:
        task, caller = self.task, running_task()
        if task is None or caller is None or task.get_loop() is not caller.get_loop():
            return None
        if self.answer is not None or getattr(self.lent, "ag_running", False):
            return None
        if not task.cancelling():
            self.leave()
        return task

    def leave(self) -> None:
        if self.task is not None and not self.exhausted:  # or it is reading on for its usage
            self.task.cancel()

    async def _run(self) -> None:
        await onion.acall(self.ctx, self._operate)

    def _done(self, task: asyncio.Task[Any]) -> None:
        self.set_live(False)
        if not task.cancelled():
            task.exception()  # it is in the record; a consumer that has left need not hear of it
        self._hand_over(_NO_CHUNK)

    def _hand_over(self, chunk: Any) -> None:
        self.step = None
        if self.answer is not None and not self.answer.done():
            self.answer.set_result(chunk)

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
            if hasattr(source, "aclose") and not getattr(source, "ag_running", False):
                await source.aclose()  # type: ignore[union-attr]

    async def _serve_or_finish(self, source: Any) -> None:
        try:
            return await self._serve(source)
        except asyncio.CancelledError:
            if not self.is_over:
                raise
        self.lent, self.exhausted = None, True
        if self.must_read_on:
            with suppress(Exception):  # only the usage is at stake, and its lack is counted
                async with asyncio.timeout(USAGE_SECONDS):
                    async for chunk in source:
                        self.see(chunk)
                        self.rest.append(chunk)

    async def _serve(self, source: Any) -> None:
        if self.plain and not self.ctx._engine.chain.wraps:
            self.lent = source  # with no middleware to interrupt a read, none need cross tasks
        if self.step is None:
            self._hand_over(_NO_CHUNK)
        while not self.closed:
            if self.step is None:
                self._wake_up = asyncio.get_running_loop().create_future()
                await self._wake_up
                continue
            try:
                chunk = await self.step(source)
            except StopAsyncIteration:
                self.exhausted = True
                return
            if self.ctx._engine.tree.abort is not None:
                raise self.ctx._engine.tree.abort
            self.see(chunk)
            self._hand_over(chunk)
        raise asyncio.CancelledError


class AsyncStream(AsyncGenerator[Any, Any]):
    """The chunks of `open_source(ctx)`, as one call that starts at `start()` or the first read.

    `close` is awaited after each attempt, to release what the source's own `aclose` would not.
    `convert` makes a chunk of a middleware's answer.
    A `plain` source, such as an HTTP body, needs neither our context nor any one task, and may be
    read on for its usage once its reader has left.
    """

    def __init__(
        self,
        ctx: C,
        open_source: Callable[[C], AsyncIterable[Any] | Awaitable[AsyncIterable[Any]]],
        *,
        close: Callable[[], Awaitable[object]] | None = None,
        convert: Callable[[Any], Any] = lambda answer: answer,
        plain: bool = False,
    ) -> None:
        self._driver = _AsyncDriver(ctx, open_source, close, convert, plain)

    async def start(self) -> Self:
        """Run the call until its source is open. A refusal is raised here."""
        if self._driver.task is None and not self._driver.closed:
            await self._driver.ask(None)
        return self

    async def __anext__(self, step: Step = anext) -> Any:
        driver = self._driver
        if (source := driver.lent) is not None:
            try:
                chunk = await step(source)
            except asyncio.CancelledError:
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
        if self._driver.task is None or self._driver.task.done():
            await self.aclose()
            raise thrown
        return await self.__anext__(lambda source: source.athrow(thrown))

    async def aclose(self) -> None:
        await self._driver.close()

    def __del__(self) -> None:
        task = self._driver.task
        if task is not None and not task.done() and not task.get_loop().is_closed():
            self._driver.closed = True
            task.get_loop().call_soon_threadsafe(self._driver.leave)


def _raising(error: Exception) -> Step:
    async def step(source: Any) -> Any:
        raise error

    return step

"""The driver of async streams. The onion runs in a task of its own and serves each read."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable
from typing import Any, Self, TypeVar

from otelmw.core import onion
from otelmw.core.context import Context
from otelmw.core.flow import Flow

C = TypeVar("C", bound=Context)
Step = Callable[[Any], Awaitable[Any]]

_NO_CHUNK = object()


class _AsyncFlow(Flow):
    plain = False
    task: asyncio.Task[Any] | None = None
    closed = False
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
            self.task.cancel()
        await asyncio.wait([self.task])  # if this wait is cancelled, the task still settles
        if not self.task.cancelled():
            self.task.result()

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
            if not ctx.chain.holds_stream:
                await self._serve(source)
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

    async def _serve(self, source: Any) -> None:
        if self.plain and not self.ctx.chain.steps:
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
            if self.ctx.tree.abort is not None:
                raise self.ctx.tree.abort
            self.see(chunk)
            self._hand_over(chunk)
        raise asyncio.CancelledError


class AsyncStream(AsyncGenerator[Any, Any]):
    """The chunks of `open_source(ctx)`, as one call that starts at `start()` or the first read.

    `close` is awaited after each attempt, to release what the source's own `aclose` would not.
    A `plain` source, such as an HTTP body, needs neither our context nor any one task.
    """

    def __init__(
        self,
        ctx: C,
        open_source: Callable[[C], AsyncIterable[Any] | Awaitable[AsyncIterable[Any]]],
        *,
        close: Callable[[], Awaitable[object]] | None = None,
        plain: bool = False,
    ) -> None:
        self._flow = _AsyncFlow(ctx, open_source, close)
        self._flow.plain = plain

    async def start(self) -> Self:
        """Run the call until its source is open. A refusal is raised here."""
        if self._flow.task is None and not self._flow.closed:
            await self._flow.ask(None)
        return self

    async def __anext__(self, step: Step = anext) -> Any:
        flow = self._flow
        if (source := flow.lent) is not None:
            try:
                chunk = await step(source)
            except asyncio.CancelledError:
                await flow.close()
                raise
            except Exception as error:  # noqa: BLE001 - the onion raises it again
                step = _raising(error)
            else:
                flow.see(chunk)
                return chunk
        if not flow.closed and (chunk := await flow.ask(step)) is not _NO_CHUNK:
            return chunk
        for chunk in flow.replay():
            return chunk
        raise StopAsyncIteration

    async def asend(self, value: Any) -> Any:
        return await self.__anext__(anext if value is None else lambda source: source.asend(value))

    async def athrow(self, kind: Any, error: Any = None, traceback: Any = None) -> Any:
        thrown = kind if error is None else error
        if self._flow.task is None or self._flow.task.done():
            await self.aclose()
            raise thrown
        return await self.__anext__(lambda source: source.athrow(thrown))

    async def aclose(self) -> None:
        await self._flow.close()

    def __del__(self) -> None:
        task = self._flow.task
        if task is not None and not task.done() and not task.get_loop().is_closed():
            self._flow.closed = True
            task.get_loop().call_soon_threadsafe(task.cancel)


def _raising(error: Exception) -> Step:
    async def step(source: Any) -> Any:
        raise error

    return step

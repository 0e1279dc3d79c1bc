"""What differs between asyncio and trio. `running()` gives the one that the caller is under."""

from __future__ import annotations

import asyncio
import contextlib
import math
import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from concurrent import futures
from contextvars import Context
from functools import partial
from typing import Any, Protocol, TypeVar

from otelmw.core.aborts import running_task

T = TypeVar("T")


class Event(Protocol):
    """Happens once, and has one waiter."""

    def set(self) -> None: ...

    def wait(self) -> Awaitable[object]: ...


class Background(Protocol):
    """A task that raises nothing, and is cancelled when its loop ends."""

    #: What an abort can cancel.
    task: asyncio.Task[Any] | None

    def cancel(self) -> None: ...

    def cancel_soon(self) -> None:
        """From any thread, or a finaliser."""

    def is_on_this_loop(self) -> bool: ...

    async def wait(self) -> None:
        """If this wait is cancelled, the task goes on."""


def cancellations() -> tuple[type[BaseException], ...]:
    trio = sys.modules.get("trio")
    return asyncio.CancelledError, getattr(trio, "Cancelled", asyncio.CancelledError)


def running() -> Asyncio | Trio:
    return _TRIO if "trio" in sys.modules and running_task() is None and _in_trio() else _ASYNCIO


def _in_trio() -> bool:
    try:
        return bool(sys.modules["trio"].lowlevel.current_task())
    except RuntimeError:
        return False


class Asyncio:
    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def to_thread(self, function: Callable[..., T], *args: Any) -> T:
        return await asyncio.to_thread(function, *args)

    def is_cancelled(self) -> bool:
        return (task := running_task()) is None or task.cancelling() > 0

    def event(self) -> Event:
        return _Future()

    def spawn(self, work: Coroutine[Any, Any, None]) -> Background:
        return _AsyncioBackground(work)

    async def result_of(self, future: futures.Future[T]) -> T:
        """Its work, such as a settlement, is done even if this wait is cancelled."""
        return await asyncio.shield(asyncio.wrap_future(future))

    async def expires(self, seconds: float, work: Callable[[], Awaitable[object]]) -> bool:
        """Await `work()`, and cancel it after `seconds`. Returns whether it came to that."""
        try:
            async with (limit := asyncio.timeout(seconds)):
                await work()
        except TimeoutError:
            if not limit.expired():
                raise
        return limit.expired()

    async def gather(self, work: Iterable[Coroutine[Any, Any, T]]) -> list[T | BaseException]:
        return await asyncio.gather(*work, return_exceptions=True)


class _Future(asyncio.Future[None]):
    def set(self) -> None:
        if not self.done():
            self.set_result(None)

    def wait(self) -> Awaitable[object]:
        return self


class _AsyncioBackground:
    def __init__(self, work: Coroutine[Any, Any, None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._task = self._loop.create_task(work, context=Context())
        self.task: asyncio.Task[Any] | None = self._task

    def cancel(self) -> None:
        self._task.cancel()

    def cancel_soon(self) -> None:
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self.cancel)

    def is_on_this_loop(self) -> bool:
        return (caller := running_task()) is not None and caller.get_loop() is self._loop

    async def wait(self) -> None:
        if not self._task.done():
            ended = _Future()
            self._task.add_done_callback(lambda task: ended.set())
            await ended


class Trio:
    @property
    def _trio(self) -> Any:
        return sys.modules["trio"]

    async def sleep(self, seconds: float) -> None:
        await self._trio.sleep(max(seconds, 0))

    async def to_thread(self, function: Callable[..., T], *args: Any) -> T:
        result: T = await self._trio.to_thread.run_sync(function, *args, abandon_on_cancel=True)
        return result

    def is_cancelled(self) -> bool:
        return bool(self._trio.current_effective_deadline() == -math.inf)

    def event(self) -> Event:
        made: Event = self._trio.Event()
        return made

    def spawn(self, work: Coroutine[Any, Any, None]) -> Background:
        return _TrioBackground(self._trio, work)

    async def result_of(self, future: futures.Future[T]) -> T:
        done, token = self.event(), self._trio.lowlevel.current_trio_token()
        future.add_done_callback(lambda _: _soon(token, done.set))
        await done.wait()
        return future.result()

    async def expires(self, seconds: float, work: Callable[[], Awaitable[object]]) -> bool:
        with self._trio.move_on_after(max(seconds, 0)) as limit:
            await work()
        return bool(limit.cancel_called)

    async def gather(self, work: Iterable[Coroutine[Any, Any, T]]) -> list[T | BaseException]:
        ends: list[Any] = list(work)

        async def finish(at: int) -> None:
            try:
                ends[at] = await ends[at]
            except Exception as error:  # noqa: BLE001 - it is the caller's to raise
                ends[at] = error

        async with self._trio.open_nursery() as nursery:
            for at in range(len(ends)):
                nursery.start_soon(finish, at)
        return ends


class _TrioBackground:
    task: asyncio.Task[Any] | None = None

    def __init__(self, trio: Any, work: Coroutine[Any, Any, None]) -> None:
        self._token, self._scope = trio.lowlevel.current_trio_token(), trio.CancelScope()
        self._ended = trio.Event()
        self.cancel = self._scope.cancel
        self.cancel_soon = partial(_soon, self._token, self.cancel)
        trio.lowlevel.spawn_system_task(self._run, work)

    def is_on_this_loop(self) -> bool:
        return _in_trio() and sys.modules["trio"].lowlevel.current_trio_token() is self._token

    async def wait(self) -> None:
        if not self._ended.is_set():
            await self._ended.wait()

    async def _run(self, work: Coroutine[Any, Any, None]) -> None:
        with self._scope:
            await work
        self._ended.set()


def _soon(token: Any, action: Callable[[], object]) -> None:
    with contextlib.suppress(sys.modules["trio"].RunFinishedError):
        token.run_sync_soon(action)


_ASYNCIO, _TRIO = Asyncio(), Trio()

"""Waiting that blocks or awaits as the caller does, so that middleware is written once."""

from __future__ import annotations

import asyncio
import functools
import inspect
import os
import threading
import time
import types
from collections.abc import Awaitable, Callable, Generator
from concurrent import futures
from contextvars import copy_context
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, TypeVar

from otelmw.core.signals import TimedOut

if TYPE_CHECKING:
    from otelmw.core.context import Context
    from otelmw.core.middleware import CallNext

T = TypeVar("T")

_Jobs = SimpleQueue[Callable[[], None] | None]

PARKED = object()

_starting = threading.Lock()
_MAX_IDLE_THREADS = 32
# Threads that wait for their next worker, as starting one costs more than all else in a call.
_idle: list[_Jobs] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def timed_out() -> TimedOut:
    return TimedOut("timeout", "The call did not finish in time.")


@types.coroutine
def park() -> Generator[object, Any, Any]:
    """Hand `PARKED` to whoever steps the onion, and return what they resume it with."""
    return (yield PARKED)


async def sleep(ctx: Context, seconds: float) -> None:
    if ctx._engine.is_async:
        await asyncio.sleep(seconds)
    elif ctx.deadline is None or time.monotonic() + seconds < ctx.deadline:
        time.sleep(max(seconds, 0))
    else:
        time.sleep(max(ctx.deadline - time.monotonic(), 0))
        raise timed_out()


async def wait(ctx: Context, work: Any) -> Any:
    if isinstance(work, futures.Future):
        # Shielded, so that work such as a settlement is done even if the call is cancelled.
        return (
            await asyncio.shield(asyncio.wrap_future(work))
            if ctx._engine.is_async
            else work.result()
        )
    if not inspect.isawaitable(work):
        return work
    return await work if ctx._engine.is_async else block_on(work, ctx.deadline)


async def within(ctx: Context, seconds: float, call_next: CallNext) -> None:
    outer = ctx.deadline
    ctx.deadline = min(time.monotonic() + seconds, outer or float("inf"))
    try:
        await (cancelling_after(seconds, call_next) if ctx._engine.is_async else call_next())
    finally:
        # Work that was abandoned keeps its deadline, so that it can start no further call.
        if time.monotonic() < ctx.deadline or ctx._engine.chain.repeats:
            ctx.deadline = outer


async def cancelling_after(seconds: float, work: Callable[[], Awaitable[T]]) -> T:
    limit, deadline = asyncio.timeout(seconds), time.monotonic() + seconds
    try:
        async with limit:
            result = await work()
    except TimeoutError:
        if not limit.expired():
            raise
    # Work that blocks the loop gives the timer no turn.
    if limit.expired() or time.monotonic() >= deadline:
        raise timed_out()
    return result


def block_on(work: Awaitable[T], deadline: float | None = None) -> T:
    """Run an awaitable for a sync caller, in the caller's context, on a background loop."""

    async def await_it() -> T:
        return await work

    # A loop that is itself blocked in this call cannot serve it, so nesting gets the next loop.
    depth = getattr(threading.current_thread(), "loop_depth", 0)
    with _starting:
        loop = _background_loop(os.getpid(), depth + 1)
    return _result_by(asyncio.run_coroutine_threadsafe(await_it(), loop), deadline)


class Worker:
    """Runs blocking calls against a deadline, all on one thread of its own.

    A thread cannot be stopped, so at the deadline the call is abandoned.
    """

    _jobs: _Jobs | None = None
    is_stuck = False

    def call(self, deadline: float | None, function: Callable[..., T], *args: Any) -> T:
        if deadline is None:
            return function(*args)
        if time.monotonic() >= deadline:
            raise timed_out()
        done: futures.Future[T] = futures.Future()
        done.set_running_or_notify_cancel()
        self._submit(functools.partial(copy_context().run, _settle, done, function, *args))
        try:
            return _result_by(done, deadline)
        finally:
            self.is_stuck = not done.done()

    def finish(self, last: Callable[[], object] | None = None) -> None:
        """Do `last` where the calls were made, and give up the thread. Wait unless it is stuck."""
        if self._jobs is None:
            if last is not None:
                last()
            return
        jobs, self._jobs = self._jobs, None
        if last is None and not self.is_stuck and len(_idle) < _MAX_IDLE_THREADS:
            _idle.append(jobs)
            return
        done: futures.Future[object] = futures.Future()
        if last is not None:
            jobs.put(functools.partial(_settle, done, last))
        jobs.put(None)
        if last is not None and not self.is_stuck:
            done.result()

    def _submit(self, job: Callable[[], None]) -> None:
        if self._jobs is None:
            self._jobs = _idle_thread()
        self._jobs.put(job)


def call_by(deadline: float | None, function: Callable[..., T], *args: Any) -> T:
    worker = Worker()
    try:
        return worker.call(deadline, function, *args)
    finally:
        worker.finish()


def _idle_thread() -> _Jobs:
    try:
        return _idle.pop()
    except IndexError:
        jobs: _Jobs = SimpleQueue()
        threading.Thread(target=_serve, args=(jobs,), daemon=True).start()
        return jobs


def _serve(jobs: _Jobs) -> None:
    for job in iter(jobs.get, None):
        job()
        del job  # an idle thread must not keep a call's arguments and result


def _settle(done: futures.Future[T], function: Callable[..., T], *args: Any) -> None:
    try:
        done.set_result(function(*args))
    except BaseException as error:  # noqa: BLE001 - raised again in the waiting thread
        done.set_exception(error)


def _result_by(future: futures.Future[T], deadline: float | None) -> T:
    try:
        if deadline is not None and not futures.wait([future], deadline - time.monotonic()).done:
            raise timed_out()
        return future.result()
    finally:
        future.cancel()


@functools.cache
def _background_loop(pid: int, depth: int) -> asyncio.AbstractEventLoop:
    """Keyed by process, since a forked child has none of its parent's threads."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="otelmw-loop", daemon=True)
    vars(thread)["loop_depth"] = depth
    thread.start()
    return loop

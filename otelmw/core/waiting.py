"""Waiting that blocks or awaits as the caller does, so that middleware is written once."""

from __future__ import annotations

import asyncio
import functools
import inspect
import os
import threading
import time
import types
from collections.abc import Awaitable, Callable, Coroutine, Generator
from concurrent import futures
from contextvars import Context as Scope
from contextvars import copy_context
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, TypeVar, cast

from otelmw.core import loops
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


@types.coroutine
def inside(
    scope: Scope, coroutine: Coroutine[Any, Any, Any], thrown: BaseException | None = None
) -> Generator[Any, Any, Any]:
    """Go on with a coroutine in this task and in `scope`. Returns its result, or `PARKED`."""
    resume: Any = coroutine.send if thrown is None else coroutine.throw
    value: Any = thrown
    try:
        while (waiting_for := scope.run(resume, value)) is not PARKED:
            try:
                resume, value = coroutine.send, (yield waiting_for)
            except BaseException as error:  # noqa: BLE001 - the coroutine gets it
                resume, value = coroutine.throw, error
    except StopIteration as stop:
        return stop.value
    return PARKED


async def sleep(ctx: Context, seconds: float) -> None:
    if ctx._engine.is_async:
        await loops.running().sleep(seconds)
    elif ctx.deadline is None or time.monotonic() + seconds < ctx.deadline:
        time.sleep(max(seconds, 0))
    else:
        time.sleep(max(ctx.deadline - time.monotonic(), 0))
        raise timed_out()


async def wait(ctx: Context, work: Any) -> Any:
    if isinstance(work, futures.Future):
        return await loops.running().result_of(work) if ctx._engine.is_async else work.result()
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
    deadline, results = time.monotonic() + seconds, []

    async def keep() -> None:
        results.append(await work())

    # Work that blocks the loop gives the timer no turn.
    if await loops.running().expires(seconds, keep) or time.monotonic() >= deadline:
        raise timed_out()
    return results[0]


def block_on(work: Awaitable[T], deadline: float | None = None) -> T:
    """Run an awaitable for a sync caller, in the caller's context, on a background loop."""

    async def await_it() -> T:
        return await work

    # A loop that is itself blocked in this call cannot serve it, so nesting gets the next loop.
    depth = getattr(threading.current_thread(), "loop_depth", 0)
    with _starting:
        loop = _background_loop(os.getpid(), depth + 1)
    return _result_by(asyncio.run_coroutine_threadsafe(await_it(), loop), deadline)


class _Job:
    """A blocking call for another thread. A bare lock wakes its caller in half a future's time."""

    result: Any = None
    error: BaseException | None = None

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self._call = functools.partial(function, *args)
        self.running = threading.Lock()
        self.running.acquire()

    def __call__(self) -> None:
        try:
            self.result = self._call()
        except BaseException as error:  # noqa: BLE001 - raised again in the waiting thread
            self.error = error
        self.running.release()

    def take(self) -> Any:
        error, self.error = self.error, None
        if error is not None:
            raise error
        return self.result


class Worker:
    """Runs blocking calls against a deadline, all on one thread of its own.

    A thread cannot be stopped, so at the deadline the call is abandoned.
    """

    _jobs: _Jobs | None = None
    is_stuck = False

    def call(self, deadline: float | None, function: Callable[..., T], *args: Any) -> T:
        if deadline is None:
            return function(*args)
        if (left := deadline - time.monotonic()) <= 0:
            raise timed_out()
        self._jobs, self.is_stuck = self._jobs or _idle_thread(), True
        self._jobs.put(job := _Job(copy_context().run, function, *args))
        if not job.running.acquire(timeout=min(left, threading.TIMEOUT_MAX)):
            raise timed_out()
        self.is_stuck = False
        return cast(T, job.take())

    def finish(self, last: Callable[[], object] | None = None) -> None:
        """Do `last` where the calls were made, and give up the thread. Wait unless it is stuck."""
        jobs, self._jobs = self._jobs, None
        if jobs is None:
            if last is not None:
                last()
        elif last is not None:
            jobs.put(job := _Job(last))
            jobs.put(None)
            if not self.is_stuck:
                job.running.acquire()
                job.take()
        elif self.is_stuck or len(_idle) >= _MAX_IDLE_THREADS:
            jobs.put(None)
        else:
            _idle.append(jobs)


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

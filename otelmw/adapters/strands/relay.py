"""The host takes events from a generator, while a pipeline awaits the call that makes them."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Iterable
from time import perf_counter
from typing import Any

Emit = Callable[[Any], Awaitable[None]]


async def relay(
    call: Callable[[Emit], Coroutine[Any, Any, Iterable[Any]]], lead: float = 0
) -> AsyncGenerator[Any, None]:
    """What `call` emits, then what it returns. It runs in a task of its own.

    It may run `lead` seconds ahead of the reader, so that a burst of events crosses in one step.
    """
    events: deque[Any] = deque()
    arrived, read = asyncio.Event(), asyncio.Event()
    caught_up = perf_counter()

    async def emit(event: Any) -> None:
        events.append(event)
        arrived.set()
        if perf_counter() - caught_up >= lead:
            read.clear()
            await read.wait()

    task = asyncio.create_task(call(emit))
    task.add_done_callback(lambda _: arrived.set())
    try:
        while not task.done() or events:
            await arrived.wait()
            while events:
                yield events.popleft()
            arrived.clear()
            read.set()
            caught_up = perf_counter()
    finally:
        if task.cancel():
            await asyncio.wait([task])
        if not task.cancelled():
            task.exception()  # it is in the record; a reader that has left need not hear of it
    for event in task.result():
        yield event

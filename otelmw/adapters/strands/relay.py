"""The host takes events from a generator, while a pipeline awaits the call that makes them."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterable
from typing import Any

Emit = Callable[[Any], None]

_DONE = object()


async def relay(
    call: Callable[[Emit], Coroutine[Any, Any, Iterable[Any]]],
) -> AsyncGenerator[Any, None]:
    """What `call` emits, then what it returns.

    It runs ahead in a task of its own, so that events which come together cross in one step.
    """
    events: asyncio.Queue[Any] = asyncio.Queue()
    task = asyncio.create_task(call(events.put_nowait))
    task.add_done_callback(lambda _: events.put_nowait(_DONE))
    try:
        while (event := await events.get()) is not _DONE:
            yield event
    finally:
        if task.cancel():
            await asyncio.wait([task])
        if not task.cancelled():
            task.exception()  # it is in the record; a consumer that has left need not hear of it
    for event in task.result():
        yield event

"""The driver of a plain function that wraps an async one.

It may run the coroutine or return it. So the call starts as a sync one, and goes on as an async one
if a coroutine comes back.
"""

import inspect
from collections.abc import Callable, Coroutine
from contextvars import copy_context
from time import monotonic
from typing import Any

from otelmw.core import onion, waiting
from otelmw.core.context import Context


def wraps_async(function: Callable[..., Any]) -> bool:
    """Whether a plain function was made from an async one, as by a decorator."""
    return inspect.iscoroutinefunction(inspect.unwrap(function))


def call(ctx: Context, operation: onion.Operation) -> Any:
    """The result, or if the function has returned a coroutine, one that finishes the call."""
    scope = copy_context()
    running = onion.run(ctx, lambda ctx: _operate(ctx, operation), True)
    try:
        onion.step_until_parked(running, scope)
    except StopIteration as stop:
        return stop.value

    async def finish(rest: Coroutine[Any, Any, Any]) -> Any:
        return await waiting.inside(scope, rest)

    return finish(running)


async def _operate(ctx: Context, operation: onion.Operation) -> Any:
    value = (
        operation(ctx) if ctx._engine.is_async else waiting.call_by(ctx.deadline, operation, ctx)
    )
    if not inspect.iscoroutine(value):
        return value
    if not ctx._engine.is_async:
        ctx._engine.is_async = True
        await waiting.park()
    if ctx.deadline is None:
        return await value
    return await waiting.cancelling_after(ctx.deadline - monotonic(), lambda: value)

"""Hooks the function in one object's field, and runs a call of it as a tool call."""

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

from otelmw.adapters.base import ToolCall
from otelmw.adapters.openai_agents.runs import Run
from otelmw.core.signals import Abort, Pause

_MARK = "_otelmw_hook"


def hook(owner: object, name: str, guard: Callable[..., Any], tool: object) -> None:
    """Turn a guarded run's calls of `owner.name` into `guard(run, tool, function, ...)`."""
    function = getattr(owner, name)
    hooked, hooked_tool, original = getattr(function, _MARK, (None, None, None))
    if hooked is function:
        if hooked_tool is tool:
            return
        function = original  # it came with a copy of another tool

    def enter(*args: Any, **kwargs: Any) -> Any:
        run = Run.current()
        return guard(run, tool, function, *args, **kwargs) if run else function(*args, **kwargs)

    # The SDK reads a function's signature, and what it has noted on it.
    notes = ("__dict__",) if isinstance(function, FunctionType) else ()
    functools.update_wrapper(enter, function, updated=notes)
    setattr(enter, _MARK, (enter, tool, function))
    vars(owner)[name] = enter


async def answer(run: Run, call: ToolCall, operation: Any) -> Any:
    """The call's result or error result. A signal is left for the run, as the SDK would hide it."""
    run.take(call.ctx.call_id)
    try:
        return await call.acall(operation)
    except (Abort, Pause) as signal:
        run.signal = run.signal or signal
        return call.error_result(call.error_text)

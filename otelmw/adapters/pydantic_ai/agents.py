"""Hooks one agent object. It is guarded if it was wrapped, or while a guarded run calls it."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from types import MethodType
from typing import Any

from opentelemetry import context
from pydantic_ai import Agent
from pydantic_ai._run_context import RUN_STEP_VALUES_VAR

from otelmw.adapters.binding import Binding
from otelmw.adapters.hosts import UnsupportedError
from otelmw.adapters.pydantic_ai import runs, structure
from otelmw.adapters.pydantic_ai.capability import Guard
from otelmw.core.request import CURRENT

_OWN_GUARD = "_otelmw_guard"


def guard(root: Agent[Any, Any], binding: Binding) -> None:
    for member in structure.members(root):
        hook(member)
    if own := binding.claim(root):
        vars(root)[_OWN_GUARD] = Guard(own, hook)


def hook(agent: Agent[Any, Any]) -> None:
    if _OWN_GUARD in vars(agent):
        return
    if missing := [name for name in _HOOKS if not hasattr(agent, name)]:
        raise UnsupportedError(f"This version of Pydantic AI has no Agent.{missing[0]}.")
    vars(agent).update({name: MethodType(function, agent) for name, function in _HOOKS.items()})
    vars(agent)[_OWN_GUARD] = None


def _guard_of(agent: Agent[Any, Any]) -> Guard | None:
    return vars(agent)[_OWN_GUARD] or Guard.enclosing()


async def _resolve(self: Agent[Any, Any], *args: Any, **options: Any) -> Any:
    """Every kind of run gets its capabilities from this, after `override` has had its say."""
    resolved: Any = await type(self)._resolve_run_capabilities(self, *args, **options)
    if guard := _guard_of(self):
        resolved.run_capability = guard.around(resolved.run_capability)
    return resolved


# The host names an agent after its caller's variable, and skips frames that have it as `self`.
async def _run(self: Agent[Any, Any], user_prompt: Any = None, **options: Any) -> Any:
    if (guard := _guard_of(self)) is None:
        return await type(self).run(self, user_prompt, **options)
    if options.pop("infer_name", True) and self.name is None:
        self._infer_name(inspect.currentframe())
    return await runs.run(guard.binding, self, user_prompt, options)


@asynccontextmanager
async def _run_stream(self: Agent[Any, Any], *args: Any, **options: Any) -> AsyncIterator[Any]:
    """The host lends a run's context to the block, where other calls would join the run."""
    call, trace = CURRENT.get(), context.get_current()
    streamed = runs.STREAMED.set(self)
    try:
        async with type(self).run_stream(self, *args, **options) as result:
            runs.STREAMED.set(None)
            with ExitStack() as undo:
                undo.callback(context.detach, context.attach(trace))
                undo.callback(CURRENT.reset, CURRENT.set(call))
                # Now the host puts the run's context back for each step that the block sets off.
                undo.callback(RUN_STEP_VALUES_VAR.reset, RUN_STEP_VALUES_VAR.set(None))
                yield result
    finally:
        runs.STREAMED.reset(streamed)


_HOOKS: dict[str, Any] = {
    "run": _run,
    "run_stream": _run_stream,
    "_resolve_run_capabilities": _resolve,
}

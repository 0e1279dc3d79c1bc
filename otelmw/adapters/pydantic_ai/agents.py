"""Hooks one agent object. It is guarded if it was wrapped, or while a guarded run calls it."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from types import MethodType
from typing import Any

from opentelemetry import context
from pydantic_ai import Agent
from pydantic_ai.capabilities import CombinedCapability

from otelmw.adapters.binding import Binding
from otelmw.adapters.pydantic_ai import runs, structure
from otelmw.adapters.pydantic_ai.capability import Guard
from otelmw.core.request import CURRENT

_HOOKS = "_otelmw_hooks"


def guard(root: Agent[Any, Any], binding: Binding) -> None:
    for member in structure.members(root):
        hook(member)
    if own := binding.claim(root):
        vars(root)[_HOOKS].own = Guard(own, hook)


def hook(agent: Agent[Any, Any]) -> None:
    if _HOOKS not in vars(agent):
        hooks = {"run": _run, "run_stream": _run_stream, "_base_run_capability": _capabilities}
        bound = {name: MethodType(function, agent) for name, function in hooks.items()}
        vars(agent).update(bound, **{_HOOKS: _Hooks()})


class _Hooks:
    own: Guard | None = None
    _last: tuple[object, object, Any] = (None, None, None)

    @property
    def guard(self) -> Guard | None:
        return self.own or Guard.enclosing()

    def added_to(self, base: CombinedCapability[Any]) -> Any:
        guard = self.guard
        if guard is None or any(each is guard for each in base.capabilities):
            return base
        last_guard, last_base, both = self._last
        if last_guard is not guard or last_base is not base:
            both = CombinedCapability([guard, base])
            self._last = guard, base, both
        return both


def _capabilities(self: Agent[Any, Any]) -> tuple[Any, bool]:
    """Every kind of run starts from this, after `override` has had its say."""
    base, is_override = type(self)._base_run_capability(self)
    return vars(self)[_HOOKS].added_to(base), is_override


# The host names an agent after its caller's variable, and skips frames that have it as `self`.
async def _run(self: Agent[Any, Any], user_prompt: Any = None, **options: Any) -> Any:
    if (guard := vars(self)[_HOOKS].guard) is None:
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
            call_token, trace_token = CURRENT.set(call), context.attach(trace)
            try:
                yield result
            finally:
                context.detach(trace_token)
                CURRENT.reset(call_token)
    finally:
        runs.STREAMED.reset(streamed)

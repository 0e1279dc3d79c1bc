"""Hooks on the objects that a guarded run reaches. Outside such a run they do nothing.

The SDK has no middleware, and tells agents and tools apart by identity, so copies would not
survive a `RunState` or `as_tool`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

from otelmw.adapters.openai_agents.acting import current_run

_MARK = "_otelmw_hook"


def hook(
    owner: object,
    name: str,
    guard: Callable[..., Any],
    subject: object,
    active: Callable[[], object] = current_run,
) -> None:
    """Turn calls of `owner.name` into `guard(active(), subject, original, ...)` while active."""
    found = getattr(owner, name)
    is_method = isinstance(found, MethodType) and found.__self__ is owner
    function = found.__func__ if is_method else found
    marked, marked_for, replaced = getattr(function, _MARK, (None, None, None))
    if marked is function:
        if marked_for is subject:
            return
        function = replaced  # it came with a copy of another object

    if is_method and name not in vars(owner):
        function = _looked_up_anew(function, name)
        vars(owner)["__getstate__"] = MethodType(_state_less_hooks, owner)

    def hooked(*args: Any, **kwargs: Any) -> Any:
        if (state := active()) is None:
            return function(*args, **kwargs)
        if is_method:
            return guard(state, subject, MethodType(function, args[0]), *args[1:], **kwargs)
        return guard(state, subject, function, *args, **kwargs)

    # The SDK reads an invoker's signature, and what it has noted on it.
    notes = ("__dict__",) if isinstance(function, FunctionType) else ()
    functools.update_wrapper(hooked, function, updated=notes)
    setattr(hooked, _MARK, (hooked, subject, function))
    vars(owner)[name] = MethodType(hooked, owner) if is_method else hooked


def _looked_up_anew(method: Any, name: str) -> Any:
    """The hook hides the class's method, which a test or an instrumentor may replace later."""

    @functools.wraps(method)
    def call(owner: object, *args: Any, **kwargs: Any) -> Any:
        return getattr(type(owner), name)(owner, *args, **kwargs)

    return call


def _state_less_hooks(owner: Any) -> object:
    """A copy or a pickle must not get methods that are bound to the original."""
    kind: Any = type(owner)
    state = kind.__getstate__(owner)
    if not isinstance(state, dict):
        return state
    return {
        name: value
        for name, value in state.items()
        if name != "__getstate__" and not (hasattr(kind, name) and hasattr(value, _MARK))
    }

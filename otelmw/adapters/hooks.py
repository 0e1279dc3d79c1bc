"""Hooks on single objects. No class or module of a host is patched."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any, NamedTuple

_MARK = "_otelmw_hook"


def intercept(owner: object, name: str, guard: Callable[..., Any]) -> None:
    """Turn every call of `owner.name` into `guard(owner, original, ...)`."""
    method = getattr(owner, name)
    if getattr(method, "func", None) is guard:
        if method.args[0] is owner:
            return
        method = getattr(type(owner), name).__get__(owner)  # it is a copy, with the original's hook
    vars(owner)[name] = functools.update_wrapper(functools.partial(guard, owner, method), method)


class _Mark(NamedTuple):
    hooked: object
    subject: object
    function: Any
    #: The owner's own attribute that the hook took the place of, if it had one.
    replaced: object


def hook(
    owner: object,
    name: str,
    guard: Callable[..., Any],
    active: Callable[[Any], object],
    subject: object = None,
) -> None:
    """Turn calls of `owner.name` into `guard(active(subject), subject, original, ...)`.

    It is for what unwrapped agents may share: while `active` gives None, the hook does nothing.
    Copies of `owner` do not get it. `subject` is `owner` unless given.
    """
    subject = owner if subject is None else subject
    found = getattr(owner, name)
    is_method = isinstance(found, MethodType) and found.__self__ is owner
    function = found.__func__ if is_method else found
    if (mark := getattr(function, _MARK, None)) is not None and mark.hooked is function:
        if mark.subject is subject:
            return
        function, replaced = mark.function, mark.replaced  # it came with a copy of another object
    else:
        replaced = vars(owner).get(name)

    if is_method and name not in vars(owner):
        function = _looked_up_anew(function, name)
        vars(owner)["__getstate__"] = MethodType(_state_less_hooks, owner)

    def hooked(*args: Any, **kwargs: Any) -> Any:
        if (state := active(subject)) is None:
            return function(*args, **kwargs)
        if is_method:
            return guard(state, subject, MethodType(function, args[0]), *args[1:], **kwargs)
        return guard(state, subject, function, *args, **kwargs)

    # Hosts read a function's signature, and what they have noted on it.
    notes = ("__dict__",) if isinstance(function, FunctionType) else ()
    functools.update_wrapper(hooked, function, updated=notes)
    setattr(hooked, _MARK, _Mark(hooked, subject, function, replaced))
    vars(owner)[name] = MethodType(hooked, owner) if is_method else hooked


def is_hooked(owner: object, name: str) -> bool:
    mark = getattr(vars(owner).get(name), _MARK, None)
    return mark is not None and mark.subject is owner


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
    kept = {}
    for name, value in state.items():
        mark = getattr(value, _MARK, None) if hasattr(kind, name) else None
        if not isinstance(mark, _Mark):
            kept[name] = value
        elif mark.replaced is not None:
            kept[name] = mark.replaced
    kept.pop("__getstate__", None)
    return kept

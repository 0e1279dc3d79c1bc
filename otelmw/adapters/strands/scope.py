"""Hooks on single objects, and how they find the guarded call that they are part of."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from otelmw.adapters.binding import Binding
from otelmw.core.context import Context
from otelmw.core.request import CURRENT
from otelmw.core.signals import Pause


def hook(target: object, name: str, guarded: Callable[..., Any]) -> None:
    """Send calls of this one object's method to `guarded(method, ...)`."""
    method = getattr(target, name)
    vars(target)[name] = functools.update_wrapper(functools.partial(guarded, method), method)


def call_of(target: object) -> Any:
    """The current call, if `target` is what it is running."""
    ctx = CURRENT.get()
    return ctx if ctx is not None and ctx.native is target and ctx.running else None


def enclosing_binding() -> Binding | None:
    """That of the innermost guarded call around this code."""
    ctx = CURRENT.get()
    if ctx is not None and not (ctx.running or ctx.ended):
        return None  # a middleware's own calls would pass through that middleware without end
    while ctx is not None and Binding not in ctx.state:
        ctx = ctx.parent
    return None if ctx is None else ctx.state[Binding]


def pass_up(ctx: Context, pause: Pause) -> None:
    """Leave a pause with the call around `ctx`, since the host swallows it on the way there."""
    if ctx.parent is not None:
        ctx.parent.state[Pause] = pause


def raise_swallowed(ctx: Context) -> None:
    if signal := ctx.tree.abort or ctx.state.get(Pause):
        raise signal

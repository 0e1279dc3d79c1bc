"""How hooks find the guarded call that they are part of."""

from __future__ import annotations

from typing import Any

from otelmw.adapters.binding import Binding
from otelmw.adapters.scope import enclosing_binding
from otelmw.core.context import Context
from otelmw.core.request import CURRENT
from otelmw.core.signals import Pause


def call_of(target: object) -> Any:
    """The current call, if `target` is what it is running."""
    ctx = CURRENT.get()
    return ctx if ctx is not None and ctx.native is target and ctx.running else None


def binding_of(member: object) -> Binding | None:
    """An agent that is only hooked is guarded while a guarded call runs it."""
    return Binding.on(member) or enclosing_binding()


def pass_up(ctx: Context, pause: Pause) -> None:
    """Leave a pause with the call around `ctx`, since the host swallows it on the way there."""
    if ctx.parent is not None:
        ctx.parent.state[Pause] = pause


def raise_swallowed(ctx: Context) -> None:
    if signal := ctx.tree.abort or ctx.state.get(Pause):
        raise signal

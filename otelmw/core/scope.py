"""Decides which pipeline is in force, and tracks the call that code is running in."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from otelmw.core.aborts import lineage
from otelmw.core.plan import Plan, joined

if TYPE_CHECKING:
    from otelmw.core.context import Context


class Exempt:
    """Stands in for the enclosing plan in a middleware's own code, and in `unguarded()`."""

    def plan(self) -> Plan | None:
        return None


class Lease:
    """Lends a call's plan to a thread that it starts, until the root run ends."""

    def __init__(self, plan: Plan, root: Context) -> None:
        self._plan = plan
        self._root = weakref.ref(root)  # the thread may live as long as the process

    def plan(self) -> Plan | None:
        root = self._root()
        return process if root is None or root._engine.ended else self._plan


Enclosing = Plan | Exempt | Lease | None

EXEMPT = Exempt()
CURRENT: ContextVar[Context | None] = ContextVar("otelmw.call", default=None)
ENCLOSING: ContextVar[Enclosing] = ContextVar("otelmw.enclosing", default=None)

#: The plan of `instrument`.
process: Plan | None = None


def in_force(own: Plan | None = None) -> Plan | None:
    """The plan for something that runs here: its own, inside the enclosing call's or the process's.

    None means that it is not guarded.
    """
    around = ENCLOSING.get()
    if around is None:
        around = process
    elif not isinstance(around, Plan):
        around = around.plan()
    if own is None or own is around:
        return around
    return own if around is None else joined(around, own)


def guard_process(plan: Plan | None) -> None:
    """Put `plan` in force outside any call, inside what is there already. None removes all."""
    global process
    process = plan if plan is None or process is None else joined(process, plan)


def current() -> Context | None:
    """The context of the innermost run, model call or tool call, or None outside any."""
    return CURRENT.get()


def lease() -> Lease | None:
    """What a thread that is started here takes with it. It never takes an exemption."""
    around, call = ENCLOSING.get(), CURRENT.get()
    if isinstance(around, Plan) and call is not None:
        return Lease(around, lineage(call)[-1])
    return around if isinstance(around, Lease) else None


class placed:
    """Run a block as part of `call`, with `enclosing` around whatever it starts."""

    def __init__(self, call: Context | None, enclosing: Enclosing) -> None:
        self._call, self._enclosing = call, enclosing

    def __enter__(self) -> None:
        self._tokens = CURRENT.set(self._call), ENCLOSING.set(self._enclosing)

    def __exit__(self, *error: object) -> None:
        ENCLOSING.reset(self._tokens[1])
        CURRENT.reset(self._tokens[0])


@contextmanager
def unguarded() -> Iterator[None]:
    """Exempt a block, such as a judge or a guardrail, from the pipelines around it.

    An object that was itself wrapped keeps its own pipeline.
    """
    with placed(CURRENT.get(), EXEMPT):
        yield

"""Hooks on LangChain's base classes, which act only inside the run of a wrapped graph.

A node can make its model or tool at any time, so the base class is the one place that every call
passes. Callbacks cannot rewrite a call, and `{"callbacks": []}` turns them off.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from langgraph.errors import GraphBubbleUp

from otelmw.adapters.binding import Binding
from otelmw.core.context import AgentContext
from otelmw.core.request import CURRENT
from otelmw.core.signals import Abort, Pause


@dataclass(slots=True)
class Scope:
    """What the hooks share in one run of a graph."""

    run: AgentContext
    binding: Binding
    #: The ID, name and arguments of each tool call in the latest reply.
    asked: list[Any] = field(default_factory=list)
    paused: bool = False
    #: The graph has yet to call its own `stream`, which is then no second run.
    starting: bool = False


def active_scope() -> Scope | None:
    ctx = CURRENT.get()
    if ctx is None or not (ctx.running or ctx.ended):
        return None  # a middleware's own calls would pass through that middleware without end
    run = ctx.run
    while run is not None and Scope not in run.state:
        run = run.caller
    return None if run is None else run.state[Scope]


def hook(
    kind: type, name: str, guarded: Callable[..., Any], applies: Callable[[Any], Any] | None = None
) -> None:
    """Send a method to `guarded(found, original, self, ...)` when `applies(self)` finds something.

    By default, what it looks for is the active scope.
    """
    original = getattr(kind, name)

    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        found = active_scope() if applies is None else applies(self)
        if found is None:
            return original(self, *args, **kwargs)
        return guarded(found, original, self, *args, **kwargs)

    async def coroutine(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return await method(self, *args, **kwargs)

    chosen = coroutine if inspect.iscoroutinefunction(original) else method
    setattr(kind, name, functools.wraps(original)(chosen))


class StandIn:
    """Is given to a host's method as `self`, to replace the steps of it that a subclass defines."""

    def __init__(self, scope: Scope, real: Any) -> None:
        self.scope, self.real = scope, real

    def __getattr__(self, name: str) -> Any:
        return getattr(self.real, name)


class Escape(GraphBubbleUp):
    """Carries its cause past error handlers and retry policies, which let this class through."""


@contextmanager
def escaping() -> Iterator[None]:
    try:
        yield
    except (Abort, Pause) as signal:
        raise Escape(type(signal).__name__) from signal

"""What is in force for the models and tools that a graph calls."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from langgraph.errors import GraphBubbleUp

from otelmw.adapters.binding import Binding
from otelmw.adapters.scope import in_middleware
from otelmw.core.context import AgentContext
from otelmw.core.signals import Abort, Pause

_SCOPE: ContextVar[Scope | None] = ContextVar("otelmw.langchain", default=None)


@dataclass(slots=True)
class Scope:
    binding: Binding
    #: The names of the tools that the graph is known to run itself.
    tools: set[str]
    #: None under the native form, which sees no run.
    run: AgentContext | None = None
    #: The tool calls in the latest reply.
    asked: list[Any] = field(default_factory=list)
    paused: bool = False
    #: The graph has yet to call its own `stream`, which is then no second run.
    starting: bool = False

    @contextmanager
    def entered(self) -> Iterator[None]:
        token = _SCOPE.set(self)
        try:
            yield
        finally:
            _SCOPE.reset(token)

    @contextmanager
    def escaping(self) -> Iterator[None]:
        try:
            yield
        except (Abort, Pause) as signal:
            if self.run is None:  # nothing would unpack it
                raise
            raise Escape(type(signal).__name__) from signal


class Escape(GraphBubbleUp):
    """Carries its cause past error handlers and retry policies, which let this class through."""


def active_scope() -> Scope | None:
    return None if in_middleware() else _SCOPE.get()

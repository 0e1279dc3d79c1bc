"""Tells a hook which guarded call it has been reached from."""

from __future__ import annotations

from opentelemetry import trace

from otelmw.adapters.binding import Binding
from otelmw.core.context import AgentContext, Context
from otelmw.core.request import CURRENT


def current_run() -> AgentContext | None:
    return None if (ctx := CURRENT.get()) is None else ctx.run


def in_middleware() -> bool:
    """A middleware's own calls, if guarded, would pass through that middleware without end."""
    ctx = CURRENT.get()
    return ctx is not None and not (ctx.running or ctx.ended)


def enclosing_binding() -> Binding | None:
    """That of the innermost call around this code that has put one in its `state`."""
    ctx = None if in_middleware() else CURRENT.get()
    while ctx is not None and Binding not in ctx.state:
        ctx = ctx.parent
    return None if ctx is None else ctx.state[Binding]


def has_current_span(ctx: Context) -> bool:
    """A host's span that starts under any other belongs to an unwrapped agent, and is no twin."""
    ours: trace.SpanContext = ctx.span.get_span_context()
    return trace.get_current_span().get_span_context() == ours

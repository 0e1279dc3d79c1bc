"""Skips the spans that a host emits for operations that a pipeline already records."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple, TypeVar

from opentelemetry import context, trace

from otelmw.core.context import Context
from otelmw.core.scope import CURRENT, in_force
from otelmw.telemetry.recorder import SCOPE

P = TypeVar("P", bound=trace.TracerProvider)

#: Whether the span of this name, started where a pipeline is in force, is a twin.
IsTwin = Callable[[str, Context | None], bool]


class Twins(NamedTuple):
    """Which spans of a host's instrumentation scope are twins: a test, or how their names begin.

    The host gets a stand-in that records nothing and has the current call's span context. With
    `keeps_current`, `start_as_current_span` leaves the call's own span current, so that what a
    tool sets on it is kept. That is safe only if the host never writes to the current span.
    """

    scope: str
    names: IsTwin | tuple[str, ...]
    keeps_current: bool = False

    def matches(self, name: str, ctx: Context | None) -> bool:
        return self.names(name, ctx) if callable(self.names) else name.startswith(self.names)


_rules: dict[str, Twins] = {}


def declare_twins(scope: str, is_twin: IsTwin, *, keeps_current: bool = False) -> None:
    """Have the spans of `scope` that pass this test skipped."""
    _rules[scope] = Twins(scope, is_twin, keeps_current)


def without_twins(provider: P) -> P:
    """Make `provider` skip a host's own spans for the calls that a pipeline records.

    It changes the provider in place. Call it before the provider hands out any tracer, as in
    `trace.set_tracer_provider(otelmw.without_twins(provider))`.
    """
    if not hasattr(provider, "get_tracer"):
        raise TypeError(f"expected a tracer provider, not {type(provider).__name__}")
    if not isinstance(provider.get_tracer, _Tracers):
        vars(provider)["get_tracer"] = _Tracers(provider.get_tracer)
    return provider


class _Tracers:
    def __init__(self, get_tracer: Callable[..., trace.Tracer]) -> None:
        self._get_tracer = get_tracer
        # Some hosts ask for their tracer at every span, which costs more than skipping the span.
        self._known = functools.lru_cache(maxsize=256)(self._make)

    def __call__(self, instrumenting_module_name: str, *args: Any, **kwargs: Any) -> trace.Tracer:
        try:
            return self._known(instrumenting_module_name, *args, **kwargs)
        except TypeError:  # it has attributes, which cannot be hashed
            return self._make(instrumenting_module_name, *args, **kwargs)

    def _make(self, scope: str, *args: Any, **kwargs: Any) -> trace.Tracer:
        tracer = self._get_tracer(scope, *args, **kwargs)
        return tracer if scope == SCOPE else _SkippingTracer(tracer, scope)


class _SkippingTracer(trace.Tracer):
    """Looks up its rule at each span, since a host may take its tracer before it is wrapped."""

    def __init__(self, tracer: trace.Tracer, scope: str) -> None:
        self._tracer = tracer
        self._scope = scope

    def start_span(self, name: str, *args: Any, **kwargs: Any) -> trace.Span:
        return self._stand_in(name) or self._tracer.start_span(name, *args, **kwargs)

    def start_as_current_span(self, name: str, *args: Any, **kwargs: Any) -> Any:
        # As a decorator this runs once, at import, where there is no current call.
        stand_in = self._stand_in(name)
        if stand_in is None:
            return self._tracer.start_as_current_span(name, *args, **kwargs)
        return nullcontext(stand_in) if _rules[self._scope].keeps_current else _Current(stand_in)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_tracer"), name)

    def _stand_in(self, name: str) -> trace.Span | None:
        rule, ctx = _rules.get(self._scope), CURRENT.get()
        if rule is None or in_force() is None or not rule.matches(name, ctx):
            return None
        parent = (ctx and ctx._engine.span) or trace.get_current_span()
        return trace.NonRecordingSpan(parent.get_span_context())


class _Current:
    """`trace.use_span` for a stand-in, which has no errors to record, in a third of its time."""

    def __init__(self, span: trace.Span) -> None:
        self._span = span

    def __enter__(self) -> trace.Span:
        self._token = context.attach(trace.set_span_in_context(self._span))
        return self._span

    def __exit__(self, *error: object) -> None:
        context.detach(self._token)

"""The global tracer provider that `setup()` installs. It gives way to the application's own."""

from collections.abc import Callable
from contextlib import ExitStack
from operator import methodcaller
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider


def has_provider() -> bool:
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


def install(provider: trace.TracerProvider, undo: ExitStack) -> None:
    """`set_tracer_provider` works once in a process, and that call is left to the application."""
    trace._TRACER_PROVIDER = provider
    undo.callback(_uninstall, provider)


def _uninstall(provider: trace.TracerProvider) -> None:
    if trace.get_tracer_provider() is provider:
        trace._TRACER_PROVIDER = None


class DefaultProvider(TracerProvider):
    """An SDK provider whose tracers move on to whichever provider takes its place."""

    def get_tracer(self, *args: Any, **kwargs: Any) -> trace.Tracer:
        same_tracer_of = methodcaller("get_tracer", *args, **kwargs)
        return _FollowingTracer(self, same_tracer_of(super()), same_tracer_of)


class _FollowingTracer(trace.Tracer):
    def __init__(
        self,
        maker: trace.TracerProvider,
        tracer: trace.Tracer,
        same_tracer_of: Callable[[trace.TracerProvider], trace.Tracer],
    ) -> None:
        self._maker, self._tracer, self._own = maker, tracer, tracer
        self._same_tracer_of = same_tracer_of
        self._provider = trace.get_tracer_provider()

    def start_span(self, *args: Any, **kwargs: Any) -> trace.Span:
        return self._current().start_span(*args, **kwargs)

    def start_as_current_span(self, *args: Any, **kwargs: Any) -> Any:
        return self._current().start_as_current_span(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        """Some instrumentations read an SDK tracer's attributes, such as `id_generator`."""
        return getattr(object.__getattribute__(self, "_tracer"), name)

    def _current(self) -> trace.Tracer:
        provider = trace.get_tracer_provider()
        if provider is not self._provider:
            self._tracer = self._own if provider is self._maker else self._same_tracer_of(provider)
            self._provider = provider
        return self._tracer

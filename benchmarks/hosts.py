"""What the sections that measure inside a host share."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from statistics import median
from typing import Any
from unittest.mock import patch

from opentelemetry import context, trace

import otelmw
from benchmarks.harness import Case, Sink, Timings, added
from benchmarks.tables import Comparison, Row, target_row
from benchmarks.workload import Shape, shapes

SINK = Sink()
HALF = 0.5
Setting = Callable[[], AbstractContextManager[object]]


class _Global(trace.TracerProvider):
    """A global provider can be set only once, so this one can act as though there were none."""

    is_absent = False

    def get_tracer(self, *args: Any, **kwargs: Any) -> trace.Tracer:
        return _Tracer(SINK.provider.get_tracer(*args, **kwargs))


class _Tracer(trace.Tracer):
    def __init__(self, real: trace.Tracer) -> None:
        self._tracers = real, trace.NoOpTracer()

    def start_span(self, *args: Any, **kwargs: Any) -> trace.Span:
        return self._tracers[_Global.is_absent].start_span(*args, **kwargs)

    def start_as_current_span(self, *args: Any, **kwargs: Any) -> Any:
        return self._tracers[_Global.is_absent].start_as_current_span(*args, **kwargs)


def install_provider() -> None:
    """For hosts that trace to the global provider. It skips twins, as that of `setup()` does."""
    trace.set_tracer_provider(otelmw.without_twins(_Global()))


def no_provider() -> AbstractContextManager[object]:
    return patch.object(_Global, "is_absent", True)


def instrumented(instrumentor: Any, methods: Sequence[tuple[type, str]]) -> Setting:
    """The setting in which a peer's patches of `methods` are in place.

    Its own `uninstrument` may leave them there, and the other cases would then pay for them.
    """
    with ExitStack() as originals:
        for owner, name in methods:
            originals.enter_context(patch.object(owner, name, vars(owner)[name]))
        instrumentor.instrument(tracer_provider=SINK.provider, skip_dep_check=True)
        patches = [patch.object(owner, name, vars(owner)[name]) for owner, name in methods]

    @contextmanager
    def setting() -> Iterator[None]:
        with ExitStack() as applied:
            for each in patches:
                applied.enter_context(each)
            yield

    return setting


_floor_shapes: dict[str, Shape] = {}
_floor_tracer = SINK.provider.get_tracer("floor")
_NOTHING = nullcontext()


def floor_span(operation: str) -> AbstractContextManager[None]:
    """Put this around each run, model and tool. It makes a span only in the floor's case."""
    return _BareSpan(*_floor_shapes[operation]) if _floor_shapes else _NOTHING


class _BareSpan(AbstractContextManager[None]):
    def __init__(self, name: str, kind: trace.SpanKind, attributes: dict[str, Any]) -> None:
        self._span = _floor_tracer.start_span(name, kind=kind, attributes=attributes)
        self._token = context.attach(trace.set_span_in_context(self._span))

    def __exit__(self, *error: object) -> None:
        context.detach(self._token)
        self._span.end()


def floor(bare: Case, wrapped: Case) -> Case:
    """The bare host, with the wrapped one's spans made inside it by SDK calls alone."""
    made = [shape for shape in shapes(wrapped) if "otelmw.outcome" in shape[2]]
    by_operation = {shape[2]["gen_ai.operation.name"]: shape for shape in made}

    @contextmanager
    def setting() -> Iterator[None]:
        with bare.setting(), patch.dict(_floor_shapes, by_operation):
            yield

    return replace(bare, spans=len(made), setting=setting)


def compare(
    bare: Case, ours: Mapping[str, Case], peers: Mapping[str, Case], seconds: float = 15
) -> Comparison:
    """A row for each of `ours`: what it adds to `bare`, beside what the best peer adds."""
    cases = {"bare": bare, "floor": floor(bare, next(iter(ours.values()))), **ours, **peers}
    return Comparison(cases, functools.partial(_rows, list(ours), list(peers)), seconds)


def _rows(ours: list[str], peers: list[str], timings: Timings) -> Iterator[Row]:
    adds = {name: median(added(timings, name)) for name in timings}
    best = min(peers, key=adds.__getitem__)
    for name in ours:
        yield target_row(name, adds[name], (best, adds[best]), HALF, adds["floor"])

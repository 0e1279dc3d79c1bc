"""W through the peers' manual spans, with otelmw's attributes, and metrics and cost by hand."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from unittest.mock import patch

import openlit
from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from traceloop.sdk import Traceloop
from traceloop.sdk.tracing import get_tracer

from benchmarks.export import PEERS, stock_provider
from benchmarks.harness import (
    Case,
    repeated,
)
from benchmarks.workload import SPANS, Shape, shapes

#: Opens a peer's span of this name.
Opener = Callable[[str], AbstractContextManager[Any]]


class _Series:
    """One operation's `prometheus_client` children, looked up once."""

    def __init__(self, shape: Shape) -> None:
        self.name, self.attributes = shape
        own: dict[str, Any] = {"documentation": "", "registry": CollectorRegistry()}
        self.calls, self.cost = Counter("calls", **own), Counter("cost", **own)
        self.input, self.output = Counter("input", **own), Counter("output", **own)
        self.duration, self.in_flight = Histogram("seconds", **own), Gauge("in_flight", **own)

    def start(self) -> float:
        self.in_flight.inc()
        return time.perf_counter()

    def end(self, started: float) -> None:
        self.in_flight.dec()
        self.calls.inc()
        self.duration.observe(time.perf_counter() - started)
        if read := self.attributes.get("gen_ai.usage.input_tokens"):
            written = self.attributes["gen_ai.usage.output_tokens"]
            self.input.inc(read)
            self.output.inc(written)
            self.cost.inc((read * 2.5 + written * 10) / 1e6)


def _case(provider: object, open_span: Opener, setter: str) -> Case:
    *calls, run = map(_Series, shapes())

    def call(series: _Series, inside: list[_Series]) -> None:
        started = series.start()
        with open_span(series.name) as span:
            for each in inside:
                call(each, [])
            getattr(span, setter)(series.attributes)
        series.end(started)

    return Case(repeated(lambda: call(run, calls)), SPANS, provider)


@contextmanager
def _traceloop_span(name: str) -> Iterator[trace.Span]:
    with get_tracer() as tracer, tracer.start_as_current_span(name) as span:
        yield span


def cases() -> dict[str, Case]:
    # Traceloop adds its processor to the global provider, which then must serve nobody else.
    with patch.object(trace, "_TRACER_PROVIDER", traceloops := stock_provider()):
        Traceloop.init("bench", processor=SpanProcessor(), instruments=set())
    # OpenLIT's spans need no `init`, which would download prices.
    return {
        "OpenLIT": _case(PEERS, openlit.start_trace, "set_metadata"),
        "Traceloop": _case(traceloops, _traceloop_span, "set_attributes"),
    }

"""Times cases side by side: process CPU time, median of shuffled rounds."""

import asyncio
import gc
import random
import statistics
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, ParentBased, Sampler
from prometheus_client import CollectorRegistry

import otelmw

Repeat = Callable[[int], object]
#: Microseconds per repetition in each round, by case.
Timings = dict[str, list[float]]

LOOP = asyncio.Runner()
_SAMPLE_MICROSECONDS = 20_000
_FEWEST_ROUNDS = 25


class Sink(SpanExporter):
    """A provider whose spans go through a batch processor, and are counted and discarded."""

    def __init__(self, sampler: Sampler = ALWAYS_ON) -> None:
        self.count = 0
        #: If set, spans count only once this has delivered them.
        self.exporter: SpanExporter | None = None
        self.kept: list[ReadableSpan] | None = None
        self.provider = TracerProvider(ParentBased(sampler))
        self.provider.add_span_processor(BatchSpanProcessor(self, max_queue_size=1_000_000))

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        if self.exporter and self.exporter.export(spans) is not SpanExportResult.SUCCESS:
            return SpanExportResult.FAILURE
        self.count += len(spans)
        if self.kept is not None:
            self.kept += spans
        return SpanExportResult.SUCCESS

    def pipeline(self, *middleware: Any, **options: Any) -> otelmw.Pipeline:
        return otelmw.Pipeline(
            *middleware, tracer_provider=self.provider, registry=CollectorRegistry(), **options
        )


@dataclass
class Case:
    """`repeat(n)` does the work n times, and each time must export `spans` spans to `sink`."""

    repeat: Repeat
    sink: Sink
    spans: int
    #: In force while this case runs, and not timed.
    setting: Callable[[], AbstractContextManager[object]] = nullcontext
    clock: Callable[[], float] = time.process_time

    def microseconds(self, times: int) -> float:
        with self.setting():
            self.repeat(1)  # a setting may have patched a class, which empties CPython's caches
            self.sink.provider.force_flush()
            gc.collect()
            before, started = self.sink.count, self.clock()
            self.repeat(times)
            self.sink.provider.force_flush()
            elapsed = self.clock() - started
        exported = self.sink.count - before
        if exported != self.spans * times:
            raise AssertionError(f"expected {self.spans * times} spans, and {exported} came")
        return elapsed / times * 1e6

    def recorded(self) -> list[ReadableSpan]:
        """The spans of one repetition, in the order that they ended."""
        self.sink.kept = []
        self.microseconds(1)
        spans, self.sink.kept = self.sink.kept, None
        return spans[-self.spans :]


def caller() -> AbstractContextManager[object]:
    return otelmw.request_context(tenant="acme", user="u1", roles=["clerk"])


def repeated(work: Callable[[], object]) -> Repeat:
    def repeat(times: int) -> None:
        with caller():
            for _ in range(times):
                work()

    return repeat


def awaited(work: Callable[[], Awaitable[object]]) -> Repeat:
    async def repeat(times: int) -> None:
        with caller():
            for _ in range(times):
                await work()

    return lambda times: LOOP.run(repeat(times))


def measure(cases: Mapping[str, Case], seconds: float) -> Timings:
    """Run rounds for about `seconds`. Garbage collection and the flush are included."""
    gc.collect()
    gc.freeze()  # what was imported is not the cases' garbage
    typical = statistics.median(case.microseconds(1) for case in cases.values())
    times = max(round(_SAMPLE_MICROSECONDS / typical), 1)
    gc.freeze()
    timings: Timings = {name: [] for name in cases}
    order, shuffle = list(cases), random.Random(0).shuffle
    until = time.monotonic() + seconds
    while len(timings[order[0]]) < _FEWEST_ROUNDS or time.monotonic() < until:
        shuffle(order)
        for name in order:
            timings[name].append(cases[name].microseconds(times))
    return timings


def added(timings: Timings, name: str, base: str = "bare") -> list[float]:
    """Each round's difference, since the machine's speed drifts between rounds."""
    return [one - other for one, other in zip(timings[name], timings[base], strict=True)]

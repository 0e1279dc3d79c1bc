"""Times cases side by side: process CPU time, median of shuffled rounds."""

import gc
import random
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, ParentBased, Sampler


class Sink(SpanExporter):
    """A provider whose spans go through a batch processor, and are counted and discarded."""

    def __init__(self, sampler: Sampler = ALWAYS_ON) -> None:
        self.count = 0
        self.provider = TracerProvider(ParentBased(sampler))
        self.provider.add_span_processor(BatchSpanProcessor(self, max_queue_size=1_000_000))

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        self.count += len(spans)
        return SpanExportResult.SUCCESS


@dataclass
class Case:
    """`repeat(n)` does the work n times, and each time must export `spans` spans to `sink`."""

    repeat: Callable[[int], object]
    sink: Sink
    spans: int

    def microseconds(self, times: int) -> float:
        gc.collect()
        before, started = self.sink.count, time.process_time()
        self.repeat(times)
        self.sink.provider.force_flush()
        elapsed = time.process_time() - started
        exported = self.sink.count - before
        if exported != self.spans * times:
            raise AssertionError(f"expected {self.spans * times} spans, and {exported} came")
        return elapsed / times * 1e6


def measure(cases: Mapping[str, Case], times: int, rounds: int = 25) -> dict[str, float]:
    """Microseconds per repetition, by case. Garbage collection and the flush are included."""
    for case in cases.values():
        case.microseconds(times)
    gc.freeze()  # what was imported is not the cases' garbage
    samples: dict[str, list[float]] = {name: [] for name in cases}
    order, shuffle = list(cases), random.Random(0).shuffle
    for _ in range(rounds):
        shuffle(order)
        for name in order:
            samples[name].append(cases[name].microseconds(times))
    return {name: statistics.median(found) for name, found in samples.items()}

"""Prometheus series. In one process they are plain numbers, read only when scraped."""

from __future__ import annotations

import functools
import time
from bisect import bisect_left
from collections import deque
from collections.abc import Sequence
from typing import Any, Literal

import prometheus_client
from opentelemetry.trace import Span, SpanContext
from prometheus_client import values as storage
from prometheus_client.core import Exemplar, Metric
from prometheus_client.utils import floatToGoString

Kind = Literal["counter", "gauge", "histogram"]

_bound_text = functools.cache(floatToGoString)


class Number:
    """Writers add to `value`, which costs less than a method call."""

    __slots__ = ("value",)

    def __init__(self) -> None:
        self.value = 0.0

    def state(self) -> object:
        return self.value

    def add_samples(self, metric: Metric, labels: dict[str, str]) -> None:
        metric.add_sample(f"{metric.name}_total", labels, self.value)


class Level:
    """A gauge that needs no lock, as a deque is safe to share between threads."""

    def __init__(self) -> None:
        self._held: deque[int] = deque()
        self.inc, self.dec = self._held.append, self._held.pop

    def state(self) -> object:
        return len(self._held)

    def add_samples(self, metric: Metric, labels: dict[str, str]) -> None:
        metric.add_sample(metric.name, labels, len(self._held))


class Buckets:
    __slots__ = ("bounds", "counts", "exemplars", "fresh", "total")

    def __init__(self, bounds: Sequence[float]) -> None:
        self.bounds = (*bounds, float("inf"))
        self.counts = [0] * len(self.bounds)
        self.exemplars: dict[int, tuple[int, float, float]] = {}
        self.fresh: set[int] = set()
        self.total = 0.0

    def observe(self, value: float, span: Span | None) -> None:
        at = bisect_left(self.bounds, value)
        self.counts[at] += 1
        self.total += value
        if at not in self.fresh and span is not None:
            self._keep_exemplar(at, value, span.get_span_context())

    def state(self) -> object:
        return sum(self.counts), self.total, len(self.exemplars)

    def _keep_exemplar(self, at: int, value: float, span: SpanContext) -> None:
        """One per bucket between scrapes, since a scrape can carry no more."""
        if span.trace_flags.sampled:
            self.fresh.add(at)
            self.exemplars[at] = span.trace_id, value, time.time()

    def add_samples(self, metric: Metric, labels: dict[str, str]) -> None:
        self.fresh.clear()
        count = 0
        for at, bound in enumerate(self.bounds):
            count += self.counts[at]
            exemplar = None
            if seen := self.exemplars.get(at):
                exemplar = Exemplar({"trace_id": f"{seen[0]:032x}"}, *seen[1:])
            bucket = {**labels, "le": _bound_text(bound)}
            metric.add_sample(f"{metric.name}_bucket", bucket, count, exemplar=exemplar)
        metric.add_sample(f"{metric.name}_count", labels, count)
        metric.add_sample(f"{metric.name}_sum", labels, self.total)


class Family:
    """All the series of one metric. Writers hold the `shared_lock` lock."""

    def __init__(
        self, kind: Kind, name: str, about: str, labels: str, bounds: Sequence[float] = ()
    ) -> None:
        self.kind, self.name, self.about = kind, f"otelmw_{name}", about
        self.labels, self.bounds = labels.split(), bounds
        self.series: dict[tuple[str, ...], Any] = {}
        # Each series' last state and samples. Thousands of new objects at each scrape would start a
        # full garbage collection, which takes longer than the scrape.
        self._shown: dict[tuple[str, ...], tuple[object, Sequence[Any]]] = {}

    def get(self, *values: str) -> Any:
        return self.series.get(values) or self.series.setdefault(values, self._new(values))

    def collect(self) -> Sequence[Metric]:
        metric = Metric(self.name, self.about, self.kind)
        for values, series in self.series.copy().items():
            state, (shown, samples) = series.state(), self._shown.get(values, (None, ()))
            if state == shown:
                metric.samples += samples
                continue
            first = len(metric.samples)
            series.add_samples(metric, dict(zip(self.labels, values, strict=True)))
            if series.state() == state:  # or a call has changed it meanwhile
                self._shown[values] = state, metric.samples[first:]
        return [metric]

    describe = collect

    def _new(self, values: tuple[str, ...]) -> Any:
        if self.kind == "histogram":
            return Buckets(self.bounds)
        return Number() if self.kind == "counter" else Level()


class SharedFamily(Family):
    """The same, kept in `PROMETHEUS_MULTIPROC_DIR` so that any worker can report for all."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        if storage.ValueClass is storage.MutexValue:
            raise RuntimeError("set PROMETHEUS_MULTIPROC_DIR before importing prometheus_client")
        make: Any = getattr(prometheus_client, self.kind.title())
        options: dict[str, Any] = {"buckets": self.bounds} if self.bounds else {}
        if self.kind == "gauge":
            options["multiprocess_mode"] = "livesum"
        self._metric = make(self.name, self.about, self.labels, registry=None, **options)

    def collect(self) -> Any:
        return self._metric.collect()

    def _new(self, values: tuple[str, ...]) -> Any:
        child = self._metric.labels(*values)
        if self.kind == "histogram":
            return _SharedBuckets(child)
        return _SharedNumber(child) if self.kind == "counter" else child

    describe = collect


class _SharedNumber:
    """Reads as zero, so that `value += amount` passes the amount on."""

    def __init__(self, child: prometheus_client.Counter) -> None:
        self._inc = child.inc

    value = property(lambda self: 0.0, lambda self, amount: self._inc(amount))


class _SharedBuckets:
    def __init__(self, child: prometheus_client.Histogram) -> None:
        self._observe = child.observe

    def observe(self, value: float, span: Span | None) -> None:
        self._observe(value)  # the files have no room for exemplars

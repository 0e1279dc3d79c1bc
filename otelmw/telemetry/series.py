"""Prometheus series. In one process they are plain numbers, read only when scraped."""

from __future__ import annotations

import time
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any, Literal

import prometheus_client
from prometheus_client.core import Exemplar, Metric
from prometheus_client.utils import floatToGoString

Kind = Literal["counter", "gauge", "histogram"]


class Number:
    __slots__ = ("value",)

    def __init__(self) -> None:
        self.value = 0.0

    def inc(self, amount: float) -> None:
        self.value += amount

    def add_samples(self, metric: Metric, labels: dict[str, str]) -> None:
        suffix = "_total" if metric.type == "counter" else ""
        metric.add_sample(metric.name + suffix, labels, self.value)


class Buckets:
    __slots__ = ("bounds", "counts", "exemplars", "total")

    def __init__(self, bounds: Sequence[float]) -> None:
        self.bounds = (*bounds, float("inf"))
        self.counts = [0] * len(self.bounds)
        self.exemplars: dict[int, tuple[int, float, float]] = {}
        self.total = 0.0

    def observe(self, value: float, trace_id: int | None) -> None:
        at = bisect_left(self.bounds, value)
        self.counts[at] += 1
        self.total += value
        if trace_id:
            self.exemplars[at] = trace_id, value, time.time()

    def add_samples(self, metric: Metric, labels: dict[str, str]) -> None:
        count = 0
        for at, bound in enumerate(self.bounds):
            count += self.counts[at]
            exemplar = None
            if seen := self.exemplars.get(at):
                exemplar = Exemplar({"trace_id": f"{seen[0]:032x}"}, *seen[1:])
            bucket = {**labels, "le": floatToGoString(bound)}  # type: ignore[no-untyped-call]
            metric.add_sample(f"{metric.name}_bucket", bucket, count, exemplar=exemplar)
        metric.add_sample(f"{metric.name}_count", labels, count)
        metric.add_sample(f"{metric.name}_sum", labels, self.total)


class Family:
    """All the series of one metric. Writers hold the `tally` lock."""

    def __init__(
        self, kind: Kind, name: str, about: str, labels: str, bounds: Sequence[float] = ()
    ) -> None:
        self.kind, self.name, self.about = kind, f"otelmw_{name}", about
        self.labels, self.bounds = labels.split(), bounds
        self.series: dict[tuple[str, ...], Any] = {}

    def get(self, *values: str) -> Any:
        return self.series.get(values) or self.series.setdefault(values, self._new(values))

    def collect(self) -> Sequence[Metric]:
        metric = Metric(self.name, self.about, self.kind)
        for values, series in self.series.copy().items():
            series.add_samples(metric, dict(zip(self.labels, values, strict=True)))
        return [metric]

    describe = collect

    def _new(self, values: tuple[str, ...]) -> Any:
        return Buckets(self.bounds) if self.bounds else Number()


class SharedFamily(Family):
    """The same, kept in `PROMETHEUS_MULTIPROC_DIR` so that any worker can report for all."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        make: Any = getattr(prometheus_client, self.kind.title())
        options: dict[str, Any] = {"buckets": self.bounds} if self.bounds else {}
        if self.kind == "gauge":
            options["multiprocess_mode"] = "livesum"
        self._metric = make(self.name, self.about, self.labels, registry=None, **options)

    def collect(self) -> Any:
        return self._metric.collect()

    def _new(self, values: tuple[str, ...]) -> Any:
        child = self._metric.labels(*values)
        return _SharedBuckets(child) if self.bounds else child

    describe = collect


class _SharedBuckets:
    def __init__(self, child: prometheus_client.Histogram) -> None:
        self._observe = child.observe

    def observe(self, value: float, trace_id: int | None) -> None:
        self._observe(value)  # the files have no room for exemplars

"""Times cases side by side: process CPU time, median of shuffled rounds."""

import asyncio
import gc
import random
import statistics
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple
from unittest.mock import patch

from opentelemetry import trace

import otelmw
from benchmarks.export import COLLECTOR, NONE, OURS, PEERS
from benchmarks.tables import Row
from otelmw.telemetry.audit import trail

Repeat = Callable[[int], object]
Setting = Callable[[], AbstractContextManager[object]]
#: Microseconds per repetition in each round, by case.
Timings = dict[str, list[float]]

LOOP = asyncio.Runner()
_FEWEST_ROUNDS = 25


@dataclass
class Case:
    """`repeat(n)` does the work n times. Each time must send `spans` and `records`."""

    repeat: Repeat
    spans: int
    #: The global provider while this case runs.
    provider: Any = OURS
    #: In force while this case runs, and not timed.
    setting: Setting = nullcontext
    #: With none, audit is off.
    records: int = 0
    clock: Callable[[], float] = time.process_time
    times_the_flush: bool = True

    def microseconds(self, times: int) -> float:
        audit = patch.object(trail, "destinations", trail.destinations if self.records else [])
        with patch.object(trace, "_TRACER_PROVIDER", self.provider), audit, self.setting():
            self.repeat(1)  # a setting may have patched a class, which empties CPython's caches
            self._flush()
            gc.collect()
            before, started = COLLECTOR.counts(), self.clock()
            self.repeat(times)
            unflushed = self.clock()
            self._flush()
            elapsed = (self.clock() if self.times_the_flush else unflushed) - started
        came = [now - then for now, then in zip(COLLECTOR.counts(), before, strict=True)]
        if came != (expected := [self.spans * times, self.records * times]):
            raise AssertionError(f"expected {expected} spans and records, and {came} came")
        return elapsed / times * 1e6

    def _flush(self) -> None:
        if self.provider is OURS or self.records:
            otelmw.flush(60)
        if self.provider not in (OURS, NONE):
            self.provider.force_flush()


class Comparison(NamedTuple):
    """Cases to time side by side, and what to report of them."""

    cases: Mapping[str, Case]
    rows: Callable[[Timings], Iterable[Row]]
    seconds: float = 10
    #: How long a case runs at a time. Each turn ends with a request to the collector.
    turn_seconds: float = 0.1


def bare(repeat: Repeat, setting: Setting = nullcontext) -> Case:
    return Case(repeat, 0, NONE, setting)


def peer(repeat: Repeat, spans: int, setting: Setting = nullcontext) -> Case:
    return Case(repeat, spans, PEERS, setting)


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


def measure(comparison: Comparison) -> Timings:
    """Garbage collection is included."""
    cases, _, seconds, turn_seconds = comparison
    gc.collect()
    gc.freeze()  # what was imported is not the cases' garbage
    times = 1
    for _ in range(2):  # a single repetition is mostly its flush
        typical = statistics.median(case.microseconds(times) for case in cases.values())
        times = max(round(turn_seconds * 1e6 / typical), 1)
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

"""W under `PROMETHEUS_MULTIPROC_DIR`, which the runner sets for this section."""

from collections.abc import Iterator
from statistics import median

from benchmarks.harness import Timings
from benchmarks.tables import Comparison, Row, target_row
from benchmarks.workload import floor, ours, sync_workload


def comparisons(peers: bool) -> Iterator[Comparison]:
    yield Comparison({"floor": floor(), "W": ours(sync_workload)}, _rows, seconds=5)


def _rows(timings: Timings) -> Iterator[Row]:
    least = median(timings["floor"])
    takes = median(timings["W"])
    yield target_row("W in multiprocess mode", takes, ("the floor", least), None, least)

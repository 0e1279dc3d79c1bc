"""W under `PROMETHEUS_MULTIPROC_DIR`, which the runner sets for this section."""

from collections.abc import Iterator
from dataclasses import replace
from statistics import median

from benchmarks.harness import (
    Comparison,
    Timings,
)
from benchmarks.tables import Row, overhead_row
from benchmarks.workload import ours, sync_workload


def comparisons(peers: bool) -> Iterator[Comparison]:
    case = ours(sync_workload)
    yield Comparison({"ours": case, "audited": replace(case, records=case.spans)}, _rows, seconds=5)


def _rows(timings: Timings) -> Iterator[Row]:
    yield overhead_row("Decorators, in multiprocess mode", *map(median, timings.values()))

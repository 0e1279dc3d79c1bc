"""`import otelmw` and a first pipeline, beside importing what it stands on."""

import resource
import subprocess
import sys
from collections.abc import Iterator
from statistics import median

from benchmarks.export import NONE
from benchmarks.harness import (
    Case,
    Comparison,
    Timings,
    added,
    repeated,
)
from benchmarks.tables import Row, overhead_row

_PROGRAMS = {
    "bare": "pass",
    "libraries": "import opentelemetry.sdk.trace, prometheus_client",
    "otelmw": "import otelmw; otelmw.Pipeline()",
}


def _children_cpu_time() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _case(program: str) -> Case:
    start = repeated(lambda: subprocess.check_call([sys.executable, "-c", program]))
    return Case(start, 0, NONE, clock=_children_cpu_time)


def comparisons(peers: bool) -> Iterator[Comparison]:
    yield Comparison({name: _case(program) for name, program in _PROGRAMS.items()}, _rows)


def _rows(timings: Timings) -> Iterator[Row]:
    ours, theirs = (median(added(timings, name)) / 1000 for name in ("otelmw", "libraries"))
    beside = "the SDK and prometheus-client", theirs
    yield overhead_row("`import otelmw` and `Pipeline()`", ours, peer=beside, unit="ms")

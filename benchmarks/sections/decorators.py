"""W with decorators, beside the SDK floor and the peers."""

from collections.abc import Iterator
from statistics import median

from benchmarks.harness import Timings
from benchmarks.tables import Comparison, Row, target_row
from benchmarks.workload import async_workload, floor, ours, sync_workload
from otelmw import Middleware
from otelmw.policies import Authorize, Budget, RateLimit

_TARGETS = {
    "W, sync": 1.5,
    "W, async": 1.5,
    "W with three policies, sync": 1.9,
    "W with three policies, async": 1.9,
}


def _policies() -> list[Middleware]:
    return [
        Authorize(roles={"clerk": ["get_*"]}),
        RateLimit("100000000/minute", per="tenant", store="memory://"),
        Budget(usd=1, per="run"),
    ]


def comparisons(peers: bool) -> Iterator[Comparison]:
    cases = {
        "floor": floor(),
        "unsampled floor": floor(sampled=False),
        "W, sync": ours(sync_workload),
        "W, async": ours(async_workload),
        "W with three policies, sync": ours(sync_workload, *_policies()),
        "W with three policies, async": ours(async_workload, *_policies()),
        "W unsampled": ours(sync_workload, sampled=False),
    }
    if peers:
        from benchmarks import workload_peers

        cases |= workload_peers.cases()
    yield Comparison(cases, _rows, seconds=20)


def _rows(timings: Timings) -> Iterator[Row]:
    takes = {name: median(rounds) for name, rounds in timings.items()}
    beside = "the floor", takes["floor"]
    for name, target in _TARGETS.items():
        yield target_row(name, takes[name], beside, target, takes["floor"])
    yield target_row("W unsampled", takes["W unsampled"], beside, 0.5, takes["unsampled floor"])
    for peer in ("OpenLIT", "Traceloop"):
        yield target_row("W, sync", takes["W, sync"], (peer, takes[peer]), None, takes["floor"])

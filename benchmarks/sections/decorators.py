"""W with decorators, beside the peers."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from statistics import median

from opentelemetry import trace

from benchmarks.export import PEERS, stock_provider
from benchmarks.harness import (
    Comparison,
    Timings,
)
from benchmarks.tables import Row, overhead_row
from benchmarks.workload import SPANS, async_workload, ours, sync_workload
from otelmw import Middleware
from otelmw.policies import Authorize, Budget, RateLimit
from otelmw.telemetry.otlp import FastExporter


def _policies() -> list[Middleware]:
    return [
        Authorize(roles={"clerk": ["get_*"]}),
        RateLimit("100000000/minute", per="tenant", store="memory://"),
        Budget(usd=1, per="run"),
    ]


def _unsampled() -> AbstractContextManager[object]:
    return trace.use_span(trace.NonRecordingSpan(trace.SpanContext(1, 1, is_remote=True)))


def comparisons(peers: bool) -> Iterator[Comparison]:
    plain = ours(sync_workload)
    cases = {
        "Decorators, sync": plain,
        "Decorators, async": ours(async_workload),
        "Decorators, with three policies": ours(sync_workload, *_policies()),
        "Decorators, not sampled": replace(plain, spans=0, setting=_unsampled),
    }
    audited = {f"{name}, audited": replace(case, records=SPANS) for name, case in cases.items()}
    for exporter, provider in (
        ("`FastExporter`", stock_provider(FastExporter)),
        ("exporter", PEERS),
    ):
        case = replace(ours(sync_workload, tracer_provider=provider), provider=provider)
        cases[f"Decorators, your provider and {exporter}"] = case
    theirs = {}
    if peers:
        from benchmarks import workload_peers

        theirs = workload_peers.cases()

    def rows(timings: Timings) -> Iterator[Row]:
        takes = {name: median(rounds) for name, rounds in timings.items()}
        best = min(theirs, key=takes.__getitem__)
        for name in cases:
            with_audit = takes.get(f"{name}, audited")
            yield overhead_row(name, takes[name], with_audit, (best, takes[best]))

    yield Comparison(cases | audited | theirs, rows, turn_seconds=0.06)

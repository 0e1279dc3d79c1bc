"""One process makes a million calls, each run with a new tenant and new tool names."""

import logging
import multiprocessing
import os
import statistics
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import psutil

import otelmw
from benchmarks.load.checks import Check, scaled
from benchmarks.load.gunicorn import get, own_environment
from benchmarks.load.sink import sink, sink_environment
from otelmw import policies
from otelmw.policies.stores import MAX_KEYS
from tests.support.needs import free_port

CALLS, CALLS_PER_RUN = 1_000_000, 4
# A memory:// budget keeps a key for each tenant, so memory is flat only once that store is full.
WARM_UP_RUNS = MAX_KEYS + 5_000
_TURNS = 10
_MAX_SECONDS = 1800
_AS_PROMETHEUS = {"Accept": "application/openmetrics-text;version=1.0.0", "Accept-Encoding": "gzip"}


@dataclass
class _Figures:
    outcomes: Counter[str] = field(default_factory=Counter)
    megabytes: list[float] = field(default_factory=list)
    scrape_ms: list[float] = field(default_factory=list)


def run(scale: float) -> Iterator[Check]:
    found = _in_a_fresh_process(("live", "live"), scale)
    runs = found.outcomes.total() // (CALLS_PER_RUN - 1)
    passed = found.outcomes == {"ok": runs, "denied": runs, "invalid": runs}
    yield Check(f"the tools of {runs} runs end as they should", passed, dict(found.outcomes))
    yield _growth(found, limit=10)
    times = found.scrape_ms
    figure = f"median {statistics.median(times):.0f} ms, slowest {max(times):.0f} ms"
    yield Check("every scrape takes under 100 ms", max(times) < 100, figure, True)


def run_through_outages(scale: float) -> Iterator[Check]:
    """The export queues fill and empty by turns, which may cost as much again as they hold."""
    yield _growth(_in_a_fresh_process(("live", "hanging"), scale), limit=30)


def _growth(found: _Figures, limit: int) -> Check:
    cold, warm, *later = found.megabytes
    growth = max(later) - warm
    figure = f"at most {growth:.1f} MB, after {warm - cold:.0f} MB in the warm-up"
    return Check(f"memory grows by under {limit} MB", growth < limit, figure, True)


def _in_a_fresh_process(states: tuple[str, str], scale: float) -> _Figures:
    with multiprocessing.get_context("spawn").Pool(1) as fresh:
        return fresh.apply_async(_measure, (states, scale)).get(_MAX_SECONDS)


def _measure(turn: tuple[str, str], scale: float) -> _Figures:
    """The collector goes through the states of `turn` again and again."""
    collector_port, metrics_port = free_port(), free_port()
    environment = own_environment() | sink_environment(collector_port)
    os.environ.clear()
    os.environ.update(environment)
    for noisy in ("opentelemetry", "otelmw"):  # each outage is logged
        logging.getLogger(noisy).setLevel(logging.CRITICAL)
    otelmw.setup("memory", metrics_port)
    figures, process, workload = _Figures(), psutil.Process(), _Workload()

    def step(state: str, runs: int) -> tuple[Counter[str], float]:
        with sink(collector_port, state):
            outcomes = workload.repeat(runs)
            began = time.perf_counter()
            get(metrics_port, "/metrics", **_AS_PROMETHEUS)
            figures.megabytes.append(process.memory_info().rss / 1e6)
            return outcomes, (time.perf_counter() - began) * 1000

    step("live", 1)
    for state in turn * 2:
        step(state, scaled(WARM_UP_RUNS, scale) // 4)
    del figures.megabytes[1:-1]
    states = turn * scaled(_TURNS, scale, least=1)
    for state in states:
        outcomes, milliseconds = step(state, scaled(CALLS // CALLS_PER_RUN, scale) // len(states))
        figures.outcomes += outcomes
        figures.scrape_ms.append(milliseconds)
    otelmw.shutdown(0)
    return figures


class _Workload:
    """A run calls a tool that the model made up, a new tool, and a new tool that it may not use."""

    def __init__(self) -> None:
        self._number = 0
        self._pipeline = otelmw.Pipeline(
            policies.Admit(),
            policies.Authorize(roles={"clerk": ["get_*"]}),
            policies.Validate(),
            policies.RateLimit("10/second", per=("tenant", "tool"), store="memory://"),
            policies.CallLimit(tool_calls=10, identical=3),
            # Calls go on when the store is full, or none would run after the warm-up.
            policies.Budget(
                usd=1, per="tenant", period="month", store="memory://", on_store_error="allow"
            ),
            policies.Redact(on=["results"]),
        )
        self._run = self._pipeline.agent(self._call_tools, name="clerk")

    def repeat(self, runs: int) -> Counter[str]:
        outcomes: Counter[str] = Counter()
        for _ in range(runs):
            self._number += 1
            with otelmw.request_context(tenant=f"t{self._number}", user="u", roles=["clerk"]):
                outcomes.update(self._run(self._number))
        return outcomes

    def _call_tools(self, number: int) -> list[str]:
        def tool(invoice_id: str) -> str:
            return invoice_id

        real = [f"get_{number}", f"delete_{number}"]
        tools = self._pipeline.executor(
            *(self._pipeline.tool(tool, name=name, cost=0.01) for name in real)
        )
        arguments = {"invoice_id": f"invoice {number}"}
        return [tools.execute(name, arguments).outcome for name in [*real, f"invented_{number}"]]

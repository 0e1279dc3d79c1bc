"""Latency, memory and shutdown while the collector is down, hanging or slow."""

import random
import statistics
import time
from collections.abc import Iterator

from benchmarks.load.checks import Check, scaled
from benchmarks.load.service import Service, running
from benchmarks.load.sink import sink, sink_environment
from otelmw.telemetry.export import DEFAULT_TIMEOUT
from tests.support.needs import free_port

ROUNDS, RUNS_PER_ROUND, RUNS_TO_FILL = 8, 150, 600
# Short, so that they fill. The `memory` scenario fills queues of the default size.
_QUEUES = {"OTEL_BSP_MAX_QUEUE_SIZE": "128", "OTEL_BLRP_MAX_QUEUE_SIZE": "128"}


def run(state: str, scale: float) -> Iterator[Check]:
    port = free_port()
    with running(50, "usd = 100", sink_environment(port) | _QUEUES) as service:
        yield _latency(service, port, state, scale)
        with sink(port, state):
            yield _memory(service, scaled(RUNS_TO_FILL, scale))
            seconds = service.server.terminate()
        # Beside the flush, a worker needs a moment to notice the signal and to end.
        claim = f"shutdown keeps the {DEFAULT_TIMEOUT:.0f} s deadline of its flush"
        yield Check(claim, seconds < DEFAULT_TIMEOUT + 2, f"exit in {seconds:.1f} s", True)


def _latency(service: Service, port: int, state: str, scale: float) -> Check:
    """Shuffled rounds on the same workers. A second live series shows what is only noise."""
    count = scaled(RUNS_PER_ROUND, scale)

    def timed(state: str) -> list[float]:
        with sink(port, "live"):  # so that each outage begins with an exporter in good health
            service.drive(count // 3, clients=4, leaving=False)
            time.sleep(scale)
        with sink(port, state):
            runs = service.drive(count, clients=4, leaving=False)
        return [each.seconds if each.end == "done" else float("inf") for each in runs]

    timed("live")
    series: list[tuple[str, list[float]]] = [("live", []), (state, []), ("live", [])]
    order = random.Random(0)
    for _ in range(scaled(ROUNDS, scale, least=1)):
        for each, seconds in order.sample(series, len(series)):
            seconds += timed(each)
    first, faulty, second = (seconds for _, seconds in series)
    live, p95 = _p95(first + second), _p95(faulty)
    figure = (
        f"{p95:.1f} ms against {live:.1f} ms ({p95 / live - 1:+.1%});"
        f" the two live series differ by {abs(_p95(first) / _p95(second) - 1):.1%}"
    )
    return Check("p95 is within 10% of that with a live collector", p95 <= 1.1 * live, figure, True)


def _p95(seconds: list[float]) -> float:
    return statistics.quantiles(seconds, n=20)[-1] * 1000


def _memory(service: Service, count: int) -> Check:
    def megabytes_after(runs: int) -> list[float]:
        service.drive(runs, leaving=False)
        return [worker.memory_info().rss / 1e6 for worker in service.server.workers]

    before, after = megabytes_after(count), megabytes_after(2 * count)
    growth = max(late - early for early, late in zip(before, after, strict=True))
    figure = f"at most {growth:.1f} MB a worker over {2 * count} runs"
    return Check("memory is bounded", growth < 10, figure, True)

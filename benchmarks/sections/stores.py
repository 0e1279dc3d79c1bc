"""What a limit adds to a tool call in each store, and its round trips to a real Redis."""

import time
from collections.abc import Callable, Iterator
from statistics import median

import redis

import otelmw
from benchmarks.harness import (
    Case,
    Comparison,
    Timings,
    added,
    repeated,
)
from benchmarks.tables import Row, figure, row, verdict
from otelmw import Middleware
from otelmw.policies import Budget, RateLimit
from tests.support.redis_server import RedisServer

#: Each policy, and the most round trips that it may take: one to admit, and one to settle.
_LIMITS: dict[str, tuple[Callable[[str], Middleware], int]] = {
    "`RateLimit`": (lambda url: RateLimit("100000000/minute", per="tenant", store=url), 1),
    "`Budget`": (lambda url: Budget(usd=1e6, per="tenant", period="day", store=url), 2),
}


def _case(*limit: Middleware) -> Case:
    tool = otelmw.Pipeline(*limit).tool(name="get_invoice", cost=0.01)(lambda: None)
    return Case(repeated(tool), 1)


def _round_trips(case: Case, url: str) -> int:
    with redis.Redis.from_url(url) as client:
        before = client.info("stats")["total_reads_processed"]
        case.repeat(1)
        time.sleep(0.1)  # for anything sent in the background
        return int(client.info("stats")["total_reads_processed"] - before - 1)  # less this read


def comparisons(peers: bool) -> Iterator[Comparison]:
    with RedisServer() as server:
        stores = {"memory": "memory://", "Redis": server.url}
        cases = {
            f"{name} in {store}": _case(limit(url))
            for name, (limit, _) in _LIMITS.items()
            for store, url in stores.items()
        }

        def rows(timings: Timings) -> Iterator[Row]:
            for name in cases:
                yield row("Parts", name, figure(median(added(timings, name))), "tool call")
            for name, (_, most) in _LIMITS.items():
                trips = _round_trips(cases[f"{name} in Redis"], server.url)
                yield row("Round trips", name, str(trips), verdict(0 < trips <= most))

        yield Comparison({"bare": _case(), **cases}, rows, seconds=5)

# ruff: noqa: F401, F811 - fixtures are imported
import asyncio
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest
import redis

import otelmw
from otelmw.policies.budget import Budget
from otelmw.policies.rate_limit import RateLimit
from otelmw.policies.stores import StoreUnavailable, scripts
from otelmw.policies.stores.memory import period_end
from tests.policies.limit_support import acme, reason_of, redis_url, shared_server, tool_of
from tests.support.calls import as_kind, eventually
from tests.support.needs import free_port
from tests.support.redis_server import RedisServer

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
forking = multiprocessing.get_context("fork")


def budget_on(url, **options):
    return Budget(**{"usd": 1, "per": "all", "period": "month", "store": url, **options})


def rate_on(url, **options):
    return RateLimit("10/minute", **{"per": "all", "store": url, **options})


both = pytest.mark.parametrize("limit_on", [budget_on, rate_on])


def state(budget):
    balance = budget.balance()
    return balance.spent, balance.held


@pytest.fixture
def client(redis_url):
    with redis.Redis.from_url(redis_url, decode_responses=True) as client:
        yield client


@pytest.fixture
def server():
    with RedisServer(persistent=True) as server:
        yield server


@contextmanager
def frozen(server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


@contextmanager
def stopped(server):
    server.stop()
    yield
    server.start()


async def reasons_of(work, calls):
    ends = await asyncio.gather(*(work() for _ in range(calls)), return_exceptions=True)
    return [getattr(end, "reason", "ok") if isinstance(end, Exception) else "ok" for end in ends]


@both
def test_four_processes_share_one_limit(seen, redis_url, limit_on):
    tool_of(seen.pipeline(limit_on(redis_url)), cost=0.1)()  # the parent's connection is in use
    start, results = forking.Barrier(4), forking.Queue()

    def worker():
        @seen.pipeline(limit_on(f"{redis_url}?socket_timeout=10")).tool(cost=0.1)
        async def work():
            await asyncio.sleep(0.05)

        start.wait()
        results.put(asyncio.run(reasons_of(work, 50)))

    workers = [forking.Process(target=worker) for _ in range(4)]
    for process in workers:
        process.start()
    reasons = [reason for _ in workers for reason in results.get(timeout=30)]
    for process in workers:
        process.join()
    assert reasons.count("ok") == 9
    assert reasons.count("over_budget" if limit_on is budget_on else "rate_limited") == 191


def test_a_hold_lasts_while_its_worker_lives_and_no_longer(seen, redis_url):
    budget, running = budget_on(redis_url, hold_seconds=0.6), forking.Event()
    pipeline = seen.pipeline(budget)
    assert state(budget) == (0, 0)

    @pipeline.tool(cost=0.7)
    def stuck():
        running.set()
        time.sleep(60)

    @pipeline.tool(cost=0.1)
    def outlast(worker):
        time.sleep(1.3)
        assert state(budget) == (0, 0.8)
        worker.kill()
        eventually(lambda: state(budget) == (0, 0.1))

    worker = forking.Process(target=stuck, daemon=True)
    worker.start()
    assert running.wait(10)
    outlast(worker)
    worker.join()
    assert reason_of(tool_of(pipeline, cost=0.9)) == "ok"


def test_a_call_whose_hold_was_lost_is_still_charged(seen, redis_url, client):
    budget = budget_on(redis_url)
    seen.pipeline(budget).tool(lambda: client.flushall(), name="work", cost=0.3)()
    assert state(budget) == (0.3, 0)


@both
@pytest.mark.parametrize("outage", [stopped, frozen])
async def test_an_outage_refuses_within_a_second_and_ends_by_itself(seen, server, limit_on, outage):
    ran = []
    work = seen.pipeline(limit_on(server.url)).tool(as_kind("async", ran.append), cost=0.1)
    await work()
    with outage(server):
        for _ in range(2):  # on the old connection, and on a new one
            started, calls = time.monotonic(), asyncio.ensure_future(reasons_of(work, 200))
            await asyncio.sleep(0.05)
            assert outage is stopped or not calls.done(), "the event loop was blocked"
            assert set(await calls) == {"store_unavailable"}
            assert time.monotonic() - started < 1
    assert len(ran) == 1
    await asyncio.sleep(0.6)
    # Calls that were refused have used up nothing, though the server saw some of them late.
    assert (await reasons_of(work, 20)).count("ok") == 9


@both
def test_a_restart_between_calls_costs_no_call(seen, server, limit_on):
    work = tool_of(seen.pipeline(limit_on(server.url)), cost=0.1)
    work()
    with stopped(server):
        pass
    assert [reason_of(work) for _ in range(10)].count("ok") == 9


@pytest.mark.parametrize("outage", [stopped, frozen])
def test_a_failed_settlement_keeps_the_result_and_is_made_once(seen, server, outage):
    budget, during = budget_on(server.url), outage(server)

    @seen.pipeline(budget).tool(cost=0.3)
    def work():
        during.__enter__()
        return "paid"

    try:
        assert work() == "paid"
        with pytest.raises(StoreUnavailable):
            budget.balance()
    finally:
        during.__exit__(None, None, None)
    with redis.Redis.from_url(server.url) as client:
        eventually(lambda: client.keys("*:spent"))  # with no further call to prompt it
    time.sleep(0.3)
    assert state(budget) == (0.3, 0)


@both
def test_a_store_that_refuses_writes_lets_nothing_run(seen, redis_url, client, limit_on):
    work = tool_of(seen.pipeline(limit_on(redis_url)), cost=1)
    client.config_set("maxmemory", 1)
    try:
        assert reason_of(work) == "store_unavailable"
    finally:
        client.config_set("maxmemory", 0)
    assert reason_of(work) == "ok"


def test_calls_allowed_in_an_outage_are_recorded_and_charged_later(seen, server):
    budget = budget_on(server.url, on_store_error="allow")
    work = tool_of(seen.pipeline(rate_on(server.url, on_store_error="allow"), budget), cost=0.3)
    with stopped(server):
        work(), work()
    labels = {"reason": "store_unavailable", "enforced": "false"}
    assert seen.metric("otelmw_policy_refusals_total", **labels) == 4
    eventually(lambda: state(budget) == (0.6, 0))


@both
def test_a_name_look_up_that_hangs_is_given_up(seen, monkeypatch, limit_on):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *args: time.sleep(2) or [])
    work = tool_of(seen.pipeline(limit_on(f"redis://127.0.0.1:{free_port()}")), cost=1)
    started = time.monotonic()
    assert reason_of(work) == "store_unavailable"
    assert time.monotonic() - started < 1.5


def test_one_round_trip_admits_and_one_settles(seen, server):
    limits = rate_on(server.url), budget_on(server.url)
    paid, free = (tool_of(seen.pipeline(*limits), cost=cost) for cost in (0.1, None))
    paid()
    with redis.Redis.from_url(server.url) as client:

        def trips(work):
            before = client.info("stats")["total_reads_processed"]
            reason_of(work)
            time.sleep(0.05)  # for anything sent in the background
            return client.info("stats")["total_reads_processed"] - before - 1

        assert [trips(paid), trips(free)] == [3, 2]
        for _ in range(7):
            free()
        assert trips(paid) == 1


def test_the_stored_format(seen, redis_url, client):
    rate = "otelmw:v1:{rate,tool::enforce::tenant:a%3Ab:10-60}"
    account = "otelmw:v1:{budget,usd,month:shop:enforce:w%2A:tenant,user:a%3Ab,u1}"
    budget = budget_on(redis_url, per="user", name="shop", only=["w*"])

    @seen.pipeline(rate_on(redis_url, per="tenant"), budget).tool(cost=0.25)
    def work():
        assert set(client.keys()) == {rate, f"{account}:held", f"{account}:holds"}
        assert all(0 < client.ttl(key) <= 60 for key in client.scan_iter())
        assert client.get(f"{account}:held") == "250000000"
        [(hold, expires)] = client.zrange(f"{account}:holds", 0, -1, withscores=True)
        assert hold.startswith("250000000:")
        assert expires / 1e6 == pytest.approx(time.time() + 60, abs=5)
        return hold

    with otelmw.request_context(tenant="a:b", user="u1"):
        receipt = f"{account}:receipt:{work()}"
    assert set(client.keys()) == {rate, f"{account}:spent", receipt}
    assert client.get(f"{account}:spent") == "250000000"
    assert client.expiretime(f"{account}:spent") == period_end("month", time.time())
    assert 0 < client.ttl(receipt) <= 900
    [(_, called)] = client.zrange(rate, 0, -1, withscores=True)
    assert called / 1e6 == pytest.approx(time.time(), abs=5)


def test_both_stores_agree_on_when_periods_end(client):
    first = int(datetime(2026, 1, 1, tzinfo=UTC).timestamp())
    moments = [first + day * 86400 - second for day in range(3000) for second in (0, 1)]
    script = f"""{scripts.PERIOD_END}
    local ends = {{}}
    for i = 2, #ARGV do ends[i - 1] = period_end(ARGV[1], tonumber(ARGV[i])) end
    return ends"""
    for period in ("hour", "day", "month"):
        ends = [period_end(period, moment) for moment in moments]
        assert client.eval(script, 0, period, *moments) == ends


def test_raising_a_cap_keeps_the_spend_and_other_budgets_are_apart(seen, redis_url, acme):
    tool_of(seen.pipeline(budget_on(redis_url)), cost=0.4)()
    assert budget_on(redis_url, usd=5).balance().remaining == 4.6
    others = [{"name": "b"}, {"period": "day"}, {"per": "tenant"}, {"only": ["work"]}]
    for options in [*others, {"enforce": False}, {"usd": None, "tokens": 5}]:
        assert state(budget_on(redis_url, **options)) == (0, 0)


def test_valkey_and_socket_urls(seen, tmp_path_factory):
    path, server = tmp_path_factory.mktemp("s") / "r", RedisServer()
    server._command += ["--unixsocket", str(path)]
    with server:
        for url in (
            f"valkey://127.0.0.1:{server.port}/0",
            f"unix://{path}",
            f"redis+unix://{path}",
        ):
            tool_of(seen.pipeline(budget_on(url)), cost=0.25)()
        assert state(budget_on(server.url)) == (0.75, 0)


@pytest.mark.parametrize(
    "url",
    [
        "redis://:{}@127.0.0.1:port",
        "redis://:{}/x@127.0.0.1",
        "redis://:{}@127.0.0.1/first",
        "redis://:{}@127.0.0.1?socket_timeout=soon",
        "redis://:{}@127.0.0.1?colour=red",
        "reddis://:{}@127.0.0.1",
    ],
)
def test_a_bad_url_raises_without_its_password(url):
    with pytest.raises(ValueError, match="store") as raised:
        rate_on(url.format("hunter2"))
    assert raised.value.__context__ is None
    assert "hunter2" not in str(raised.value)


def test_a_wrong_password_refuses_and_is_never_shown(seen, shared_server, caplog):
    budget = budget_on(f"redis://nobody:hunter2@127.0.0.1:{shared_server.port}")
    assert reason_of(tool_of(seen.pipeline(budget))) == "store_unavailable"
    with pytest.raises(StoreUnavailable) as raised:
        budget.balance()
    assert "AuthenticationError" in caplog.text
    assert "hunter2" not in f"{caplog.text} {raised.value} {seen.exported()}"


@both
def test_construction_uses_no_network(monkeypatch, limit_on):
    opened = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *args: opened.append(args))
    limit_on("rediss://127.0.0.1:1")
    assert opened == []


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "redis", None)
    for module in ("link", "remote"):
        monkeypatch.delitem(sys.modules, f"otelmw.policies.stores.{module}", raising=False)
    with pytest.raises(ImportError, match=r"otelmw\[redis\]"):
        rate_on("redis://127.0.0.1:1")

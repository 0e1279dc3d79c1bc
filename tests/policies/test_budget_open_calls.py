"""Calls whose size has no bound take a budget at most one call past its cap."""

# ruff: noqa: F401, F811 - fixtures are imported
import asyncio
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
import redis

import otelmw
from otelmw.policies import Budget
from tests.policies.limit_support import reason_for, reason_of, redis_url, shared_server, store
from tests.support.clients import HELLO, server
from tests.support.model_server import Tokens, say


def daily(store, **options):
    return Budget(**{"per": "all", "period": "day", "store": store, **options})


async def reasons(calls):
    ends = await asyncio.gather(*calls, return_exceptions=True)
    return [each.reason if isinstance(each, Exception) else "ok" for each in ends]


@pytest.mark.parametrize(
    ("request_", "usage"),
    [
        ({}, Tokens(0, 30_000)),
        ({"max_output_tokens": 20, "previous_response_id": "r1"}, Tokens(240_000, 0)),
        ({"max_output_tokens": 20, "tools": [{"type": "web_search"}]}, Tokens(240_000, 0)),
        (
            {"max_output_tokens": 20, "input": [{"content": [{"file_id": "f1"}]}]},
            Tokens(240_000, 0),
        ),
    ],
    ids=["no maximum", "history", "hosted tool", "file"],
)
async def test_twenty_at_once_end_one_call_past_the_cap(seen, server, store, request_, usage):
    server.script = lambda body: say("Paid.", usage=usage, delay=0.05)
    budget = daily(store, usd=0.5)
    async with openai.AsyncOpenAI(base_url=server.url, api_key="test") as client:
        create = seen.pipeline(budget).wrap(client).responses.create
        ends = await reasons(
            create(**{"model": "gpt-5", "input": "Go."} | request_) for _ in range(20)
        )
    assert sorted(ends) == ["ok"] * 2 + ["over_budget"] * 18
    assert (budget.balance().spent, budget.balance().held) == (0.6, 0)
    assert all(each.get("max_output_tokens") in (None, 20) for each in server.requests)


def gated(seen, budget, gate, running):
    @seen.pipeline(budget).model(provider="openai", model="gpt-5")
    async def ask(messages="Go.", max_tokens=None):
        running.append(1)
        await gate.wait()
        otelmw.current().usage = otelmw.Usage(0, 100)

    return ask


async def until(condition):
    async with asyncio.timeout(10):
        while not condition():
            await asyncio.sleep(0.005)


async def test_calls_that_are_far_from_the_cap_run_side_by_side(seen, store):
    gate, running, budget = asyncio.Event(), [], daily(store, usd=50)
    ask = gated(seen, budget, gate, running)
    calls = [asyncio.create_task(ask()) for _ in range(20)]
    await until(lambda: len(running) == 20)
    gate.set()
    assert await reasons(calls) == ["ok"] * 20
    assert (budget.balance().spent, budget.balance().held) == (0.02, 0)


async def test_cheap_calls_near_the_cap_take_turns_and_all_run(seen, store):
    gate, running, budget = asyncio.Event(), [], daily(store, usd=0.5)
    ask = gated(seen, budget, gate, running)
    calls = [asyncio.create_task(ask()) for _ in range(4)]
    bounded = asyncio.ensure_future(ask(max_tokens=100))
    await until(lambda: len(running) == 2)
    await asyncio.sleep(0.1)
    assert len(running) == 2
    gate.set()
    assert (await reasons(calls), await bounded) == (["ok"] * 4, None)


async def test_the_wait_is_bounded_and_a_cancelled_call_leaves_nothing(seen, store):
    gate, running, budget = asyncio.Event(), [], daily(store, usd=0.5, wait=0.1)
    ask = gated(seen, budget, gate, running)
    holder = asyncio.ensure_future(ask())
    await until(lambda: running)
    with pytest.raises(otelmw.Denied, match="calls in flight") as refusal:
        await ask()
    assert refusal.value.retry_after == 1
    holder.cancel()
    await asyncio.wait([holder])
    gate.set()
    await ask()
    assert budget.balance().held == 0


async def test_two_workers_share_the_one_call_that_may_overdraw(seen, redis_url):
    gate, running = asyncio.Event(), []
    workers = [gated(seen, daily(redis_url, usd=0.5, wait=0), gate, running) for _ in range(2)]
    holder = asyncio.ensure_future(workers[0]())
    await until(lambda: running)
    assert await reasons([workers[1]()]) == ["over_budget"]
    gate.set()
    await holder
    with redis.Redis.from_url(redis_url) as client:
        assert {key.split(b"}:")[1][:5] for key in client.scan_iter()} == {b"spent", b"recei"}


def test_history_that_only_the_client_shows_is_held_for(seen, server):
    server.script = lambda body: say("Paid.", usage=Tokens(240_000, 0), delay=0.05)
    budget = daily("memory://", usd=0.5)
    client = openai.OpenAI(base_url=server.url, api_key="test")

    @seen.pipeline(budget).model(provider="openai", model="gpt-5")
    def ask(messages="Go.", max_tokens=20):
        client.responses.create(model="gpt-5", max_output_tokens=20, previous_response_id="r1")

    with client, ThreadPoolExecutor(8) as pool:
        ends = list(pool.map(reason_of, [ask] * 8))
    assert (ends.count("ok"), budget.balance().spent) == (2, 0.6)


def test_a_caller_who_spends_nothing_takes_no_room(seen):
    pipeline = otelmw.Pipeline(daily("memory://?max_keys=5", usd=1, per="user"))
    free = pipeline.tool(lambda: None, name="free")
    paid = pipeline.tool(lambda: None, name="paid", cost=0.1)
    refused = pipeline.tool(lambda: None, name="dear", cost=2)
    assert {reason_for(free, user=f"u{n}") for n in range(50)} == {"ok"}
    assert {reason_for(refused, user=f"u{n}") for n in range(50)} == {"over_budget"}
    ends = [reason_for(paid, user=f"u{n}") for n in range(6)]
    assert (ends, reason_for(free, user="new")) == (["ok"] * 5 + ["store_unavailable"], "ok")

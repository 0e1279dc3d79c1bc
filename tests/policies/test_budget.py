# ruff: noqa: F401, F811 - fixtures are imported
import asyncio
import math
import random
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import openai
import pytest

import otelmw
from otelmw.adapters.base.coverage import Seam, unbound
from otelmw.policies.budget import Budget
from otelmw.testing import record
from tests.policies.limit_support import (
    PRICES,
    acme,
    reason_for,
    reason_of,
    redis_url,
    shared_server,
    store,
    tool_of,
)
from tests.support.calls import KINDS, as_kind, chat_reply, invoke
from tests.support.model_server import ModelServer, Reply, say


def daily(store, **options):
    cap = {} if "tokens" in options else {"usd": 1}
    return Budget(**{**cap, "per": "all", "period": "day", "store": store, **options})


def state(budget, **names):
    balance = budget.balance(**names)
    return balance.spent, balance.held


def model_of(seen, *middleware, reply=lambda: chat_reply(model="m"), name="m"):
    pipeline = seen.pipeline(*middleware, prices=PRICES)
    return pipeline.model(lambda messages="hi", max_tokens=None: reply(), model=name)


async def test_calls_in_flight_hold_their_cost(seen, store):
    budget, gate = daily(store), asyncio.Event()

    @seen.pipeline(budget).tool(cost=0.30)
    async def work():
        await gate.wait()

    tasks = [asyncio.create_task(work()) for _ in range(20)]
    while sum(task.done() for task in tasks) < 17:
        await asyncio.sleep(0.005)
    balance = await budget.abalance()
    assert (balance.limit, balance.spent, balance.held, balance.remaining) == (1, 0, 0.9, 0.1)
    gate.set()
    ends = await asyncio.gather(*tasks, return_exceptions=True)
    assert [end and end.reason for end in ends] == [None] * 3 + ["over_budget"] * 17
    assert state(budget) == (0.9, 0)


@pytest.mark.parametrize("kind", KINDS)
def test_money_is_exact(seen, store, kind):
    budget = daily(store, usd=0.3)
    work = seen.pipeline(budget).tool(as_kind(kind, str), cost=0.1)
    assert [reason_of(invoke, kind, work) for _ in range(4)] == ["ok"] * 3 + ["over_budget"]
    assert state(budget) == (0.3, 0)


@pytest.mark.parametrize("delay", [0, 0.02])
async def test_cancelling_before_dispatch_leaks_nothing(seen, store, delay):
    @otelmw.tool_middleware
    async def stall(ctx, call_next):
        await ctx.sleep(60)

    budget = daily(store, hold_seconds=0.1)
    work = seen.pipeline(budget, stall).tool(as_kind("async", str), cost=0.3)
    for _ in range(10):
        task = asyncio.create_task(work())
        await asyncio.sleep(delay)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
    await asyncio.sleep(0.1)  # a renewal must not bring a hold back
    assert state(budget) == (0, 0)


@pytest.mark.parametrize(("cap", "used"), [({"usd": 1}, 0.0006), ({"tokens": 5000}, 120)])
def test_a_model_call_reserves_its_most_and_pays_its_usage(seen, store, cap, used):
    budget, held = daily(store, **cap), []

    def reply():
        held.append(budget.balance().held)
        return chat_reply(model="m")

    ask = model_of(seen, budget, reply=reply)
    ask(max_tokens=1000), ask()
    per_output_token = 15e-6 if "usd" in cap else 1
    assert held == pytest.approx([1000 * per_output_token, 4096 * per_output_token], rel=0.01)
    assert state(budget) == (2 * used, 0)
    with pytest.raises(otelmw.Denied, match="more than the whole budget") as refusal:
        ask(max_tokens=100_000)
    assert refusal.value.retry_after is None


@pytest.mark.parametrize("cap", [{"usd": 1}, {"tokens": 5000}])
def test_a_stream_closed_early_is_charged_its_reservation(seen, store, cap):
    budget = daily(store, **cap)

    @seen.pipeline(budget, prices=PRICES).model(model="m")
    def ask(messages, max_tokens):
        yield from range(10)

    stream = ask("hi", 1000)
    next(stream), next(stream), next(stream)
    reserved = budget.balance().held
    stream.close()
    assert reserved > 0
    assert state(budget) == (reserved, 0)
    assert seen.metric("otelmw_unpriced_calls_total", cause="no_usage") == 1


def test_each_attempt_reserves_and_one_turned_away_is_free(seen, store):
    @otelmw.model_middleware
    async def retry(ctx, call_next):
        try:
            await call_next()
        except openai.RateLimitError:
            held.append(budget.balance().held)
            await call_next()

    retry.repeats = True
    budget, held = daily(store), []
    with ModelServer([Reply(status=429, body={}), say("Paid.")]) as server:
        client = openai.OpenAI(base_url=server.url, api_key="test", max_retries=0)
        create = client.chat.completions.create
        model_of(seen, budget, retry, reply=lambda: create(model="m", messages=[]))()
    assert held == [0]
    assert state(budget) == (0.0006, 0)


def test_an_unknown_price_is_not_zero(seen, store):
    assert reason_of(model_of(seen, daily(store), name="new-model-x")) == "unknown_model"
    free = model_of(seen, daily(store, usd=0), name="free", reply=lambda: chat_reply(model="free"))
    assert reason_of(free) == "ok"
    tokens = daily(store, tokens=5000)
    model_of(seen, tokens, name="new-model-x", reply=lambda: chat_reply(model="new-model-x"))()
    assert state(tokens) == (120, 0)


@pytest.mark.parametrize("amount", [math.nan, -5, math.inf, 1e300])
def test_absurd_amounts_cannot_corrupt_a_budget(store, amount):
    @otelmw.tool_middleware
    async def overwrite(ctx, call_next):
        await call_next()
        ctx.cost = amount

    budget = daily(store)
    with record(allow_faults=True) as seen:
        pipeline = seen.pipeline(budget)
        with pytest.raises(otelmw.Abort):
            tool_of(pipeline, "quoted", cost=lambda ctx: amount)()
        pipeline.tool(lambda: setattr(otelmw.current(), "cost", amount), name="set", cost=0.1)()
        tool_of(seen.pipeline(budget, overwrite), cost=0.1)()
    assert state(budget) == (0.2, 0)


async def test_huge_charges_do_not_overflow(seen, store):
    budget = daily(store)

    @seen.pipeline(budget).tool
    async def work():
        await asyncio.sleep(0.05)
        otelmw.current().cost = 9e18

    await asyncio.gather(*(work() for _ in range(10)))
    assert budget.balance().spent > 1e9
    with pytest.raises(otelmw.Denied, match="used up"):
        await work()


def test_a_paused_tool_is_charged_when_it_resumes(seen, store):
    budget = daily(store)

    @seen.pipeline(budget).tool(cost=1)
    def refund(approved):
        if not approved:
            raise otelmw.Pause

    with pytest.raises(otelmw.Pause):
        refund(False)
    refund(True)
    assert state(budget) == (1, 0)


def test_a_refusal_says_when_the_period_ends(seen, store):
    budget = daily(store, period="hour")
    work = tool_of(seen.pipeline(budget), cost=0.6)
    work()
    with pytest.raises(otelmw.Denied) as refusal:
        work()
    assert 0 < refusal.value.retry_after <= 3600
    assert refusal.value.retry_after == pytest.approx(budget.balance().resets_in, abs=5)


def test_a_run_pays_for_its_sub_agents(seen):
    budget = Budget(usd=1, per="run")
    pipeline = seen.pipeline(budget)
    work = tool_of(pipeline, cost=0.4)
    helper = pipeline.agent(lambda: reason_of(work), name="helper")
    boss = pipeline.agent(lambda: ([helper(), helper(), reason_of(work)], state(budget)), name="b")
    assert boss() == boss() == (["ok", "ok", "over_budget"], (0.8, 0))
    assert reason_of(work) == "no_run"
    assert budget.balance(pipeline.agent(lambda: otelmw.current(), name="idle")()).remaining == 1


def test_an_agent_pays_for_its_sub_agents(seen, store):
    budget = daily(store, per="agent")
    pipeline = seen.pipeline(budget)
    work = tool_of(pipeline, cost=0.4)
    helper = pipeline.agent(lambda: reason_of(work), name="helper")
    boss = pipeline.agent(lambda: [reason_of(work), helper(), helper()], name="boss")
    assert boss() == ["ok", "ok", "over_budget"]
    assert (state(budget, agent="boss"), state(budget, agent="helper")) == ((0.8, 0), (0.4, 0))


def test_a_request_has_one_budget_for_all_its_runs(seen):
    budget = Budget(usd=1, per="request")
    pipeline = seen.pipeline(budget)
    run = pipeline.agent(tool_of(pipeline, cost=0.6))
    for _ in range(2):
        with otelmw.request_context(tenant="acme"):
            assert [reason_of(run), reason_of(run)] == ["ok", "over_budget"]
            assert state(budget) == (0.6, 0)
    assert reason_of(run) == "no_request"


def test_tenants_have_their_own_accounts_and_caps(seen, store):
    budget = daily(store, per="tenant", overrides={"big": Decimal("2.5"), "barred": 0})
    work = tool_of(seen.pipeline(budget), cost=1)
    for tenant, allowed in (("big", 2), ("small", 1), ("barred", 0)):
        assert [reason_for(work, tenant=tenant) for _ in range(3)].count("ok") == allowed
    assert budget.balance(tenant="big").remaining == 0.5
    assert reason_of(work) == "no_identity"
    with pytest.raises(LookupError, match="per tenant"):
        budget.balance()
    with pytest.raises(TypeError, match="takes tenant"):
        budget.balance(user="big")


def test_watching_refuses_nothing_and_counts_everything(seen, store):
    budget = daily(store, enforce=False)
    work = tool_of(seen.pipeline(budget), cost=0.6)
    work(), work(), work()
    model_of(seen, budget, name="new-model-x", reply=lambda: None)()
    assert state(budget) == (1.8, 0)
    assert seen.metric("otelmw_policy_refusals_total", layer="tool", enforced="false") == 2
    assert seen.metric("otelmw_policy_refusals_total", reason="unknown_model") == 1


def test_watching_survives_a_cost_function_that_crashes():
    with record(allow_faults=True) as seen:
        work = tool_of(seen.pipeline(daily("memory://", enforce=False)), cost=lambda ctx: 1 / 0)
        assert work(7) == 7
        assert seen.metric("otelmw_policy_refusals_total", reason="aborted", enforced="false") == 1


def test_a_client_wrapped_twice_inside_an_agent_is_charged_once(seen, store):
    budget = daily(store)
    pipeline = seen.pipeline(budget, prices=PRICES)
    with ModelServer([say("Paid."), say("Paid in full.")]) as server:
        client = pipeline.wrap(pipeline.wrap(openai.OpenAI(base_url=server.url, api_key="test")))

        @pipeline.agent
        def run():
            client.chat.completions.create(model="m", messages=[])
            list(client.chat.completions.create(model="m", messages=[], stream=True))

        run()
    assert state(budget) == (0.0012, 0)


def test_copies_in_nested_pipelines_charge_once_and_the_lower_cap_binds(seen, store):
    wide, narrow = daily(store, usd=5), daily(store)
    work = seen.pipeline(wide).tool(tool_of(seen.pipeline(narrow), cost=0.4), cost=0.4)
    assert [reason_of(work) for _ in range(3)] == ["ok", "ok", "over_budget"]
    assert state(wide) == state(narrow) == (0.8, 0)


def test_which_gaps_concern_a_budget():
    watched = Seam("tool", "search", frozenset({"observe"}))
    hosted = Seam("tool", "web_search", frozenset(), hosted=True)
    assert unbound(watched, [Budget(usd=1, per="run")]) == ("Budget",)
    assert unbound(watched, [Budget(tokens=1, per="run")]) == ()
    assert unbound(hosted, [Budget(usd=1, per="run")]) == ()


@pytest.mark.parametrize("seed", range(3))
def test_spent_and_held_never_pass_the_cap(seen, store, seed):
    budget, paid, totals = daily(store, usd=400), [], []

    @seen.pipeline(budget).tool(cost=lambda ctx: ctx.arguments["cost"])
    async def work(cost, error, delay):
        if error is not otelmw.Pause:
            paid.append(cost)
        totals.append(sum(state(budget)))
        if error:
            raise error
        await asyncio.sleep(delay)

    async def calls(draw):
        tasks = []
        for _ in range(50):
            error = draw.choice([None, None, None, OSError, otelmw.Pause])
            tasks.append(asyncio.create_task(work(draw.randint(0, 12), error, draw.random() / 50)))
            await asyncio.sleep(draw.choice([0, 0.001]))
            if draw.random() < 0.3:
                draw.choice(tasks[-3:]).cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: asyncio.run(calls(random.Random(f"{seed} {n}"))), range(4)))
    assert 380 < max(totals) <= 400
    assert state(budget) == (sum(paid), 0)


@pytest.mark.parametrize(
    "options",
    [
        *({"usd": usd} for usd in (None, -1, math.nan, math.inf, "1", True)),
        *({"usd": None, "tokens": tokens} for tokens in (-1, 1.5, math.nan)),
        *({"period": period} for period in (None, "week", "Day")),
        {"tokens": 5},
        {"usd": None, "tokens": 5, "per": "tool"},
        {"store": None},
        {"per": "run"},
        {"per": "run", "period": None, "store": "memroy://"},
        {"per": ("run", "tenant")},
        {"overrides": {"acme": -1}},
        {"hold_seconds": 0},
        {"output_allowance": -1},
    ],
    ids=repr,
)
def test_bad_configuration_raises(options):
    with pytest.raises((ValueError, TypeError)):
        Budget(**{"usd": 1, "per": "tenant", "period": "day", "store": "memory://", **options})

import tracemalloc
from datetime import UTC, datetime

import pytest

from otelmw.policies.budget import Budget
from otelmw.policies.rate_limit import RateLimit
from otelmw.policies.stores import memory
from tests.policies.limit_support import reason_for, reason_of, tool_of


@pytest.fixture
def clock(monkeypatch):
    now = [datetime(2028, 2, 29, 23, 59, tzinfo=UTC).timestamp()]
    for name in ("time", "monotonic"):
        monkeypatch.setattr(memory, name, lambda: now[0])
    return now


LIMITS = {
    "rate_limited": lambda store: RateLimit("1/minute", per="tenant", store=store),
    "over_budget": lambda store: Budget(usd=1, per="tenant", period="month", store=store),
}


@pytest.mark.parametrize("reason", LIMITS)
def test_a_full_store_refuses_new_keys_until_old_ones_expire(seen, clock, reason):
    work = tool_of(seen.pipeline(LIMITS[reason]("memory://?max_keys=2")), cost=1)
    reasons = [reason_for(work, tenant=tenant) for tenant in "abca"]
    assert reasons == ["ok", "ok", "store_unavailable", reason]
    clock[0] += 60
    assert [reason_for(work, tenant=tenant) for tenant in "cac"] == ["ok", "ok", reason]


def test_a_call_is_charged_to_the_period_in_which_it_ends(seen, clock):
    budget = Budget(usd=1, per="all", period="day", store="memory://")
    pipeline = seen.pipeline(budget)

    @pipeline.tool(cost=0.6)
    def over_midnight():
        clock[0] += 120
        return reason_of(tool_of(pipeline, cost=0.6))

    assert over_midnight() == "over_budget"
    assert (budget.balance().spent, budget.balance().resets_in) == (0.6, 86400 - 60)


@pytest.mark.parametrize("tenants", [1, 30_000])
def test_memory_stays_flat_as_time_passes(clock, tenants):
    windows, ledger = memory.MemoryWindows(60, 50_000), memory.MemoryLedger("hour", 50_000)
    tracemalloc.start()
    try:
        for n in range(30_000):
            clock[0] += 10
            key = (str(n % tenants),)
            assert windows.take(None, key, ((10**9, 60),))[0] == 0
            ledger.settle(ledger.reserve(None, key, 5, 10**9, False)[1], 3)
        assert tracemalloc.get_traced_memory()[0] < 150_000
    finally:
        tracemalloc.stop()

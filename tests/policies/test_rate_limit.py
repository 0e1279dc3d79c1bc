# ruff: noqa: F401, F811 - fixtures are imported
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import otelmw
from otelmw.policies.rate_limit import RateLimit
from tests.policies.limit_support import (
    acme,
    reason_for,
    reason_of,
    redis_url,
    shared_server,
    store,
    tool_of,
)
from tests.support.calls import KINDS, as_kind, invoke


@pytest.mark.parametrize("kind", KINDS)
def test_a_cap_of_two_runs_the_body_twice(seen, store, acme, kind):
    ran = []
    pipeline = seen.pipeline(RateLimit("2/minute", per="tenant", store=store))
    work = pipeline.tool(as_kind(kind, ran.append))
    assert [reason_of(invoke, kind, work) for _ in range(3)] == ["ok", "ok", "rate_limited"]
    assert len(ran) == 2
    assert seen.metric("otelmw_policy_refusals_total", policy="RateLimit", tenant="acme") == 1


def test_a_refusal_says_when_to_retry_and_is_right(seen, store):
    work = tool_of(seen.pipeline(RateLimit("1/second", per="all", store=store)))
    work()
    with pytest.raises(otelmw.Denied, match="Try again in 1 s") as refusal:
        work()
    assert 0 < refusal.value.retry_after <= 1
    time.sleep(refusal.value.retry_after + 0.01)
    assert reason_of(work) == "ok"


def test_no_second_of_time_holds_more_than_the_rate(seen, store):
    work = tool_of(seen.pipeline(RateLimit("5/second", per="all", store=store)))
    admitted, end = [], time.monotonic() + 1.5
    while (before := time.monotonic()) < end:
        if reason_of(work) == "ok":
            admitted.append((before, time.monotonic()))
        time.sleep(0.01)
    assert len(admitted) > 5
    assert all(
        later[1] - first[0] >= 1 for first, later in zip(admitted, admitted[5:], strict=False)
    )


def test_every_window_of_a_rate_binds(seen, store):
    work = tool_of(seen.pipeline(RateLimit("100/second; 2 per 3 hours", per="all", store=store)))
    work(), work()
    with pytest.raises(otelmw.Denied) as refusal:
        work()
    assert refusal.value.retry_after == pytest.approx(3 * 3600, abs=10)


def test_threads_cannot_pass_the_rate(seen, store):
    work = tool_of(seen.pipeline(RateLimit("10/minute", per="all", store=store)))
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(lambda _: reason_of(work), range(100))).count("ok") == 10


def test_refused_parallel_calls_keep_their_ids(seen, store):
    pipeline = seen.pipeline(RateLimit("1/minute", per="all", store=store))
    calls = [{"id": f"c{n}", "function": {"name": "work", "arguments": "{}"}} for n in range(3)]
    results = pipeline.executor(tool_of(pipeline)).execute_all(calls)
    assert [result.call_id for result in results] == ["c0", "c1", "c2"]
    assert sorted(result.outcome for result in results) == ["denied", "denied", "ok"]


def test_identities_never_share_a_count(seen, store):
    work = tool_of(seen.pipeline(RateLimit("1/minute", per="user", store=store)))
    people = [
        *[("a:b", "c"), ("a", "b:c"), ("a,b", "c"), ("a", "b,c"), ("a%2Cb", "c"), ("A", "b,c")],
        *[(None, "c"), ("None", "c"), ("}", "c"), ("\ud800", "c"), ("\ud801", "c"), ("é\r\n", "c")],
    ]
    for expected in ("ok", "rate_limited"):
        assert {reason_for(work, tenant=tenant, user=user) for tenant, user in people} == {expected}


@pytest.mark.parametrize(
    ("per", "reason"), [("tenant", "no_identity"), ("user", "no_identity"), ("agent", "no_run")]
)
def test_a_call_without_its_key_is_denied(seen, per, reason):
    work = tool_of(seen.pipeline(RateLimit("9/minute", per=per, store="memory://")))
    assert reason_of(work) == reason


def test_a_tuple_counts_each_combination(seen, store):
    pipeline = seen.pipeline(RateLimit("1/minute", per=("tool", "tenant"), store=store))
    tools = tool_of(pipeline, "one"), tool_of(pipeline, "two")
    for expected in ("ok", "rate_limited"):
        assert {reason_for(tool, tenant=name) for tool in tools for name in "ab"} == {expected}


@pytest.mark.parametrize(
    ("options", "limited"),
    [
        ({"per": "all"}, "tool"),
        ({"per": "model"}, "model"),
        ({"per": "all", "layer": "model"}, "model"),
        ({"per": "agent", "layer": "agent"}, "agent"),
    ],
)
def test_only_one_layer_is_counted(seen, store, options, limited):
    pipeline = seen.pipeline(RateLimit("1/minute", store=store, **options))
    for layer in ("agent", "model", "tool"):
        call = getattr(pipeline, layer)(as_kind("sync", str))
        call()
        assert reason_of(call) == ("rate_limited" if layer == limited else "ok")


def test_a_tenant_can_have_its_own_rate(seen, store):
    limit = RateLimit("1/minute", per="user", store=store, overrides={"big": "3/hour"})
    work = tool_of(seen.pipeline(limit))
    for tenant, allowed in (("big", 3), ("small", 1)):
        assert [reason_for(work, tenant=tenant, user="u") for _ in range(5)].count("ok") == allowed


def test_watching_refuses_nothing(seen, store):
    work = tool_of(seen.pipeline(RateLimit("1/minute", per="tenant", store=store, enforce=False)))
    assert {reason_for(work, tenant=tenant) for tenant in ("a", "a", "a", None)} == {"ok"}
    for reason, count in (("rate_limited", 2), ("no_identity", 1)):
        assert seen.metric("otelmw_policy_refusals_total", reason=reason, enforced="false") == count


def test_a_paused_and_resumed_tool_counts_once(seen, store):
    @seen.pipeline(RateLimit("1/minute", per="all", store=store)).tool
    def refund(approved):
        if not approved:
            raise otelmw.Pause

    with pytest.raises(otelmw.Pause):
        refund(False)
    assert [reason_of(refund, True), reason_of(refund, True)] == ["ok", "rate_limited"]


def test_a_run_that_pauses_still_counts(seen):
    @seen.pipeline(RateLimit("1/minute", per="all", store="memory://", layer="agent")).agent
    def run():
        raise otelmw.Pause

    with pytest.raises(otelmw.Pause):
        run()
    assert reason_of(run) == "rate_limited"


def test_copies_in_nested_pipelines_count_once(seen, store):
    outer, inner = (seen.pipeline(RateLimit("2/minute", per="all", store=store)) for _ in "ab")
    work = outer.agent(tool_of(inner))
    assert [reason_of(work) for _ in range(3)] == ["ok", "ok", "rate_limited"]


@pytest.mark.parametrize(
    "options",
    [
        *({"rate": rate} for rate in ("", "ten/minute", "10/fortnight", "0/minute", "-1/hour", 10)),
        *({"rate": rate} for rate in ("1/0 minutes", "1/99 years", "1.5/second", None)),
        *({"per": per} for per in ("run", "tenants", (), ("all", "user"), None, ("tool", "model"))),
        *({"store": url} for url in (None, "", "memory", "memory://x", "http://h", "redis://")),
        {"layer": "tools"},
        {"per": "model", "layer": "tool"},
        {"overrides": {"acme": "fast"}},
        {"overrides": {"acme": "1/hour"}, "per": "all"},
        {"on_store_error": "ignore"},
        {"name": ""},
    ],
    ids=repr,
)
def test_bad_configuration_raises(options):
    with pytest.raises((ValueError, TypeError)):
        RateLimit(**{"rate": "1/minute", "per": "tenant", "store": "memory://", **options})


def test_a_sub_agents_calls_count_for_the_agents_above_it(seen, store):
    pipeline = seen.pipeline(RateLimit("2/minute", per="agent", store=store))
    work = tool_of(pipeline)
    helper = pipeline.agent(lambda: reason_of(work), name="helper")
    boss = pipeline.agent(lambda: [reason_of(work), helper(), helper()], name="boss")
    assert boss() == ["ok", "ok", "rate_limited"]
    assert [helper(), helper()] == ["ok", "rate_limited"]  # the refused call did not count

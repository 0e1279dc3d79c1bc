from concurrent.futures import ThreadPoolExecutor

import pytest

import otelmw
from otelmw.policies.call_limit import CallLimit
from tests.policies.limit_support import reason_of, tool_of
from tests.support.calls import KINDS, as_kind, invoke


def in_run(pipeline, body, name="boss"):
    return pipeline.agent(body, name=name)()


def thrice(call):
    return lambda: [reason_of(call) for _ in range(3)]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("layer", ["tool", "model"])
def test_each_run_has_its_own_cap(seen, layer, kind):
    ran = []
    pipeline = seen.pipeline(CallLimit(**{f"{layer}_calls": 2}))
    call = getattr(pipeline, layer)(as_kind(kind, ran.append))
    for _ in range(2):
        reasons = in_run(pipeline, thrice(lambda: invoke(kind, call)))
        assert reasons == ["ok", "ok", "too_many_calls"]
    assert len(ran) == 4


def test_a_call_outside_any_run_is_denied(seen):
    pipeline = seen.pipeline(CallLimit(tool_calls=5))
    assert reason_of(tool_of(pipeline)) == "no_run"
    assert reason_of(pipeline.model(lambda: None)) == "ok"


def test_parallel_threads_cannot_pass_the_cap(seen):
    pipeline = seen.pipeline(CallLimit(tool_calls=7))
    work = tool_of(pipeline)

    def body():
        with ThreadPoolExecutor(16) as pool:
            return list(pool.map(otelmw.bind(lambda _: reason_of(work)), range(200)))

    assert in_run(pipeline, body).count("ok") == 7


@pytest.mark.parametrize("own_pipeline", [False, True])
def test_sub_agents_count_against_their_ancestors(seen, own_pipeline):
    outer = seen.pipeline(CallLimit(tool_calls=4))
    inner = seen.pipeline() if own_pipeline else outer
    helper = inner.agent(thrice(tool_of(inner)), name="helper")
    assert in_run(outer, lambda: helper() + helper()) == ["ok"] * 4 + ["too_many_calls"] * 2


def test_a_sub_agents_own_cap_is_for_each_of_its_runs(seen):
    inner = seen.pipeline(CallLimit(tool_calls=2))
    helper = inner.agent(thrice(tool_of(inner)), name="helper")
    assert in_run(seen.pipeline(), lambda: helper() + helper()).count("ok") == 4


def test_a_loop_is_found_whatever_lies_between_its_calls(seen):
    pipeline = seen.pipeline(CallLimit(identical=2))
    work, other = tool_of(pipeline), tool_of(pipeline, "other")
    calls = [
        *[(work, {"a": 1, "b": 2}), (work, 1), (work, {"b": 2, "a": 1}), (work, True)],
        *[(other, {"a": 1, "b": 2}), (work, {1: object(), "x": b""}), (work, {"a": 1, "b": 2})],
    ]
    reasons = in_run(pipeline, lambda: [reason_of(*call) for call in calls])
    assert reasons == ["ok"] * 6 + ["repeated_call"]


def test_a_refused_call_uses_up_nothing(seen):
    pipeline = seen.pipeline(CallLimit(tool_calls=2, identical=1))
    work = tool_of(pipeline)
    reasons = in_run(pipeline, lambda: [reason_of(work, x) for x in (1, 1, 2, 3)])
    assert reasons == ["ok", "repeated_call", "ok", "too_many_calls"]


def test_pauses_and_retries_count_once(seen):
    @otelmw.tool_middleware
    async def retry(ctx, call_next):
        try:
            await call_next()
        except OSError:
            await call_next()

    retry.repeats = True
    pipeline = seen.pipeline(retry, CallLimit(tool_calls=1, identical=1))
    errors = [OSError(), otelmw.Pause()]

    @pipeline.tool
    def refund():
        if errors:
            raise errors.pop()

    def body():
        with pytest.raises(otelmw.Pause):
            refund()
        return [reason_of(refund), reason_of(refund)]

    assert in_run(pipeline, body) == ["ok", "too_many_calls"]


def test_a_tenant_can_have_its_own_caps(seen):
    pipeline = seen.pipeline(CallLimit(tool_calls=1, overrides={"big": {"tool_calls": 2}}))
    for tenant, allowed in (("big", 2), ("small", 1)):
        with otelmw.request_context(tenant=tenant):
            assert in_run(pipeline, thrice(tool_of(pipeline))).count("ok") == allowed


def test_watching_refuses_nothing(seen):
    pipeline = seen.pipeline(CallLimit(tool_calls=1, enforce=False))
    assert in_run(pipeline, thrice(tool_of(pipeline))) == ["ok"] * 3
    assert seen.metric("otelmw_policy_refusals_total", enforced="false") == 2


@pytest.mark.parametrize(
    "options",
    [
        {},
        *({"tool_calls": cap} for cap in (-1, 1.5, True, "3")),
        {"identical": 0},
        *({"tool_calls": 1, "overrides": {"a": own}} for own in (3, {}, {"tools": 3})),
    ],
    ids=repr,
)
def test_bad_configuration_raises(options):
    with pytest.raises((ValueError, TypeError)):
        CallLimit(**options)

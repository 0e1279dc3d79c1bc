"""Two wrappers around one operation record and charge once."""

import contextlib
import gc

import pytest

import otelmw
from otelmw.core.sync_stream import Stream
from otelmw.policies import Budget, Redact, Retry
from tests.support.calls import KINDS, as_kind, chat_reply, eventually, invoke


class Count(otelmw.Middleware):
    def __init__(self):
        self.calls = []

    async def process(self, ctx, call_next):
        self.calls.append(ctx.layer)
        await call_next()


@otelmw.tool_middleware
async def deny(ctx, call_next):
    raise otelmw.Denied("unauthorized")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("layer", ["agent", "model", "tool"])
def test_each_distinct_middleware_runs_once(seen, kind, layer):
    shared, outer, inner = Count(), Count(), Count()
    first, second = seen.pipeline(shared, outer), seen.pipeline(inner, shared)
    function = getattr(first, layer)(getattr(second, layer)(as_kind(kind, lambda x: x)))
    assert invoke(kind, function, 7) == 7
    assert shared.calls == outer.calls == inner.calls == [layer]
    assert [(call["outcome"], call["executed"]) for call in seen.audit] == [("ok", True)]


def test_the_inner_wrappers_cost_failure_and_refusal_are_the_records(seen):
    outer = seen.pipeline()
    priced = seen.pipeline().tool(name="a", cost=0.25, failed=lambda value: value == "no")
    assert outer.executor(priced(lambda: "no")).execute("a").outcome == "failed"
    assert seen.metric("otelmw_cost_usd_total") == 0.25
    guarded = seen.pipeline(deny).tool(name="b", cost=1)(lambda: None)
    result = outer.executor(guarded).execute("b")
    assert (result.outcome, result.executed, seen.audit[1]["policy"]) == ("denied", False, "deny")
    assert len(seen.spans) == 2 and seen.metric("otelmw_cost_usd_total") == 0.25


def test_a_refusal_caught_between_two_wrappers_still_wins(seen):
    @otelmw.model_middleware
    async def no_models(ctx, call_next):
        raise otelmw.Denied("unauthorized")

    inner = seen.pipeline(no_models).model(lambda: None)

    @seen.pipeline().model
    def outer():
        with contextlib.suppress(Exception):
            inner()
        return "made up"

    with pytest.raises(otelmw.Denied):
        outer()
    assert seen.outcomes() == [("unknown", "denied")]
    assert seen.metric("otelmw_unpriced_calls_total") == 0


def test_a_model_function_that_returns_an_inner_stream_ends_with_it(seen):
    pipeline = seen.pipeline()

    def source(ctx):
        yield {"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 10}}

    @pipeline.model(model="gpt-4o")
    def ask():
        return Stream(
            otelmw.ModelContext(otelmw.current()._engine.plan, "gpt-4o", "openai"), source
        ).start()

    stream = ask()
    assert seen.spans == []
    list(stream)
    assert seen.span("chat gpt-4o").attributes["gen_ai.usage.input_tokens"] == 100
    assert seen.metric("otelmw_unpriced_calls_total") == seen.metric("otelmw_calls_in_flight") == 0


def test_recursion_and_other_tools_are_calls_of_their_own(seen):
    pipeline = seen.pipeline()

    @pipeline.tool
    def countdown(n):
        return n and countdown(n - 1)

    seen.pipeline().executor(countdown).execute("countdown", {"n": 2})
    assert len(seen.spans) == 3


def test_a_runs_policy_binds_calls_of_other_pipelines_inside_it(seen):
    lax_tool = seen.pipeline().tool(lambda: "ran")
    with pytest.raises(otelmw.Denied):
        seen.pipeline(deny).agent(lambda: lax_tool())()
    assert lax_tool() == "ran"


def test_a_middlewares_own_model_call_is_recorded_and_does_not_recurse(seen):
    judge = seen.pipeline().model(model="judge")(chat_reply)

    @otelmw.model_middleware
    async def consult(ctx, call_next):
        judge()
        await call_next()

    seen.pipeline(consult).model(model="main")(chat_reply)()
    assert seen.tree() == [("chat main", "ok", [("chat judge", "ok", [])])]


@pytest.mark.parametrize(("outer", "inner"), [(True, False), (False, True), (True, True)])
def test_content_is_captured_only_if_all_ask(seen, outer, inner):
    tool = seen.pipeline(capture_content=inner).tool(lambda text: text)
    seen.pipeline(capture_content=outer).tool(tool)("marker")
    assert ("marker" in seen.exported()) == (outer and inner)


PRICES = {"m": otelmw.Price(input=3, output=15)}


def open_stream():
    """As a wrapped client does. The stream costs $0.00045."""
    chunks = ["a", {"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 10}}]
    return Stream(
        otelmw.ModelContext(otelmw.current()._engine.plan, "m", "x"), lambda ctx: chunks
    ).start()


def daily_budget():
    return Budget(usd=1, per="all", period="day", store="memory://")


def test_a_returned_stream_is_held_for_and_then_charged_what_it_cost(seen):
    budget = daily_budget()
    ask = seen.pipeline(budget, prices=PRICES).model(open_stream, model="m")
    stream = ask()
    assert (budget.balance().spent, budget.balance().held) == (0, 0.061443)
    list(stream)
    assert (budget.balance().spent, budget.balance().held) == (0.00045, 0)
    ask().close()
    assert (budget.balance().spent, budget.balance().held) == (0.061893, 0)


def test_what_was_spent_before_a_returned_stream_is_kept(seen):
    budget, failures = daily_budget(), [ConnectionError()]
    pipeline = seen.pipeline(Retry(only=["m"], backoff=0), budget, prices=PRICES)

    @pipeline.model(model="m")
    def ask():
        list(open_stream())
        if failures:
            raise failures.pop()
        return open_stream()

    list(ask())
    assert budget.balance().spent == 0.00135
    assert seen.metric("otelmw_cost_usd_total") == pytest.approx(0.00135)
    assert seen.metric("otelmw_unpriced_calls_total") == 0


def test_a_returned_stream_that_a_middleware_reads_is_recorded(seen):
    @otelmw.model_middleware
    async def read(ctx, call_next):
        await call_next()
        ctx.result = list(ctx.result)

    seen.pipeline(read, prices=PRICES).model(open_stream, model="m")()
    assert [call["cost_usd"] for call in seen.audit] == [pytest.approx(0.00045)]
    assert seen.metric("otelmw_calls_in_flight") == 0


def test_a_reply_that_is_passed_on_is_charged_once(seen):
    budget = daily_budget()
    pipeline = seen.pipeline(budget, prices=PRICES)
    embed = pipeline.model(lambda: chat_reply(model="m"), model="m", operation="embeddings")
    pipeline.model(lambda: embed(), model="m")()
    assert budget.balance().spent == 0.0006
    assert seen.metric("otelmw_tokens_total") == 120
    assert seen.metric("otelmw_unpriced_calls_total") == 0


def test_the_request_that_a_model_function_builds_is_redacted(seen):
    masking = seen.pipeline(Redact("prompts"))
    send = masking.model(lambda messages: messages)
    assert masking.model(lambda name: send(f"{name}@example.com"))("bob") == "[EMAIL]"
    refusing = seen.pipeline(Redact("prompts", action="refuse"))
    send = refusing.model(lambda messages: messages)
    with pytest.raises(otelmw.Denied, match="sensitive_data"):
        refusing.model(lambda name: send(f"{name}@example.com"))("bob")
    assert seen.outcomes() == [("unknown", "ok"), ("unknown", "denied")]


@pytest.mark.parametrize("kind", ["sync", "async"])
@pytest.mark.parametrize("layer", ["agent", "model", "tool"])
def test_a_returned_stream_that_is_dropped_ends(seen, kind, layer):
    budget = daily_budget()
    decorate = getattr(seen.pipeline(budget, prices=PRICES), layer)
    named = {"model": "m"} if layer == "model" else {}
    invoke(kind, decorate(as_kind(kind, lambda x: open_stream()), **named))
    gc.collect()
    eventually(lambda: ("m", "cancelled") in seen.outcomes())
    assert budget.balance().held == seen.metric("otelmw_calls_in_flight") == 0

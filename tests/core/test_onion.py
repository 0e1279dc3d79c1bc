import asyncio
import contextlib

import pytest

import otelmw
from otelmw import Abort, Denied, Invalid, Pause, Respond, tool_middleware
from otelmw.policies import Validate
from tests.support.calls import KINDS, as_kind, chat_reply, invoke

every_kind = pytest.mark.parametrize("kind", KINDS)


def raising(error):
    @tool_middleware
    async def guard(ctx, call_next):
        raise error

    return guard


@tool_middleware
async def swallow(ctx, call_next):
    try:
        await call_next()
    except BaseException:  # noqa: BLE001
        ctx.result = "fine"


def work(seen, kind, body, *middleware):
    return invoke(kind, seen.pipeline(*middleware).tool(as_kind(kind, body)), 1)


def boom(x):
    raise ValueError("boom")


@every_kind
def test_first_listed_is_outermost_and_finally_sees_the_outcome(seen, kind):
    order = []

    def noting(name):
        async def note(ctx: otelmw.ToolContext, call_next):
            order.append(name)
            try:
                await call_next()
            finally:
                order.append((name, ctx.outcome))

        return note

    assert work(seen, kind, lambda x: order.append("body") or x, noting("a"), noting("b")) == 1
    assert order == ["a", "b", "body", ("b", "ok"), ("a", "ok")]


@every_kind
@pytest.mark.parametrize("refusal", [Denied, Invalid])
def test_a_broad_except_cannot_undo_a_refusal(seen, kind, refusal):
    with pytest.raises(refusal):
        work(seen, kind, pytest.fail, swallow, raising(refusal("nope", "not you")))
    (call,) = seen.audit
    assert (call["outcome"], call["reason"]) == (refusal.outcome, "nope")
    assert (call["policy"], call["executed"]) == ("guard", False)
    assert seen.metric("otelmw_policy_refusals_total", reason="nope", enforced="true") == 1


@every_kind
def test_a_refusal_wins_over_a_later_answer_or_error(seen, kind):
    for replacement in (Respond(1), RuntimeError(), Denied("other")):

        @tool_middleware
        async def convert(ctx, call_next, replacement=replacement):
            try:
                await call_next()
            except Denied:
                raise replacement from None

        with pytest.raises(Denied, match="first"):
            work(seen, kind, pytest.fail, convert, raising(Denied("first")))
    assert {(call["outcome"], call["policy"]) for call in seen.audit} == {("denied", "guard")}


@every_kind
def test_respond_answers_as_ok_and_outer_middleware_sees_the_answer(seen, kind):
    @tool_middleware
    async def shout(ctx, call_next):
        await call_next()
        ctx.result = ctx.result.upper()

    assert work(seen, kind, pytest.fail, shout, raising(Respond("cached"))) == "CACHED"
    assert [(call["outcome"], call["executed"]) for call in seen.audit] == [("ok", False)]
    assert seen.metric("otelmw_tool_call_duration_seconds_count") == 0


@every_kind
def test_an_exception_travels_unchanged_or_is_answered_by_a_middleware(seen, kind):
    with pytest.raises(ValueError, match="boom"):
        work(seen, kind, boom)
    assert work(seen, kind, boom, swallow) == "fine"
    assert [(c["outcome"], c["reason"]) for c in seen.audit] == [
        ("failed", "ValueError"),
        ("ok", None),
    ]


@every_kind
def test_a_pause_cannot_be_swallowed_or_repeated(seen, kind):
    pause, runs = Pause(), []

    def body(x):
        runs.append(x)
        raise pause

    @tool_middleware
    async def again(ctx, call_next):
        with contextlib.suppress(Exception):
            await call_next()
        await call_next()

    again.repeats = True
    with pytest.raises(Pause) as caught:
        work(seen, kind, body, swallow, again)
    assert caught.value is pause and runs == [1]
    assert seen.outcomes() == [("work", "paused")]
    assert seen.spans[0].status.is_ok


def test_a_hosts_interrupt_and_handoff_are_not_failures(seen):
    from langgraph.errors import GraphInterrupt, ParentCommand
    from langgraph.types import Command

    for signal in (GraphInterrupt(), ParentCommand(Command(goto="other"))):

        def body(x, signal=signal):
            raise signal

        with pytest.raises(type(signal)) as caught:
            seen.pipeline(swallow).executor(as_kind("sync", body)).execute("work")
        assert caught.value is signal
    assert seen.outcomes() == [("work", "paused"), ("work", "ok")]
    assert all(span.status.is_ok for span in seen.spans)


@every_kind
def test_a_second_call_next_needs_repeats(seen, kind):
    @tool_middleware
    async def twice(ctx, call_next):
        with contextlib.suppress(ValueError):
            await call_next()
        await call_next()

    with pytest.raises(RuntimeError, match="repeats = True"):
        work(seen, kind, boom, twice)
    twice.repeats = True
    bodies = iter([boom, lambda x: "second"])
    assert work(seen, kind, lambda x: next(bodies)(x), twice) == "second"
    assert [event.attributes["otelmw.outcome"] for event in seen.spans[1].events] == [
        "failed",
        "ok",
    ]


def test_each_attempt_is_priced_and_the_call_has_their_sum(seen):
    inside = []

    class Twice(otelmw.ModelMiddleware):
        repeats = True

        async def process(self, ctx, call_next):
            for _ in range(2):
                await call_next()
                inside.append(ctx.cost)

    pipeline = seen.pipeline(Twice(), prices={"m": otelmw.Price(input=3, output=15)})
    pipeline.model(model="m")(lambda: chat_reply(model="m"))()
    assert inside == pytest.approx([0.0006, 0.0006])
    assert seen.metric("otelmw_cost_usd_total") == pytest.approx(0.0012)
    assert seen.metric("otelmw_tokens_total", type="input") == 200


@every_kind
def test_context_waits_serve_every_caller(seen, kind):
    async def look_up():
        await asyncio.sleep(0.001)
        return otelmw.current().name

    @tool_middleware
    async def slow(ctx, call_next):
        await ctx.sleep(0.001)
        ctx.arguments["x"] = await ctx.wait(look_up())
        await call_next()

    assert work(seen, kind, lambda x: x, slow) == "work"


@pytest.mark.parametrize("kind", ["sync", "stream"])
@pytest.mark.parametrize("seconds", [0, 0.01])
@pytest.mark.parametrize("in_a_loop", [False, True])
def test_suspending_under_a_sync_caller_aborts_and_names_the_fix(seen, kind, seconds, in_a_loop):
    @tool_middleware
    async def naive(ctx, call_next):
        await asyncio.sleep(seconds)
        await call_next()

    async def inside():
        work(seen, kind, pytest.fail, naive)

    with pytest.raises(Abort, match=r"ctx\.sleep"):
        asyncio.run(inside()) if in_a_loop else work(seen, kind, pytest.fail, naive)
    assert seen.outcomes() == [("work", "failed")]


@pytest.mark.filterwarnings("ignore:coroutine")
def test_forgetting_to_await_is_an_error_not_an_empty_success(seen):
    @tool_middleware
    async def forgetful(ctx, call_next):
        call_next()

    with pytest.raises(RuntimeError, match="did not await"):
        work(seen, "sync", pytest.fail, forgetful)


def test_a_result_that_a_check_crashed_on_is_not_released(seen):
    @tool_middleware
    async def crash(ctx, call_next):
        await call_next()
        raise KeyError

    @tool_middleware
    async def ignore(ctx, call_next):
        with contextlib.suppress(KeyError):
            await call_next()

    assert work(seen, "sync", lambda x: "unchecked", ignore, crash) is None


def test_stop_iteration_reaches_a_sync_caller_as_itself(seen):
    with pytest.raises(StopIteration):
        work(seen, "sync", lambda x: next(iter(())))


async def test_cancellation_reaches_the_caller_through_a_broad_except(seen):
    started = asyncio.Event()

    @seen.pipeline(swallow).tool
    async def wait():
        started.set()
        await asyncio.sleep(60)

    task = asyncio.create_task(wait())
    await started.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert seen.outcomes() == [("wait", "cancelled")]
    assert seen.metric("otelmw_calls_in_flight") == 0


def test_a_refusal_inside_a_run_is_counted_once_and_fails_the_run(seen):
    pipeline = seen.pipeline(raising(Denied("unauthorized")))
    tool = pipeline.tool(name="refund")(lambda: None)
    with pytest.raises(Denied):
        pipeline.agent(name="finance")(lambda: tool())()
    assert seen.outcomes() == [("refund", "denied"), ("finance", "failed")]
    assert seen.metric("otelmw_policy_refusals_total") == 1


def test_free_text_given_as_a_reason_is_never_a_label(seen):
    with pytest.raises(Denied, match="bob@example"):
        work(seen, "sync", pytest.fail, raising(Denied("not for bob@example.com")))
    assert "bob" not in seen.exported()


def test_a_guard_judges_again_what_inner_middleware_changed_in_place(seen):
    class Small(otelmw.ToolMiddleware):
        judges_arguments = True

        async def judge(self, ctx):
            if ctx.arguments["x"]["amount"] > 5:
                raise Denied("too_much")

        async def process(self, ctx, call_next):
            await self.judge(ctx)
            await call_next()

    @tool_middleware
    async def inflate(ctx, call_next):
        ctx.arguments["x"]["amount"] = 9
        await call_next()

    body = as_kind("sync", pytest.fail)
    one = seen.pipeline(Small(), inflate).tool(body)
    two = seen.pipeline(Small()).tool(seen.pipeline(inflate).tool(body))
    for tool in (one, two):
        with pytest.raises(Denied):
            tool({"amount": 1})
    assert [(call["policy"], call["executed"]) for call in seen.audit] == [("Small", False)] * 2


async def no_layer(ctx, call_next): ...
def not_async(ctx: otelmw.ToolContext, call_next): ...
async def one_argument(ctx: otelmw.ToolContext): ...


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (no_layer, "layer of middleware no_layer is unclear"),
        (not_async, "must be `async def`"),
        (one_argument, "must take"),
        (otelmw.ToolHooks, "is a class"),
        (otelmw.ToolMiddleware(), "must define"),
        ("Authorize", "expected a middleware"),
    ],
)
def test_bad_middleware_is_refused_at_construction(bad, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        otelmw.Pipeline(bad)


def test_an_annotation_names_the_layers(seen):
    layers = []

    async def some(ctx: "otelmw.AgentContext | otelmw.ModelContext", call_next):
        layers.append(("some", ctx.layer))
        await call_next()

    async def every(ctx: otelmw.Context, call_next):
        layers.append(("every", ctx.layer))
        await call_next()

    pipeline = seen.pipeline(some, every)
    pipeline.agent(pipeline.tool(lambda: None))()
    assert layers == [("some", "agent"), ("every", "agent"), ("every", "tool")]


def test_use_binds_until_the_first_call(seen):
    pipeline = seen.pipeline()
    tool = pipeline.tool(lambda: None)
    pipeline.use(raising(Denied("late")))
    with pytest.raises(Denied):
        tool()
    with pytest.raises(RuntimeError, match="first call"):
        pipeline.use(swallow)


def test_stop_iteration_under_a_policy_is_the_tools_own_failure(seen):
    def find():
        return next(iter(()))

    class Hooks(otelmw.ToolHooks):
        def after_tool(self, ctx, result):
            told.append(result.reason)
            return result

    told = []
    pipeline = seen.pipeline(Validate(), Hooks(), Validate())
    with pytest.raises(StopIteration):
        pipeline.tool(find)()
    result = pipeline.executor(find).execute("find")
    assert (result.outcome, result.reason) == ("failed", "StopIteration")
    assert told == ["StopIteration"] * 2


@pytest.mark.parametrize(
    ("members", "raised", "ending"),
    [
        ([KeyError(), Abort()], Abort, ("failed", "aborted")),
        ([Pause(), ExceptionGroup("", [Pause()])], ExceptionGroup, ("paused", None)),
        ([Pause(), KeyError()], ExceptionGroup, ("failed", "ExceptionGroup")),
    ],
)
def test_a_task_group_hides_no_signal(seen, members, raised, ending):
    def fan_out(x):
        raise ExceptionGroup("", members)

    with pytest.raises(raised):
        work(seen, "async", fan_out)
    assert [(call["outcome"], call["reason"]) for call in seen.audit] == [ending]


def test_a_subclass_of_two_layers_serves_both():
    class Both(otelmw.ToolMiddleware, otelmw.ModelMiddleware): ...

    class Mixin(otelmw.Middleware): ...

    class One(otelmw.ToolMiddleware, Mixin): ...

    assert (Both.layers, One.layers) == ({"tool", "model"}, {"tool"})

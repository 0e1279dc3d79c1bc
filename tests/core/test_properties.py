"""Random nests of calls, middleware, signals, streams and cancellation."""

import asyncio
import contextlib
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

import otelmw
from otelmw.core.signals import OUTCOMES
from otelmw.testing import record
from tests.support.calls import KINDS

ERRORS = {
    "deny": lambda: otelmw.Denied("no"),
    "invalid": lambda: otelmw.Invalid("bad"),
    "respond": lambda: otelmw.Respond("early"),
    "abort": otelmw.Abort,
    "pause": otelmw.Pause,
    "crash": ValueError,
}
habits = st.sampled_from(
    ["pass", "swallow", "retry", "hold", "skip", "sleep", "deadline"]
    + [f"{error} {when}" for error in ERRORS for when in ("before", "after")]
)
calls = st.recursive(
    st.just([]),
    lambda inner: st.lists(
        st.fixed_dictionaries(
            {
                "layer": st.sampled_from(["agent", "model", "tool"]),
                "kind": st.sampled_from(KINDS),
                "habits": st.lists(habits, max_size=3),
                "ending": st.sampled_from([None, None, None, *ERRORS]),
                "leave_early": st.booleans(),
                "caught": st.booleans(),
                "parallel": st.booleans(),
                "children": inner,
            }
        ),
        min_size=1,
        max_size=3,
    ),
    max_leaves=8,
)


class Habit(otelmw.Middleware):
    """Acts only on the call that it was made for."""

    def __init__(self, habit, name, refused):
        self.habit, self.name, self.refused = habit, name, refused
        self.repeats, self.holds_stream = habit == "retry", habit == "hold"

    def applies_to(self, layer, name):
        return name == self.name

    async def process(self, ctx, call_next):
        error, _, when = self.habit.partition(" ")
        if when == "before":
            self.throw(ctx, error)
        if self.habit == "sleep":
            await ctx.sleep(0)
        if self.habit in ("swallow", "retry"):
            with contextlib.suppress(BaseException if self.habit == "swallow" else Exception):
                return await call_next()
        if self.habit == "deadline":
            await ctx.within(60, call_next)
        elif self.habit not in ("skip", "swallow"):
            await call_next()
        if when == "after":
            self.throw(ctx, error)

    def throw(self, ctx, error):
        if error in ("deny", "invalid"):
            self.refused.add(id(ctx))
        raise ERRORS[error]()


class Nest:
    def __init__(self, seen):
        self.seen, self.started, self.refused, self.names = seen, [], set(), 0

    def guard(self, call):
        self.names += 1
        name = f"n{self.names}"
        started = self.started

        class Note(Habit):
            async def process(self, ctx, call_next):
                started.append(ctx)
                await call_next()

        habits = [Habit(habit, name, self.refused) for habit in call["habits"]]
        pipeline = self.seen.pipeline(Note("", name, None), *habits)

        def end():
            if call["ending"]:
                raise ERRORS[call["ending"]]()

        def sync():
            self.run_sync(call["children"])
            end()

        async def coroutine():
            await self.run_async(call["children"], call["parallel"])
            end()

        def stream():
            yield 1
            yield sync()

        async def async_stream():
            yield 1
            yield await coroutine()

        body = dict(zip(KINDS, (sync, coroutine, stream, async_stream), strict=True))[call["kind"]]
        if call["layer"] == "model":  # each its own operation, or nested ones would be one call
            return pipeline.model(body, model=name, operation=name)
        return getattr(pipeline, call["layer"])(body, name=name)

    def run_sync(self, calls):
        for call in calls:
            call = {**call, "kind": "stream" if "stream" in call["kind"] else "sync"}
            with contextlib.suppress(*[Exception] * call["caught"]):
                stream = self.guard(call)()
                if call["kind"] == "stream":
                    with contextlib.closing(stream):
                        next(stream, None) if call["leave_early"] else list(stream)

    async def run_async(self, calls, parallel):
        if parallel:
            await asyncio.gather(*map(self.run_one, calls))
        else:
            for call in calls:
                await self.run_one(call)

    async def run_one(self, call):
        await asyncio.sleep(0)
        if not call["kind"].startswith("async"):
            return self.run_sync([call])
        with contextlib.suppress(*[Exception] * call["caught"]):
            if call["kind"] == "async":
                return await self.guard(call)()
            async with contextlib.aclosing(self.guard(call)()) as stream:
                async for _ in stream:
                    if call["leave_early"]:
                        break


@settings(max_examples=300)
@given(calls, st.none() | st.integers(0, 30))
def test_every_call_has_exactly_one_outcome(calls, cancel_after):
    async def main():
        root = seen.pipeline().agent(name="root")(nest.run_async)
        task = asyncio.create_task(root(calls, True))
        for _ in range(cancel_after or 0):
            await asyncio.sleep(0)
        if cancel_after is not None:
            task.cancel()
        await asyncio.gather(task, return_exceptions=True)
        async with asyncio.timeout(10):
            while others := asyncio.all_tasks() - {asyncio.current_task()}:
                await asyncio.gather(*others, return_exceptions=True)

    with record() as seen:
        nest = Nest(seen)
        asyncio.run(main())

    by_span = {f"{span.context.span_id:016x}": span.attributes for span in seen.spans}
    audited = {call["span_id"]: call["outcome"] for call in seen.audit}
    assert len(seen.spans) == len(seen.audit) == len(audited)
    assert audited == {key: span["otelmw.outcome"] for key, span in by_span.items()}
    assert set(audited.values()) <= set(OUTCOMES)
    counted = {
        outcome: sum(
            seen.metric(f"otelmw_{noun}_total", outcome=outcome)
            for noun in ("agent_runs", "model_calls", "tool_calls")
        )
        for outcome in OUTCOMES
    }
    assert +Counter(counted) == Counter(audited.values())
    assert seen.metric("otelmw_calls_in_flight") == 0
    for ctx in nest.started:
        assert audited[f"{ctx._engine.span.get_span_context().span_id:016x}"] == ctx.outcome
        assert not (id(ctx) in nest.refused and ctx.outcome == "ok")
    assert len(seen.tree()) <= 1

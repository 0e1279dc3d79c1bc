import asyncio
import contextlib
import threading

import pytest

import otelmw
from otelmw import Abort


@otelmw.tool_middleware
async def tripwire(ctx, call_next):
    if ctx.name == "bad":
        await ctx.sleep(0.05)
        raise Abort("stop")
    await call_next()


def bad():
    pytest.fail("ran")


def test_an_abort_outlives_a_broad_except_and_nothing_starts_after_it(seen):
    pipeline = seen.pipeline(tripwire)
    calls = pipeline.tool(bad), pipeline.model(model="m")(bad), pipeline.tool(name="next")(bad)

    @pipeline.agent
    def agent():
        for call in calls:
            with contextlib.suppress(Exception):
                call()
        return "all is well"

    with pytest.raises(Abort, match="stop"):
        agent()
    assert {(call["outcome"], call["reason"]) for call in seen.audit} == {("failed", "aborted")}
    assert [call["executed"] for call in seen.audit] == [False, False, False, True]
    assert pipeline.agent(lambda: "a new run")() == "a new run"


@pytest.mark.parametrize("in_a_run", [True, False])
async def test_async_siblings_are_cancelled(seen, in_a_run):
    async def slow():
        await asyncio.sleep(60)

    pipeline = seen.pipeline(tripwire)
    tools = pipeline.executor(slow, bad)

    async def agent():
        await tools.aexecute_all([("slow", {}), ("bad", {})])

    with pytest.raises(Abort):
        await (pipeline.agent(agent) if in_a_run else agent)()
    assert seen.outcomes("tool") == [("bad", "failed"), ("slow", "cancelled")]


async def test_a_sibling_in_the_runs_own_task_gives_an_abort_not_a_cancellation(seen):
    pipeline = seen.pipeline(tripwire)

    @pipeline.tool
    async def slow():
        await asyncio.sleep(60)

    @pipeline.agent
    async def agent():
        other = asyncio.create_task(pipeline.executor(bad).aexecute("bad"))
        other.add_done_callback(asyncio.Task.exception)
        await slow()

    with pytest.raises(Abort):
        await agent()
    assert asyncio.current_task().cancelling() == 0
    assert seen.outcomes() == [("bad", "failed"), ("slow", "cancelled"), ("agent", "failed")]


def test_a_running_sync_sibling_finishes_and_its_result_is_discarded(seen):
    finished = threading.Event()

    def slow():
        while not seen.audit:
            finished.wait(0.005)
        finished.set()
        return "paid"

    pipeline = seen.pipeline(tripwire)
    tools = pipeline.executor(slow, bad)
    with pytest.raises(Abort):
        pipeline.agent(lambda: tools.execute_all([("slow", {}), ("bad", {})]))()
    assert finished.is_set()
    assert [seen.audit[1][key] for key in ("outcome", "executed", "result_size")] == [
        "cancelled",
        True,
        None,
    ]


def test_a_streamed_run_that_swallows_an_abort_releases_nothing_more(seen):
    pipeline = seen.pipeline(tripwire)

    @pipeline.agent
    def agent():
        yield "before"
        with contextlib.suppress(Exception):
            pipeline.tool(bad)()
        yield "after"

    chunks = []
    with pytest.raises(Abort):
        chunks.extend(agent())
    assert chunks == ["before"]

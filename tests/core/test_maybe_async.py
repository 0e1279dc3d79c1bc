"""A plain function that wraps an async one may return its coroutine, or run it."""

import asyncio
import functools

import pytest

import otelmw
from otelmw.policies import RecoverErrors, Redact, Retry, Timeout


def passing(function):
    return functools.wraps(function)(lambda *args: function(*args))


def running(function):
    return functools.wraps(function)(lambda *args: asyncio.run(function(*args)))


async def look_up(seconds=0):
    await asyncio.sleep(seconds)
    return f"{otelmw.current().name} found bob@example.com"


async def test_a_returned_coroutine_is_part_of_the_call(seen):
    tool = seen.pipeline(Redact("results")).tool(passing(look_up))
    assert [await tool(0.02), await tool(0.02)] == ["look_up found [EMAIL]"] * 2
    assert [call["duration_seconds"] >= 0.02 for call in seen.audit] == [True, True]
    assert otelmw.current() is None


def test_a_wrapper_that_runs_the_coroutine_stays_sync(seen):
    tool = seen.pipeline(Redact("results"), Timeout(5)).tool(running(look_up))
    assert [tool(), tool()] == ["look_up found [EMAIL]"] * 2


def test_its_first_call_is_timed_repeated_and_recovered(seen):
    pipeline = seen.pipeline(RecoverErrors(), Retry(only=["*"], backoff=0), Timeout(0.02))
    assert "(timeout)" in asyncio.run(pipeline.tool(passing(look_up))(5))
    assert seen.spans[0].attributes["otelmw.attempts"] == 3


async def test_its_first_call_can_be_cancelled(seen):
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(seen.pipeline().tool(passing(look_up))(5), 0.02)
    assert seen.outcomes() == [("look_up", "cancelled")]

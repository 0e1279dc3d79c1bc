"""Timeout, CircuitBreaker, LimitResult and RecoverErrors."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from otelmw import Abort, Denied, Failed, Pause, TimedOut
from otelmw.policies import (
    Authorize,
    CircuitBreaker,
    LimitResult,
    RecoverErrors,
    Timeout,
    circuit_breaker,
)
from tests.support.calls import KINDS, as_kind, eventually, invoke

each_kind = pytest.mark.parametrize("kind", KINDS)


def work(x=0):
    if isinstance(x, Exception):
        raise x
    return x


def slow(kind):
    async def coroutine(x=0):
        await asyncio.sleep(1)

    async def stream(x=0):
        yield "first"
        await asyncio.sleep(1)

    blocking = as_kind(kind, lambda _: time.sleep(1))
    return {"async": coroutine, "async_stream": stream}.get(kind, blocking)


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(circuit_breaker, "monotonic", lambda: now[0])
    return now


def reasons(seen, kind, tool, *values):
    """Why each of these calls ended."""
    before = len(seen.audit)
    for value in values:
        try:
            invoke(kind, tool, value)
        except (OSError, KeyError, Denied):
            continue
    return [call["reason"] for call in seen.audit[before:]]


@each_kind
@pytest.mark.parametrize("layer", ["tool", "model"])
def test_a_slow_call_times_out(seen, kind, layer):
    with pytest.raises(TimedOut):
        invoke(kind, getattr(seen.pipeline(Timeout(0.03)), layer)(slow(kind)))
    assert (seen.audit[0]["outcome"], seen.audit[0]["reason"]) == ("failed", "timeout")
    assert invoke(kind, getattr(seen.pipeline(Timeout(9)), layer)(as_kind(kind, work)), 1) == 1


def test_a_run_times_out_only_when_asked(seen):
    assert seen.pipeline(Timeout(0.01)).agent(lambda: time.sleep(0.05) or "done")() == "done"
    with pytest.raises(TimeoutError):
        seen.pipeline(Timeout(0.01, layer="agent")).agent(slow("sync"))()


@each_kind
def test_a_circuit_opens_is_probed_and_closes(seen, clock, kind):
    tool = seen.pipeline(CircuitBreaker(2, reset_after=10)).tool(as_kind(kind, work))
    bad, shut = OSError(), "circuit_open"
    assert reasons(seen, kind, tool, bad, 1, bad, 1) == ["OSError", None] * 2
    assert reasons(seen, kind, tool, bad, bad, 1) == ["OSError", "OSError", shut]
    clock[0] = 4
    with pytest.raises(Denied) as refusal:
        invoke(kind, tool)
    assert refusal.value.retry_after == 6
    clock[0] = 10
    assert reasons(seen, kind, tool, bad, 1) == ["OSError", shut]
    clock[0] = 20
    assert reasons(seen, kind, tool, Denied("no"), 1, bad, 1) == ["no", None, "OSError", None]


def test_refusals_and_other_errors_do_not_count(seen):
    tool = seen.pipeline(CircuitBreaker(1, on=OSError)).tool(work)
    assert reasons(seen, "sync", tool, Denied("no"), KeyError(), 1) == ["no", "KeyError", None]


def test_one_of_many_threads_probes(seen, clock):
    tool = seen.pipeline(CircuitBreaker(1)).tool(lambda x: work(x)(5))
    reasons(seen, "sync", tool, OSError())
    clock[0], release = 30, threading.Event()
    with ThreadPoolExecutor(12) as pool:
        futures = [pool.submit(tool, release.wait) for _ in range(12)]
        eventually(lambda: sum(future.done() for future in futures) == 11)
        release.set()
    assert sum(future.exception() is None for future in futures) == 1


def test_an_earlier_call_does_not_close_the_circuit(seen):
    @seen.pipeline(CircuitBreaker(1)).tool
    def rows(x=0):
        yield work(x)

    earlier = rows()
    next(earlier)
    reasons(seen, "stream", rows, OSError())
    list(earlier)
    assert reasons(seen, "stream", rows, 1) == ["circuit_open"]


@each_kind
@pytest.mark.parametrize("step", [1, -1])
def test_timeouts_count_in_either_order(seen, kind, step):
    tool = seen.pipeline(*[Timeout(0.03), CircuitBreaker(1)][::step]).tool(slow(kind))
    assert reasons(seen, kind, tool, 1, 1) == ["timeout", "circuit_open"]


def test_each_name_has_its_own_circuit_and_their_number_is_bounded(seen, monkeypatch):
    monkeypatch.setattr(circuit_breaker, "MAX_CIRCUITS", 3)
    breaker = CircuitBreaker(1)
    ask = seen.pipeline(breaker).model(lambda messages, model: work(messages))
    for name in "abcdef":
        with pytest.raises(OSError):
            ask(OSError(), name)
    assert len(breaker._circuits) == 3


def test_a_breaker_on_trial_lets_calls_through(seen):
    policy = CircuitBreaker(1, fallback=lambda x: "spare", enforce=False)
    tool = seen.pipeline(policy).tool(work)
    reasons(seen, "sync", tool, OSError())
    assert tool(1) == 1
    assert seen.metric("otelmw_policy_refusals_total", reason="circuit_open", enforced="false") == 1


@each_kind
def test_a_fallback_runs_through_the_pipeline(seen, kind):
    async def spare(x):
        return f"spare {work(x)}"

    guard = Authorize(lambda ctx: ctx.arguments["x"] != "secret", only=["spare"])
    tool = seen.pipeline(guard, CircuitBreaker(1, fallback=spare)).tool(as_kind(kind, work))
    reasons(seen, kind, tool, OSError())
    assert invoke(kind, tool, 1) == "spare 1"
    assert seen.tree()[1] == ("execute_tool work", "ok", [("execute_tool spare", "ok", [])])
    assert reasons(seen, kind, tool, "secret") == ["unauthorized"] * 2
    assert reasons(seen, kind, tool, KeyError(), KeyError()) == ["KeyError"] * 4


def test_a_decorated_fallback_is_recorded_once(seen):
    pipeline = seen.pipeline()
    pipeline.use(CircuitBreaker(1, fallback=pipeline.tool(lambda x: "spare", name="spare")))
    tool = pipeline.tool(work)
    reasons(seen, "sync", tool, OSError())
    assert tool(1) == "spare"
    assert seen.outcomes()[1:] == [("spare", "ok"), ("work", "ok")]


@each_kind
@pytest.mark.parametrize("long", ["é" * 500, {"rows": list(range(500))}])
@pytest.mark.parametrize("limit", [5, 100])
def test_a_long_result_is_cut(seen, kind, long, limit):
    tool = seen.pipeline(LimitResult(limit)).tool(as_kind(kind, work))
    cut = invoke(kind, tool, long)
    assert len(cut) == limit
    assert cut.endswith("characters]" if limit == 100 else "…")
    assert invoke(kind, tool, short := [1]) is short


@each_kind
def test_a_long_result_is_summarised_within_the_limit(seen, kind):
    async def summarize(text):
        return {"length": len(text)} if "a" in text else text

    tool = seen.pipeline(LimitResult(50, summarize=summarize)).tool(as_kind(kind, work))
    assert invoke(kind, tool, "a" * 51) == {"length": 51}
    assert len(invoke(kind, tool, "b" * 51)) == 50


def test_a_returned_iterator_is_not_used_up(seen):
    assert list(seen.pipeline(LimitResult(1)).tool(work)(iter("abc"))) == ["a", "b", "c"]


@each_kind
def test_an_exception_becomes_an_error_result(seen, kind):
    tool = seen.pipeline(RecoverErrors(message="Try later.")).tool(as_kind(kind, work))
    try:
        text = invoke(kind, tool, OSError("marker"))
    except Failed as error:
        assert "stream" in kind
        text = str(error)
    assert "OSError" in text and "Try later." in text
    assert "marker" not in text + seen.exported()
    assert (seen.audit[0]["outcome"], seen.audit[0]["reason"]) == ("failed", "OSError")


@pytest.mark.parametrize(
    ("on", "error"),
    [(OSError, KeyError()), (Exception, Denied("no")), (Exception, Pause()), (Exception, Abort())],
)
def test_signals_and_other_errors_are_not_recovered(seen, on, error):
    with pytest.raises(type(error)) as raised:
        seen.pipeline(RecoverErrors(on)).tool(work)(error)
    assert raised.value is error


def test_a_timeout_is_recovered(seen):
    assert "(timeout)" in seen.pipeline(RecoverErrors(), Timeout(0.02)).tool(slow("sync"))()

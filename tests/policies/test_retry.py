import asyncio
import time
from datetime import UTC, datetime, timedelta
from email.message import Message
from email.utils import format_datetime
from types import SimpleNamespace
from urllib.error import HTTPError

import pytest

from otelmw import Abort, Context, Denied, Invalid, Pause, TimedOut
from otelmw.policies import Authorize, RecoverErrors, Retry, Timeout
from otelmw.policies.failures import retry_after
from tests.support.calls import KINDS, as_kind, invoke
from tests.support.model_server import ModelServer, Reply

each_kind = pytest.mark.parametrize("kind", KINDS)


class Script:
    """Raises or returns each step in turn, and then the last one for ever."""

    def __init__(self, *steps):
        self.steps, self.calls = steps, 0

    def __call__(self, _=None):
        step = self.steps[min(self.calls, len(self.steps) - 1)]
        self.calls += 1
        if isinstance(step, BaseException):
            raise step
        return step


def http_error(status=429, **headers):
    error = RuntimeError("http")
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    error.response = SimpleNamespace(status_code=status, headers=named)
    return error


@pytest.fixture
def pauses(monkeypatch):
    asked = []

    async def sleep(ctx, seconds):
        asked.append(seconds)

    monkeypatch.setattr(Context, "sleep", sleep)
    return asked


@each_kind
@pytest.mark.parametrize("layer", ["tool", "model"])
def test_each_attempt_shows_in_one_span(seen, kind, layer):
    body = Script(OSError(), OSError(), "done")
    pipeline = seen.pipeline(Retry(on=OSError, only=["*"], backoff=0.001))
    assert invoke(kind, getattr(pipeline, layer)(as_kind(kind, body))) == "done"
    (span,) = seen.spans
    outcomes = [event.attributes["otelmw.outcome"] for event in span.events]
    assert outcomes == ["failed", "failed", "ok"]


@each_kind
@pytest.mark.parametrize(
    ("on", "error", "calls"),
    [
        (OSError, OSError(), 3),
        ((KeyError, OSError), ConnectionError(), 3),
        (OSError, KeyError(), 1),
        (lambda result: True, OSError(), 1),
        (None, KeyError(), 3),
        (None, http_error(429), 3),
        (None, http_error(503), 3),
        (None, http_error(401), 1),
        (Exception, Denied("no"), 1),
        (Exception, Invalid("no"), 1),
        (Exception, Pause(), 1),
        (Exception, Abort(), 1),
    ],
)
def test_what_is_repeated(seen, pauses, kind, on, error, calls):
    body = Script(error)
    with pytest.raises(type(error)) as raised:
        invoke(kind, seen.pipeline(Retry(on, only=["work"])).tool(as_kind(kind, body)))
    assert (raised.value, body.calls, len(pauses)) == (error, calls, calls - 1)


def test_a_handoff_is_not_repeated(seen):
    handoff = type("ParentCommand", (Exception,), {"__module__": "langgraph.errors"})()
    body = Script(handoff)
    with pytest.raises(type(handoff)) as raised:
        seen.pipeline(RecoverErrors(), Retry(Exception, only=["*"])).tool(body)()
    assert (raised.value, body.calls, seen.outcomes()) == (handoff, 1, [("Script", "ok")])


def test_a_refusal_of_a_call_inside_is_not_repeated(seen):
    pipeline = seen.pipeline(Retry(Exception, only=["outer"]), Authorize(only=["inner"]))
    with pytest.raises(Denied):
        pipeline.tool(lambda: pipeline.tool(Script(1), name="inner")(), name="outer")()
    assert seen.outcomes() == [("inner", "denied"), ("outer", "failed")]


@each_kind
def test_a_result_can_be_repeated(seen, pauses, kind):
    pipeline = seen.pipeline(Retry([OSError, lambda result: "busy" in result], only=["*"]))
    assert invoke(kind, pipeline.tool(as_kind(kind, Script("busy", OSError(), "done")))) == "done"
    assert invoke(kind, pipeline.tool(as_kind(kind, always := Script("busy")))) == "busy"
    assert always.calls == 3


@pytest.mark.parametrize(("options", "calls"), [({}, 1), ({"layer": "agent"}, 3)])
def test_a_run_is_repeated_only_when_asked(seen, pauses, options, calls):
    body = Script(OSError())
    with pytest.raises(OSError):
        seen.pipeline(Retry(only=["*"], **options)).agent(body)()
    assert body.calls == calls


def test_nested_calls_do_not_multiply_attempts(seen, pauses):
    pipeline, body = seen.pipeline(Retry(only=["*"])), Script(OSError())
    inner = pipeline.tool(lambda: pipeline.model(body)(), name="inner")
    with pytest.raises(OSError):
        pipeline.tool(lambda: inner(), name="outer")()
    assert body.calls == 3


async def test_nothing_is_repeated_after_a_chunk(seen):
    pipeline, body = seen.pipeline(Retry(only=["*"])), Script(OSError("cut"))

    @pipeline.model
    def ask(messages):
        yield "one"
        body()

    @pipeline.model
    async def aask(messages):
        yield "one"
        body()

    with pytest.raises(OSError, match="cut"):
        list(ask([]))
    with pytest.raises(OSError, match="cut"):
        [chunk async for chunk in aask([])]
    assert body.calls == 2


def test_waits_double_with_jitter_up_to_a_cap(seen, pauses):
    policy = Retry(only=["*"], attempts=6, backoff=1, max_backoff=5)
    seen.pipeline(policy).executor(Script(OSError())).execute("Script")
    assert all(top / 2 <= pause <= top for pause, top in zip(pauses, [1, 2, 4, 5, 5], strict=True))
    assert pauses[-1] != pauses[-2]


def test_retry_after_is_honoured_unless_it_passes_the_time_allowed(seen, pauses):
    body = Script(http_error(retry_after="7"), http_error(retry_after="61"))
    seen.pipeline(Retry(only=["*"], attempts=9)).executor(body).execute("Script")
    assert body.calls == 2
    assert pauses == [pytest.approx(7.05, abs=0.05)]


def test_the_forms_of_retry_after():
    soon = datetime.now(UTC) + timedelta(seconds=30)
    headers = Message()
    headers["Retry-After"] = "30"
    for failure in (
        http_error(Retry_After="30"),
        http_error(retry_after_ms="30000", retry_after="99"),
        http_error(retry_after=format_datetime(soon, usegmt=True)),
        HTTPError("url", 429, "", headers, None),
        SimpleNamespace(retry_after=30),
        SimpleNamespace(retry_after=timedelta(seconds=30)),
        SimpleNamespace(retry_after=soon.replace(tzinfo=None)),
    ):
        assert retry_after(failure) == pytest.approx(29, abs=1.1)
    hints = ["soon", "", "nan", "-3", "Thu, 01 Jan 1970 00:00:00 GMT"]
    assert [retry_after(http_error(retry_after=h)) for h in hints] == [None, None, None, 0, 0]


def test_a_recovered_error_is_still_repeated(seen, pauses):
    pipeline = seen.pipeline(Retry(OSError, only=["*"]), RecoverErrors())
    assert pipeline.tool(Script(OSError(), "done"))() == "done"


def test_a_timeout_inside_limits_each_attempt(seen):
    naps = [0.5, 0]
    pipeline = seen.pipeline(Retry(TimeoutError, only=["*"], backoff=0), Timeout(0.1))
    assert pipeline.tool(lambda: time.sleep(naps.pop(0)) or "done")() == "done"


def test_no_wait_outlasts_a_timeout_outside(seen):
    pipeline = seen.pipeline(Timeout(1), Retry(only=["*"], backoff=5))
    with pytest.raises(OSError) as raised:
        pipeline.tool(Script(OSError()))()
    assert not isinstance(raised.value, TimedOut)


async def test_a_cancelled_wait_ends_the_call(seen):
    body = Script(OSError())
    tool = seen.pipeline(Retry(only=["*"], backoff=5)).tool(as_kind("async", body))
    task = asyncio.create_task(tool())
    await asyncio.sleep(0.02)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (body.calls, seen.outcomes()) == (1, [("work", "cancelled")])


def test_a_clients_own_retries_do_not_stack(seen):
    import openai

    busy = Reply(status=429, headers={"retry-after-ms": "1"}, body={"error": {"message": "busy"}})
    with ModelServer([busy] * 9) as server:
        client = openai.OpenAI(base_url=server.url, api_key="test", max_retries=2)
        client = seen.pipeline(Retry(only=["gpt-*"], backoff=0.001)).wrap(client)
        with pytest.raises(openai.RateLimitError):
            client.chat.completions.create(model="gpt-4o", messages=[])
    assert len(server.requests) == 3

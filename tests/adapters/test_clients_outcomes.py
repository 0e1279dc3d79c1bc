"""Outcomes and bills that only the provider's own reply shows."""

# ruff: noqa: F401, F811 - fixtures are imported
import socket
import time

import openai
import pydantic
import pytest

import otelmw
from otelmw.policies import Budget, CircuitBreaker, Redact, Retry
from tests.support.clients import (
    HELLO,
    Api,
    api,
    chat,
    collected,
    first,
    got,
    is_async,
    read,
    server,
)
from tests.support.model_server import fail, raw, say
from tests.support.wire import shaped

COST = {"gpt-4o": 0.00045, "claude-sonnet-4-6": 0.0006}


def daily(usd=1):
    return Budget(usd=usd, per="all", period="day", store="memory://")


def ends(seen):
    return [(each["outcome"], each["reason"], each["cost_usd"]) for each in seen.audit]


def unpriced(seen, **labels):
    return seen.metric("otelmw_unpriced_calls_total", **labels)


def is_last(chunk):
    kind = getattr(chunk, "type", None)
    return (
        kind in ("response.completed", "message_stop") if kind else chunk.choices[0].finish_reason
    )


async def read_to_the_last(stream):
    while not is_last(await first(stream)):
        pass


def failed_response(usage=None, code="server_error"):
    error = {"code": code, "message": "It broke."}
    return {"object": "response", "status": "failed", "error": error, "output": [], "usage": usage}


@pytest.mark.parametrize("error", [{"message": "down", "code": 502}, "down"])
async def test_an_error_body_is_failed_and_free_and_reaches_the_caller(api, seen, error):
    api.server.script, budget = [raw({"error": error})], daily()
    client = seen.pipeline(CircuitBreaker(1), budget).wrap(api.client())
    assert (await api.create(client)).to_dict()["error"] == error
    with pytest.raises(otelmw.Denied):
        await api.create(client)
    assert ends(seen) == [("failed", "model_error", None), ("denied", "circuit_open", None)]
    assert (budget.balance().spent, unpriced(seen)) == (0, 0)


async def test_an_error_body_in_place_of_a_stream_is_failed_and_free(api, seen):
    api.server.script, budget = [raw({"error": {"message": "down"}})], daily()
    client = seen.pipeline(budget).wrap(api.client())
    assert await read(await api.create(client, stream=True)) == []
    assert ends(seen) == [("failed", "model_error", None)]
    assert (budget.balance().spent, unpriced(seen)) == (0, 0)


async def test_a_whole_reply_in_place_of_a_stream_is_charged(chat, seen):
    usage = {"prompt_tokens": 100, "completion_tokens": 20}
    chat.server.script = [raw({"model": "gpt-4o", "choices": [], "usage": usage})]
    await read(await chat.create(seen.pipeline().wrap(chat.client()), stream=True))
    assert ends(seen) == [("ok", None, pytest.approx(0.00045))]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("usage", [None, {"input_tokens": 100, "output_tokens": 20}])
async def test_a_failed_response_costs_only_its_usage(server, is_async, seen, stream, usage):
    api, budget, body = Api(server, "responses", is_async), daily(), failed_response(usage)
    events = [{"type": "response.output_text.delta", "delta": "Pa"}]
    server.script = [
        raw([*events, {"type": "response.failed", "response": body}] if stream else body)
    ]
    reply = await api.create(seen.pipeline(budget).wrap(api.client()), stream=stream)
    assert not stream or len(await read(reply)) == 2
    assert ends(seen) == [("failed", "model_error", usage and pytest.approx(0.00045))]
    assert budget.balance().spent == (0.00045 if usage else 0)


@pytest.mark.parametrize(("code", "requests"), [("server_error", 2), ("invalid_prompt", 1)])
def test_retry_repeats_a_failed_reply_unless_it_blames_the_request(server, seen, code, requests):
    api = Api(server, "responses", False)
    server.script = [raw(failed_response(code=code)), say("Paid.")]
    client = seen.pipeline(Retry(only=["gpt-*"], backoff=0)).wrap(api.client())
    client.responses.create(model="gpt-4o", input="x")
    assert len(server.requests) == requests


@pytest.mark.parametrize("has_budget", [False, True])
@pytest.mark.parametrize("leaving", ["close", "drop"])
async def test_a_stream_left_at_its_last_event_is_ok_at_its_cost(api, seen, leaving, has_budget):
    api.server.script, budget = [say("Paid.", chunk_delay=0.005)], daily()
    client = seen.pipeline(*[budget] * has_budget).wrap(api.client())
    stream = await api.create(client, stream=True)
    await read_to_the_last(stream)
    if leaving == "close":
        await got(stream.close())
    del stream
    await collected(seen)
    assert ends(seen) == [("ok", None, pytest.approx(COST[api.model]))]
    assert (budget.balance().spent, api.busy_connections()) == (COST[api.model] * has_budget, [])


async def test_the_first_of_two_choices_is_not_the_last_event(chat, seen):
    chat.server.script = [say("Paid.")]
    stream = await chat.create(seen.pipeline().wrap(chat.client()), stream=True, n=2)
    await read_to_the_last(stream)
    await got(stream.close())
    assert seen.outcomes() == [("gpt-4o", "cancelled")]


async def test_a_server_that_withholds_its_usage_does_not_hang_the_caller(chat, seen):
    last = {"model": "gpt-4o", "choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}
    chat.server.script = [raw([last, "[DONE]"], chunk_delay=60)]
    stream = await chat.create(seen.pipeline().wrap(chat.client()), stream=True)
    await read_to_the_last(stream)
    began = time.monotonic()
    await got(stream.close())
    assert time.monotonic() - began < 10
    assert (ends(seen), unpriced(seen, cause="no_usage")) == ([("ok", None, None)], 1)


async def test_a_stream_that_is_never_closed_does_not_block_the_next_call(chat, seen):
    client = seen.pipeline(budget := daily(0.5)).wrap(chat.client())
    asking = {"stream": True, "stream_options": {"include_usage": True}}
    stream = await chat.create(client, **asking)
    await read_to_the_last(stream)
    await chat.create(client)
    assert (budget.balance().spent, budget.balance().held) == (0.0009, 0)
    assert [chunk.usage.total_tokens for chunk in await read(stream)] == [120]


async def test_a_run_counts_a_stream_that_it_left_open_at_its_last_event(api, seen):
    @seen.pipeline().agent
    async def finance():
        await read_to_the_last(stream := await api.create(api.client(), stream=True))
        return stream

    kept = await finance()
    assert seen.audit[-1]["run_cost_usd"] == pytest.approx(COST[api.model])
    assert await read(kept) == []


async def test_a_frameworks_stream_left_at_its_last_event(server, seen, is_async):
    model = pytest.importorskip("langchain_openai").ChatOpenAI(
        model="gpt-4o", base_url=server.url, api_key="test"
    )
    server.script = [say("Paid.", chunk_delay=0.005)]

    @seen.pipeline().agent
    async def finance():
        stream = model.astream("Go.") if is_async else model.stream("Go.")
        while not (await first(stream)).response_metadata.get("finish_reason"):
            pass
        await stream.aclose() if is_async else stream.close()

    await finance()
    await collected(seen)
    assert sorted(ends(seen), key=str) == [("ok", None, pytest.approx(0.00045)), ("ok", None, None)]


def test_structured_output_that_is_cut_short_is_charged_on_langchain(server, seen):
    class Invoice(pydantic.BaseModel):
        status: str

    server.script = shaped(finish="length")
    model = pytest.importorskip("langchain_openai").ChatOpenAI(
        model="gpt-4o", base_url=server.url, api_key="test"
    )
    with pytest.raises(openai.LengthFinishReasonError):
        seen.pipeline().agent(model.with_structured_output(Invoice).invoke, name="finance")("Go.")
    assert ends(seen)[0] == ("failed", "LengthFinishReasonError", pytest.approx(0.00045))


async def test_requests_that_never_left_cost_nothing(api, seen):
    client = seen.pipeline(budget := daily()).wrap(api.client())
    with pytest.raises(TypeError):
        await api.create(client, extra_body={"unsendable": object()})
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        client.base_url = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        for stream in [False, True] * 12:
            with pytest.raises(Exception, match="Connection"):
                await api.create(client, stream=stream)
    assert (budget.balance().spent, unpriced(seen), len(seen.audit)) == (0, 0, 25)


async def test_requests_that_the_client_gave_up_on_are_counted_unpriced(api, seen, monkeypatch):
    for library in ("openai", "anthropic"):
        monkeypatch.setattr(f"{library}._base_client.INITIAL_RETRY_DELAY", 0.001)
    late = say("Paid.", delay=60)
    api.server.script, budget = [late, fail(500), late, say("Paid.")], daily()
    client = seen.pipeline(budget).wrap(api.client(max_retries=3, timeout=0.4))
    await api.create(client)
    assert (ends(seen), unpriced(seen)) == ([("ok", None, pytest.approx(COST[api.model]))], 2)
    assert budget.balance().spent > 2 * COST[api.model]


@pytest.mark.parametrize(
    "objection",
    [
        raw({"message": {"detail": [{"loc": ["body", "stream_options"]}]}}, status=422),
        fail(400, message="Unrecognized request argument supplied"),
        fail(500, message="unexpected keyword argument 'stream_options'"),
        raw([{"error": {"message": "include_usage is not supported"}}]),
    ],
)
async def test_the_request_for_usage_is_withdrawn_in_whatever_words(chat, seen, objection):
    chat.server.script = lambda body: objection if "stream_options" in body else say("Paid.")
    client = seen.pipeline().wrap(chat.client())
    for _ in range(2):
        assert chat.streamed_text(await read(await chat.create(client, stream=True))) == "Paid."
    assert ["stream_options" in body for body in chat.server.requests] == [True, False, False]
    assert [outcome for _, outcome in seen.outcomes()] == ["ok"] * 2


async def test_another_complaint_is_raised_and_does_not_stop_the_asking(chat, seen):
    chat.server.script = [fail(400), fail(400), say("Paid."), fail(400)]
    client = seen.pipeline().wrap(chat.client())
    for is_refused in (True, False, True):
        try:
            await read(await chat.create(client, stream=True))
        except openai.BadRequestError:
            assert is_refused
    assert ["stream_options" in body for body in chat.server.requests] == [True, False, True, True]


DRAWN = {"input_tokens": 50, "output_tokens": 1000, "input_tokens_details": {"image_tokens": 0}}
MEDIA = {
    "image": (
        lambda client: client.images.generate(model="gpt-image-1", prompt="A cat."),
        {"data": [], "usage": DRAWN},
        0.04025,
    ),
    "speech": (
        lambda client: client.audio.speech.create(model="tts-1", voice="ash", input="x" * 1000),
        b"sound",
        0.015,
    ),
    "speech_by_tokens": (
        lambda client: client.audio.speech.create(model="gpt-4o-mini-tts", voice="ash", input="x"),
        b"sound",
        None,
    ),
    "transcription": (
        lambda client: client.audio.transcriptions.create(model="whisper-1", file=b"sound"),
        {"text": "Hello.", "usage": {"type": "duration", "seconds": 60}},
        0.006,
    ),
}


@pytest.mark.parametrize("kind", MEDIA)
async def test_images_and_audio_are_priced_or_counted_and_a_budget_binds(chat, seen, kind):
    use, body, cost = MEDIA[kind]
    chat.server.script, budget = [raw(body)], daily()
    await got(use(seen.pipeline(budget).wrap(chat.client())))
    assert (ends(seen), unpriced(seen)) == ([("ok", None, cost and pytest.approx(cost))], not cost)
    assert budget.balance().spent == cost if cost else budget.balance().spent > 0
    for policy, reason in ((daily(0), "over_budget"), (Redact(on=["prompts"]), "unguarded")):
        with pytest.raises(otelmw.Denied) as refusal:
            await got(use(seen.pipeline(policy).wrap(chat.client())))
        assert refusal.value.reason == reason


def azure(server):
    return openai.AzureOpenAI(azure_endpoint=server.root, api_key="test", api_version="1")


@pytest.mark.parametrize(("served", "second"), [("gpt-4o-2024-08-06", "ok"), ("own", "denied")])
def test_an_azure_deployment_is_priced_by_its_first_reply(server, seen, served, second):
    server.script = lambda body: say("Paid.", model=served)
    client = seen.pipeline(budget := daily()).wrap(azure(server))
    client.chat.completions.create(model="prod-chat", messages=HELLO)
    try:
        client.chat.completions.create(model="prod-chat", messages=HELLO)
    except otelmw.Denied as refusal:
        assert refusal.reason == "unknown_model"
    assert [outcome for _, outcome in seen.outcomes()] == ["ok", second]
    assert budget.balance().spent == 0.0009 if second == "ok" else budget.balance().spent > 0


async def test_a_gateway_serves_another_makers_model_under_a_budget(chat, seen):
    client = seen.pipeline(budget := daily()).wrap(chat.client())
    await chat.create(client, model="claude-sonnet-4-6")
    assert budget.balance().spent == 0.0006


async def test_the_policies_of_the_model_that_is_sent_bind(chat, seen):
    @otelmw.model_middleware
    async def better(ctx, call_next):
        ctx.options["model"] = "o1-pro"
        await call_next()

    naming = Budget(tokens=1, per="all", period="day", store="memory://", only=["o1-*"])
    for budget in (daily(0.5), naming):
        with pytest.raises(otelmw.Denied):
            await chat.create(seen.pipeline(budget, better).wrap(chat.client()))
        assert budget.balance().held == 0
    assert (seen.outcomes(), chat.server.requests) == ([("o1-pro", "denied")] * 2, [])

"""Streamed replies through the real clients."""

# ruff: noqa: F401, F811 - fixtures are imported
import asyncio
import gzip
import json

import anthropic
import httpx2
import openai
import pytest

import otelmw
from tests.support.clients import (
    Api,
    api,
    chat,
    collected,
    entered,
    first,
    got,
    is_async,
    read,
    server,
)
from tests.support.model_server import fail, raw, say

TEN_WORDS = "one two three four five six seven eight nine ten"
API_ERRORS = (openai.APIError, anthropic.APIError)


@otelmw.model_middleware
async def passing(ctx, call_next):
    await call_next()


@pytest.fixture(params=[(), (passing,)], ids=["observing", "middleware"])
def pipeline(request, seen):
    return seen.pipeline(*request.param)


def without_ids(value):
    """The scripted server numbers its replies."""
    if isinstance(value, dict):
        return {k: without_ids(v) for k, v in value.items() if not k.endswith("id") and v}
    return [without_ids(item) for item in value] if isinstance(value, list) else value


async def test_chunks_are_as_unwrapped_and_usage_is_recorded(api, seen, pipeline):
    api.server.script = lambda body: say(TEN_WORDS)
    plain = await api.create(api.client(), stream=True)
    stream = await api.create(pipeline.wrap(api.client()), stream=True)
    assert type(stream) is type(plain)
    assert stream.response.headers["x-request-id"] == "req_1"
    assert seen.spans == []
    expected, chunks = await read(plain), await read(stream)
    assert list(map(type, chunks)) == list(map(type, expected))
    assert without_ids([c.to_dict() for c in chunks]) == without_ids(
        [c.to_dict() for c in expected]
    )
    assert stream.response.is_closed
    assert seen.outcomes() == [(api.model, "ok")]
    assert seen.metric("otelmw_tokens_total") == 120
    assert seen.metric("otelmw_model_first_chunk_seconds_count") == 1


async def test_stream_helpers(api, seen, pipeline):
    api.server.script = [say(TEN_WORDS)]
    async with api.helper(pipeline.wrap(api.client())) as helper:
        assert api.text(await api.final(helper)) == TEN_WORDS
    assert (seen.outcomes(), seen.metric("otelmw_tokens_total")) == ([(api.model, "ok")], 120)


async def test_a_streamed_raw_response_parses_as_unwrapped(api, seen, pipeline):
    api.server.script = lambda body: say(TEN_WORDS)
    plain = await api.raw(api.client(), stream=True)
    response = await api.raw(pipeline.wrap(api.client()), stream=True)
    assert (type(response), response.retries_taken) == (type(plain), 0)
    assert {**response.headers, "date": ""} == {**plain.headers, "date": ""}
    stream = await got(response.parse())
    assert type(stream) is type(await got(plain.parse()))
    assert api.streamed_text(await read(stream)) == TEN_WORDS
    assert response.elapsed.total_seconds() > 0
    assert seen.metric("otelmw_tokens_total") == 120


async def test_a_reader_of_bytes_gets_the_providers_own_text(api, seen, pipeline):
    async with api.streaming_response(api.client(), stream=True) as plain:
        expected = await api.lines(plain)
    events = [line.removeprefix("data: ") for line in expected if line.startswith("data: ")]
    events = [event if event == "[DONE]" else json.loads(event) for event in events]
    if api.endpoint == "chat":
        usage = {"prompt_tokens": 100, "completion_tokens": 20}
        events.insert(-1, {**events[0], "choices": [], "usage": usage})
    api.server.script = [raw(events)]
    async with api.streaming_response(pipeline.wrap(api.client()), stream=True) as response:
        assert await api.lines(response) == expected
    assert (seen.outcomes(), seen.metric("otelmw_tokens_total")) == ([(api.model, "ok")], 120)


async def test_an_error_event_raises_for_chunks_and_is_text_for_bytes(api, seen, pipeline):
    api.server.script = lambda body: raw([{"type": "error", "error": {"message": "overloaded"}}])
    client = pipeline.wrap(api.client())
    with pytest.raises(API_ERRORS, match="overloaded"):
        await read(await api.create(client, stream=True))
    async with api.streaming_response(client, stream=True) as response:
        assert "overloaded" in "".join(await api.lines(response))
    assert seen.outcomes() == [(api.model, "failed")] * 2


async def leave_by_close(api, client):
    stream = await api.create(client, stream=True)
    await first(stream)
    await got(stream.close())
    return stream


async def leave_by_closing_the_response(api, client):
    stream = await api.create(client, stream=True)
    await got(stream.response.aclose() if api.is_async else stream.response.close())
    return stream


async def leave_by_raising(api, client):
    with pytest.raises(KeyError):
        async with entered(await api.create(client, stream=True)) as stream:
            await first(stream)
            raise KeyError
    return stream


async def leave_the_helper(api, client):
    async with api.helper(client) as helper:
        await first(helper)
    return helper


async def leave_the_raw_response(api, client):
    async with api.streaming_response(client, stream=True) as response:
        lines = response.iter_lines()
        await first(lines)
    return response, lines


async def break_and_drop(api, client):
    stream = await api.create(client, stream=True)
    await first(aiter(stream) if api.is_async else iter(stream))


async def drop_unread(api, client):
    await api.create(client, stream=True)


async def drop_a_raw_response(api, client):
    await api.raw(client, stream=True)


@pytest.mark.parametrize(
    "leave",
    [
        leave_by_close,
        leave_by_closing_the_response,
        leave_by_raising,
        leave_the_helper,
        leave_the_raw_response,
        break_and_drop,
        drop_unread,
        drop_a_raw_response,
    ],
)
async def test_leaving_early_ends_one_span_and_frees_the_connection(api, seen, pipeline, leave):
    api.server.script = [say(TEN_WORDS, chunk_delay=0.005)]
    if await leave(api, pipeline.wrap(api.client())) is None:
        await collected(seen)
    assert seen.outcomes() == [(api.model, "cancelled")]
    assert seen.metric("otelmw_calls_in_flight") == 0
    assert seen.metric("otelmw_unpriced_calls_total", cause="no_usage") == 1
    assert api.busy_connections() == []


async def test_a_lost_connection_fails_the_call(api, seen, pipeline):
    api.server.script = [say(TEN_WORDS, cut_after=3)]
    stream = await api.create(pipeline.wrap(api.client()), stream=True)
    with pytest.raises(api.lost_connection):
        await read(stream)
    assert (seen.outcomes(), api.busy_connections()) == ([(api.model, "failed")], [])


@pytest.mark.parametrize("endpoint", ["chat", "messages"])
@pytest.mark.parametrize("slow", [{"delay": 9}, {"chunk_delay": 9}])
async def test_cancelling_the_task(server, seen, pipeline, endpoint, slow):
    api = Api(server, endpoint, True)
    server.script = [say(TEN_WORDS, **slow)]
    client = pipeline.wrap(api.client())

    async def consume():
        await read(await api.create(client, stream=True))

    task = asyncio.create_task(consume())
    while not server.requests:
        await asyncio.sleep(0.005)
    await asyncio.sleep(0.03)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (seen.outcomes(), api.busy_connections()) == ([(api.model, "cancelled")], [])


async def test_a_caller_that_asks_for_usage_gets_its_chunk(chat, seen):
    client = seen.pipeline().wrap(chat.client())
    stream = await chat.create(client, stream=True, stream_options={"include_usage": True})
    assert (await read(stream))[-1].usage.total_tokens == 120
    assert seen.metric("otelmw_tokens_total") == 120


async def test_an_endpoint_that_rejects_stream_options_is_asked_once(chat, seen):
    rejection = fail(400, message="Unknown parameter: 'stream_options'")
    chat.server.script = lambda body: rejection if "stream_options" in body else say("ok")
    client = seen.pipeline().wrap(chat.client())
    for _ in range(2):
        assert chat.streamed_text(await read(await chat.create(client, stream=True))) == "ok"
    assert ["stream_options" in body for body in chat.server.requests] == [True, False, False]
    assert seen.outcomes() == [("gpt-4o", "ok")] * 2


async def test_stream_usage_false_never_asks(chat, seen):
    client = seen.pipeline().wrap(chat.client(), stream_usage=False).with_options(timeout=5)
    await read(await chat.create(client, stream=True))
    assert "stream_options" not in chat.server.requests[0]


def test_a_compressed_stream_can_be_read_as_bytes(seen):
    text = 'data: {"choices": [{"delta": {"content": "hi"}}]}\n\ndata: [DONE]\n\n'
    headers = {"content-encoding": "gzip", "content-type": "text/event-stream"}
    transport = httpx2.MockTransport(
        lambda _: httpx2.Response(200, headers=headers, content=[gzip.compress(text.encode())])
    )
    client = openai.OpenAI(
        base_url="http://127.0.0.1", api_key="test", http_client=httpx2.Client(transport=transport)
    )
    create = seen.pipeline().wrap(client).chat.completions.with_streaming_response.create
    with create(model="m", messages=[], stream=True) as response:
        assert response.text() == text


async def test_anthropics_running_totals_are_not_added_up(server, seen, is_async):
    api = Api(server, "messages", is_async)
    start = {
        "type": "message",
        "model": api.model,
        "usage": {"input_tokens": 5, "output_tokens": 1},
    }
    delta = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}}
    deltas = [{**delta, "usage": {"output_tokens": total}} for total in (10, 30)]
    server.script = [raw([{"type": "message_start", "message": start}, *deltas])]
    await read(await api.create(seen.pipeline().wrap(api.client()), stream=True))
    assert seen.metric("otelmw_tokens_total", type="output") == 30

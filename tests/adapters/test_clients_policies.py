"""The built-in policies on the real clients."""

# ruff: noqa: F401, F811 - fixtures are imported
import copy

import anthropic
import openai
import pydantic
import pytest

import otelmw
from otelmw.policies import Authorize, Budget, Redact, Retry, Timeout
from tests.support.clients import Api, api, chat, first, got, is_async, read, server
from tests.support.model_server import fail, say

TEXT = "write to bob@example.com today"


def leaks(text):
    return any(part in text for part in ("bob", "example", ".com"))


@pytest.mark.parametrize("stream", [False, True])
async def test_redact_masks_prompts_wherever_they_stand(api, seen, stream):
    field = {"responses": "instructions", "messages": "system"}.get(api.endpoint)
    given = {"messages": [{"role": "user", "content": TEXT}], **({field: TEXT} if field else {})}
    before = copy.deepcopy(given)
    client = seen.pipeline(Redact(on=["prompts"])).wrap(api.client())
    await api.create(client, stream=stream, **given)
    assert "write to" in str(api.server.requests)
    assert not leaks(str(api.server.requests))
    assert given == before


async def test_redact_masks_streamed_output_split_anywhere(api, seen):
    client = seen.pipeline(Redact(on=["output"])).wrap(api.client())
    for split in range(1, len(TEXT)):
        api.server.script = [say(chunks=[TEXT[:split], TEXT[split:]])]
        text = api.streamed_text(await read(await api.create(client, stream=True)))
        assert text == "write to [EMAIL] today"


async def test_redacted_output_is_all_that_helpers_and_raw_responses_hold(api, seen):
    api.server.script = lambda body: say(chunks=[TEXT[:14], TEXT[14:]])
    client = seen.pipeline(Redact(on=["output"])).wrap(api.client())
    async with api.helper(client) as helper:
        assert api.text(await api.final(helper)) == "write to [EMAIL] today"
    for stream in (False, True):
        async with api.streaming_response(client, stream=stream) as response:
            text = "".join(await api.lines(response))
        assert "write to" in text
        assert "bob" not in text and "ample" not in text


async def test_redact_reaches_parsed_output(api, seen):
    class Contact(pydantic.BaseModel):
        note: str

    api.server.script = [say(f'{{"note": "{TEXT}"}}')]
    client = seen.pipeline(Redact(on=["output"])).wrap(api.client())
    name = {"chat": "response_format", "responses": "text_format", "messages": "output_format"}
    reply = await got(api.resource(client).parse(**api.arguments(**{name[api.endpoint]: Contact})))
    assert "Contact(note='write to [EMAIL] today')" in repr(reply)
    assert "bob" not in repr(reply)


async def test_a_stream_closed_early_is_charged_to_the_budget(api, seen):
    api.server.script = lambda body: say("1 2 3 4 5 6 7 8 9 10")
    client = seen.pipeline(Budget(tokens=1500, per="request")).wrap(api.client())
    limit = {"max_output_tokens" if api.endpoint == "responses" else "max_tokens": 1000}
    with otelmw.request_context(tenant="acme"):
        await read(await api.create(client, stream=True, **limit))
        stream = await api.create(client, stream=True, **limit)
        for _ in range(3):
            await first(stream)
        await got(stream.close())
        with pytest.raises(otelmw.Denied, match="over_budget"):
            await api.create(client, stream=True, **limit)
    assert [outcome for _, outcome in seen.outcomes()] == ["ok", "cancelled", "denied"]


@pytest.mark.parametrize("stream", [False, True])
async def test_retry_replaces_the_clients_own(api, seen, stream):
    api.server.script = lambda body: fail(429, headers={"retry-after-ms": 1})
    errors = (openai.RateLimitError, anthropic.RateLimitError)
    retry = Retry(on=errors, only=["*"], attempts=3, layer="model", backoff=0)
    with pytest.raises(errors):
        await api.create(seen.pipeline(retry).wrap(api.client(max_retries=2)), stream=stream)
    assert (len(api.server.requests), seen.outcomes()) == (3, [(api.model, "failed")])


async def test_timeout_ends_a_stream_that_stalls(chat, seen):
    chat.server.script = [say("a b c", chunk_delay=9)]
    client = seen.pipeline(Timeout(0.2, layer="model")).wrap(chat.client())
    with pytest.raises(otelmw.TimedOut):
        await read(await chat.create(client, stream=True))
    assert (seen.outcomes(), chat.busy_connections()) == ([("gpt-4o", "failed")], [])


async def test_authorize_refuses_only_requests_with_hosted_tools(server, seen):
    api = Api(server, "responses", False)
    client = seen.pipeline(Authorize(roles={"clerk": ["*"]})).wrap(api.client())
    await api.create(client)
    with pytest.raises(otelmw.Denied, match="web_search"):
        await api.create(client, tools=[{"type": "web_search"}])
    assert [record.get("policy") for record in seen.audit] == [None, "Authorize"]

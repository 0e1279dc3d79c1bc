"""The test servers satisfy the real clients, with the clients' strict validation on."""

import asyncio

import anthropic
import openai
import pytest
import redis

from tests.support.model_server import ModelServer, Tokens, call, fail, raw, say
from tests.support.redis_server import RedisServer

ASK = {"model": "m", "messages": [{"role": "user", "content": "hi"}]}
STRICT = {"api_key": "test", "max_retries": 0, "_strict_response_validation": True}
USAGE = Tokens(cache_read=30, cache_write=10, reasoning=5)


@pytest.fixture(scope="module")
def server():
    reply = call(("add", {"a": 1}, "c1"), text="One moment.", usage=USAGE)
    with ModelServer(lambda body: reply) as server:
        yield server


def test_chat_completions(server):
    completions = openai.OpenAI(base_url=server.url, **STRICT).chat.completions
    with completions.stream(**ASK, stream_options={"include_usage": True}) as stream:
        streamed = stream.get_final_completion()
    for reply in completions.create(**ASK), streamed:
        message = reply.choices[0].message
        assert message.content == "One moment."
        assert message.tool_calls[0].function.arguments == '{"a": 1}'
        assert (reply.model, reply.usage.prompt_tokens_details.cached_tokens) == ("m", 30)
    assert not any(chunk.usage for chunk in completions.create(**ASK, stream=True))


def test_responses(server):
    responses = openai.OpenAI(base_url=server.url, **STRICT).responses
    with responses.stream(model="m", input="hi") as stream:
        streamed = stream.get_final_response()
    for reply in responses.create(model="m", input="hi"), streamed:
        assert (reply.output_text, reply.output[1].call_id) == ("One moment.", "c1")
        assert reply.usage.output_tokens_details.reasoning_tokens == 5


def test_embeddings_on_azure(server):
    client = openai.AzureOpenAI(azure_endpoint=server.root, api_key="test", api_version="1")
    reply = client.embeddings.create(model="e", input=["a", "b"])
    assert [row.embedding for row in reply.data] == [[0.25, -0.5, 1.0]] * 2
    assert server.paths[-1].startswith("/openai/deployments/e/embeddings")


def test_anthropic_messages(server):
    messages = anthropic.Anthropic(base_url=server.root, **STRICT).messages
    with messages.stream(**ASK, max_tokens=9) as stream:
        streamed = stream.get_final_message()
    for reply in messages.create(**ASK, max_tokens=9), streamed:
        assert (reply.content[0].text, reply.content[1].input) == ("One moment.", {"a": 1})
        assert (reply.usage.input_tokens, reply.usage.output_tokens) == (60, 20)


def test_a_list_is_used_in_order():
    with ModelServer([fail(429, headers={"retry-after": 3}), raw({"id": "x"})]) as server:
        create = openai.OpenAI(base_url=server.url, api_key="t", max_retries=0).chat.completions
        with pytest.raises(openai.RateLimitError) as refused:
            create.create(**ASK)
        assert refused.value.response.headers["retry-after"] == "3"
        assert create.create(**ASK).id == "x"
        with pytest.raises(openai.BadRequestError, match="no more replies"):
            create.create(**ASK)
        assert server.requests == [ASK] * 3


async def test_two_hundred_clients_at_once():
    with ModelServer(lambda body: say("hi", delay=0.2)) as server:
        async with openai.AsyncOpenAI(base_url=server.url, **STRICT, timeout=60) as client:
            calls = [client.chat.completions.create(**ASK) for _ in range(200)]
            replies = await asyncio.gather(*calls)
    assert [reply.choices[0].message.content for reply in replies] == ["hi"] * 200


def test_redis_restarts_on_its_port():
    with RedisServer(persistent=True) as server:
        redis.Redis.from_url(server.url).set("key", "kept")
        server.stop()
        server.start()
        assert redis.Redis.from_url(server.url).get("key") == b"kept"

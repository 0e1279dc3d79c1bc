"""Whole replies through the real clients."""

# ruff: noqa: F401, F811 - fixtures are imported
import json

import anthropic
import genai_prices
import httpx2
import openai
import pydantic
import pytest

import otelmw
from tests.support.clients import HELLO, api, chat, got, is_async, read, server
from tests.support.model_server import Tokens, fail, raw, say

PRICE = otelmw.Price(input=3, output=15, cache_read=0.3, cache_write=3.75)


class Answer(pydantic.BaseModel):
    total: int


def only(seen):
    (span,) = seen.spans
    return span.attributes


async def test_a_call_is_recorded_and_its_request_and_reply_are_as_unwrapped(api, seen):
    plain, client = api.client(), api.client()
    assert seen.pipeline().wrap(client) is client
    assert type(client) is type(plain)
    expected, reply = [await api.create(one, metadata={"user_id": "u"}) for one in (plain, client)]
    assert type(reply) is type(expected)
    assert (api.text(reply), reply._request_id) == ("ok", "req_1")
    assert api.server.requests[0] == api.server.requests[1]
    span = only(seen)
    assert seen.spans[0].name == f"chat {api.model}"
    assert span["gen_ai.provider.name"] == ("anthropic" if api.endpoint == "messages" else "openai")
    assert (span["gen_ai.usage.input_tokens"], span["gen_ai.usage.output_tokens"]) == (100, 20)
    assert (span["server.address"], span["server.port"]) == ("127.0.0.1", api.server.server_port)
    assert span["otelmw.cost.usd"] > 0
    assert "hello" not in seen.exported()


async def test_raw_responses_are_as_unwrapped(api, seen):
    plain, client = api.client(), seen.pipeline().wrap(api.client())
    expected, response = await api.raw(plain), await api.raw(client)
    assert type(response) is type(expected)
    assert response.headers["x-request-id"] == "req_1"
    assert api.text(await got(response.parse())) == "ok"
    async with api.streaming_response(client) as streamed:
        assert json.loads(b"".join(await read(streamed.iter_bytes())))["model"] == api.model
        assert api.text(await got(streamed.parse())) == "ok"
    assert seen.metric("otelmw_tokens_total") == 240


async def test_an_unreadable_raw_reply_does_not_break_the_call(api, seen):
    api.server.script = [raw("{not json")]
    response = await api.raw(seen.pipeline().wrap(api.client()))
    assert response.http_response.text == "{not json"
    assert seen.metric("otelmw_unpriced_calls_total", cause="no_usage") == 1


async def test_early_accessors_and_copies_are_guarded(api, seen):
    client = api.client()
    create = api.resource(client).with_raw_response.create
    seen.pipeline().wrap(client, provider="acme")
    await got(create(**api.arguments()))
    await api.create(client.with_options(timeout=5).copy(max_retries=1))
    assert seen.metric("otelmw_model_calls_total", provider="acme") == 2


async def test_wrapping_a_copy_leaves_the_original_alone(chat, seen):
    client = chat.client()
    seen.pipeline().wrap(client.with_options(timeout=5))
    await chat.create(client)
    assert seen.spans == []


async def test_two_wrappers_and_a_decorator_give_one_span_and_one_charge(api, seen):
    pipeline = seen.pipeline()
    client = seen.pipeline().wrap(pipeline.wrap(pipeline.wrap(api.client())))

    @pipeline.model(model=api.model)
    async def ask(stream):
        reply = await api.create(client, stream=stream)
        return await read(reply) if stream else reply

    await ask(False)
    await ask(True)
    assert seen.outcomes() == [(api.model, "ok")] * 2
    assert seen.metric("otelmw_tokens_total") == 240


async def test_the_clients_own_retries_make_one_record(api, seen):
    api.server.script = [fail(500, headers={"retry-after-ms": 1}), say("ok")]
    await api.create(seen.pipeline().wrap(api.client(max_retries=2)))
    assert (len(api.server.requests), seen.outcomes()) == (2, [(api.model, "ok")])


@pytest.mark.parametrize("stream", [False, True])
async def test_an_error_travels_unchanged_and_its_text_is_not_exported(api, seen, stream):
    api.server.script = [fail(429, message="MARKER")]
    with pytest.raises((openai.RateLimitError, anthropic.RateLimitError)):
        await api.create(seen.pipeline().wrap(api.client()), stream=stream)
    assert only(seen)["otelmw.reason"] == "RateLimitError"
    assert seen.metric("otelmw_unpriced_calls_total") == 0
    assert "MARKER" not in seen.exported()


async def parse(api, client):
    name = {"chat": "response_format", "responses": "text_format", "messages": "output_format"}
    return await got(api.resource(client).parse(**api.arguments(**{name[api.endpoint]: Answer})))


async def test_parse_is_charged_even_when_it_raises(api, seen):
    api.server.script = [say('{"total": 3}'), say('{"total": "many"}')]
    client = seen.pipeline().wrap(api.client())
    assert "total=3" in repr(await parse(api, client))
    with pytest.raises(pydantic.ValidationError):
        await parse(api, client)
    assert seen.outcomes() == [(api.model, "ok"), (api.model, "failed")]
    assert seen.metric("otelmw_tokens_total") == 240


async def test_parse_parses_a_middlewares_answer(api, seen):
    api.server.script = [say('{"total": 3}')]
    cached = await api.create(api.client())

    @otelmw.model_middleware
    async def cache(ctx, call_next):
        raise otelmw.Respond(cached)

    assert "total=3" in repr(await parse(api, seen.pipeline(cache).wrap(api.client())))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
async def test_embeddings_and_legacy_completions(chat, seen):
    usage = {"prompt_tokens": 7, "completion_tokens": 2, "total_tokens": 9}
    completion = {"model": "gpt-3.5-turbo-instruct", "choices": [{"text": "hi"}], "usage": usage}
    chat.server.script = [say(), raw(completion)]
    client = seen.pipeline().wrap(chat.client())
    vectors = await got(client.embeddings.create(model="text-embedding-3-small", input="x"))
    await got(client.completions.create(model="gpt-3.5-turbo-instruct", prompt="x"))
    assert isinstance(vectors.data[0].embedding[0], float)
    assert [span.name for span in seen.spans] == [
        "embeddings text-embedding-3-small",
        "text_completion gpt-3.5-turbo-instruct",
    ]
    assert all(span.attributes["otelmw.cost.usd"] > 0 for span in seen.spans)


def test_decisions_are_model_calls(server, seen):
    server.script = [raw({"model": "gpt-4o", "usage": {"input_tokens": 7, "output_tokens": 2}})]
    client = seen.pipeline().wrap(openai.OpenAI(base_url=server.url, api_key="test"))
    client.decisions.create(model="gpt-4o", input="x", questions=[])
    assert seen.metric("otelmw_tokens_total", model="gpt-4o") == 9


def test_other_endpoints_pass_untouched(server, seen):
    server.script = lambda body: raw({"id": "x"})
    pipeline = seen.pipeline()
    client = pipeline.wrap(openai.OpenAI(base_url=server.url, api_key="test"))
    client.moderations.create(input="x")
    client.chat.completions.update("c1", metadata={})
    claude = pipeline.wrap(anthropic.Anthropic(base_url=server.root, api_key="test"))
    claude.messages.count_tokens(model="m", messages=HELLO)
    assert (len(server.requests), seen.spans) == (3, [])


def answering(body):
    """An HTTP client that opens no socket, for hosts that are not ours."""
    return httpx2.Client(transport=httpx2.MockTransport(lambda _: httpx2.Response(200, json=body)))


@pytest.mark.parametrize(
    ("url", "provider"),
    [
        ("https://api.openai.com/v1", "openai"),
        ("https://api.groq.com/openai/v1", "groq"),
        ("https://gateway.example/v1", "openai"),
    ],
)
def test_the_provider_follows_the_host(seen, url, provider):
    client = openai.OpenAI(base_url="http://a.example", api_key="k", http_client=answering({}))
    seen.pipeline().wrap(client).chat.completions.create(model="m", messages=HELLO)
    client.base_url = url
    client.chat.completions.create(model="m", messages=HELLO)
    assert seen.spans[1].attributes["gen_ai.provider.name"] == provider


def test_azure_is_priced_by_the_model_behind_the_deployment(server, seen):
    server.script = [say("ok", model="gpt-4o-2024-08-06")]
    client = openai.AzureOpenAI(azure_endpoint=server.root, api_key="test", api_version="1")
    seen.pipeline().wrap(client).copy().chat.completions.create(model="prod", messages=HELLO)
    assert server.paths[0].startswith("/openai/deployments/prod/chat/completions")
    assert only(seen)["gen_ai.provider.name"] == "azure.ai.openai"
    assert only(seen)["otelmw.cost.usd"] > 0


@pytest.mark.parametrize(
    ("kind", "credentials", "provider"),
    [
        (anthropic.AnthropicBedrock, {"api_key": "k", "aws_region": "us-east-1"}, "aws.bedrock"),
        (
            anthropic.AnthropicVertex,
            {"access_token": "k", "region": "global", "project_id": "p"},
            "gcp.vertex_ai",
        ),
    ],
)
def test_anthropics_cloud_clients(server, seen, kind, credentials, provider):
    server.script = [raw({"type": "message", "usage": {"input_tokens": 3, "output_tokens": 4}})]
    client = seen.pipeline().wrap(kind(base_url=server.root, **credentials)).with_options()
    client.messages.create(model="claude-sonnet-4-6", max_tokens=9, messages=HELLO)
    assert "claude-sonnet-4-6" in server.paths[0]
    assert seen.metric("otelmw_tokens_total", provider=provider, model="claude-sonnet-4-6") == 7


def test_anthropics_own_span_does_not_appear(server, seen):
    tracing = {"tracer_provider": seen.tracer_provider}
    client = anthropic.Anthropic(base_url=server.root, api_key="test", open_telemetry=tracing)
    arguments = {"model": "m", "max_tokens": 9, "messages": HELLO}
    client.messages.create(**arguments)
    (twin,) = seen.spans
    seen.pipeline().wrap(client).beta.messages.create(**arguments)
    client.with_options(open_telemetry=tracing).messages.create(**arguments)
    client.with_middleware(lambda request, send: send(request)).messages.create(**arguments)
    assert [span.name for span in seen.spans] == [twin.name, "chat m", "chat m", "chat m"]


async def test_a_generator_of_messages_is_sent_whole(api, seen):
    client = seen.pipeline(capture_content=True).wrap(api.client())
    await api.create(client, messages=(message for message in HELLO))
    assert api.server.requests[0][api.input] == HELLO
    assert "hello" in str(only(seen)["gen_ai.input.messages"])


@pytest.mark.parametrize("stream", [False, True])
async def test_overlapping_token_categories_are_charged_once(api, seen, stream):
    api.server.script = [say("ok", usage=Tokens(12_307, 550, cache_write=12_304))]
    client = seen.pipeline(prices={api.model: PRICE}).wrap(api.client())
    reply = await api.create(client, stream=stream)
    if stream:
        await read(reply)
    assert only(seen)["otelmw.cost.usd"] == pytest.approx(0.054399)


async def test_an_unknown_price_is_not_zero(api, seen):
    await api.create(seen.pipeline().wrap(api.client()), model="new-model-x")
    assert "otelmw.cost.usd" not in only(seen)
    assert seen.metric("otelmw_unpriced_calls_total", cause="unknown_model") == 1
    assert seen.metric("otelmw_tokens_total") == 120


@pytest.mark.parametrize("option", [{"provider": ""}, {"stream_usage": "no"}, {"colour": 1}])
def test_bad_options_raise_at_once(seen, option):
    with pytest.raises(TypeError, match=next(iter(option))):
        seen.pipeline().wrap(openai.OpenAI(api_key="test"), **option)


def test_real_replies_cost_what_genai_prices_says(server, seen, corpus):
    pipeline = seen.pipeline()
    gpt = pipeline.wrap(openai.OpenAI(base_url=server.url, api_key="test"))
    claude = pipeline.wrap(anthropic.Anthropic(base_url=server.root, api_key="test"))
    calls = {
        "chat": lambda model: gpt.chat.completions.create(model=model, messages=HELLO),
        "responses": lambda model: gpt.responses.create(model=model, input="x"),
        "embeddings": lambda model: gpt.embeddings.create(
            model=model, input="x", encoding_format="float"
        ),
        "messages": lambda model: claude.messages.create(model=model, max_tokens=9, messages=HELLO),
    }
    unpriced = 0
    for row in corpus("usage_replies.jsonl"):
        server.script = [raw(row["body"])]
        calls[row["api"]](row["body"].get("model", "unknown"))
        cost = seen.spans[-1].attributes.get("otelmw.cost.usd")
        flavor = "default" if row["api"] == "messages" else row["api"]
        try:
            usage = genai_prices.extract_usage(
                row["body"], provider_id=row["provider"], api_flavor=flavor
            )
            expected = pytest.approx(float(usage.calc_price().total_price))
        except LookupError:
            expected, unpriced = None, unpriced + 1
        if len(row["body"]["usage"].get("iterations", ())) > 1:  # genai-prices leaves these out
            assert cost > expected.expected, row
        else:
            assert cost == expected, row
    assert seen.metric("otelmw_unpriced_calls_total") == unpriced

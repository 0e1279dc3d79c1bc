"""What middleware can do to a client's calls, and what is refused because it cannot."""

# ruff: noqa: F401, F811 - fixtures are imported
import contextlib
import copy
import json
import time

import anthropic
import httpx2
import openai
import pytest

import otelmw
from tests.support.clients import HELLO, Api, api, chat, entered, got, is_async, read, server
from tests.support.model_server import call, fail, raw, say


async def whole(api, client):
    return api.text(await api.create(client))


async def whole_raw(api, client):
    return api.text(await got((await api.raw(client)).parse()))


async def whole_bytes(api, client):
    async with api.streaming_response(client) as response:
        return "".join(await api.lines(response))


async def streamed(api, client):
    return api.streamed_text(await read(await api.create(client, stream=True)))


async def streamed_raw(api, client):
    return api.streamed_text(await read(await got((await api.raw(client, stream=True)).parse())))


async def streamed_bytes(api, client):
    async with api.streaming_response(client, stream=True) as response:
        return "".join(await api.lines(response))


async def helped(api, client):
    async with api.helper(client) as helper:
        return api.text(await api.final(helper))


every_way = pytest.mark.parametrize(
    "ask", [whole, whole_raw, whole_bytes, streamed, streamed_raw, streamed_bytes, helped]
)


class Thrice(otelmw.ModelMiddleware):
    repeats = True

    async def process(self, ctx, call_next):
        for _ in range(2):
            with contextlib.suppress(Exception):
                return await call_next()
        await call_next()


class Shout(otelmw.ModelMiddleware):
    """Edits the reply in place."""

    holds_stream = True

    async def process(self, ctx, call_next):
        await call_next()
        self.edit(ctx.result)

    def edit(self, value):
        fields = getattr(value, "__dict__", {})
        fields.update({name: "LOUD" for name, item in fields.items() if item == "quiet"})
        for item in value if isinstance(value, list) else fields.values():
            self.edit(item)


@pytest.mark.parametrize("stream", [False, True])
async def test_edits_are_sent_and_the_callers_objects_stay_as_they_were(api, seen, stream):
    @otelmw.model_middleware
    async def edit(ctx, call_next):
        assert (ctx.streaming, ctx.options["top_p"]) == (stream, 0.2)
        assert api.input not in ctx.options
        json.dumps([ctx.messages, ctx.options])
        ctx.messages[0]["content"] = "edited"
        ctx.options["vendor"]["tags"].append("b")
        ctx.options["top_p"] = 0.3
        await call_next()

    given = {"messages": copy.deepcopy(HELLO), "extra_body": {"top_p": 0.2, "vendor": {"tags": []}}}
    before = copy.deepcopy(given)
    await api.create(seen.pipeline(edit).wrap(api.client()), stream=stream, **given)
    (sent,) = api.server.requests
    assert sent[api.input][0]["content"] == "edited"
    assert (sent["top_p"], sent["vendor"]) == (0.3, {"tags": ["b"]})
    assert given == before


async def test_an_earlier_reply_in_the_history_is_plain_data(server, seen, is_async):
    api = Api(server, "messages", is_async)
    earlier = await api.create(api.client())

    @otelmw.model_middleware
    async def edit(ctx, call_next):
        ctx.messages[0]["content"][0]["text"] = "edited"
        await call_next()

    history = [{"role": "assistant", "content": earlier.content}]
    await api.create(seen.pipeline(edit).wrap(api.client()), messages=history)
    assert server.requests[1]["messages"][0]["content"][0]["text"] == "edited"
    assert api.text(earlier) == "ok"


@every_way
async def test_a_refusal_sends_nothing(api, seen, ask):
    @otelmw.model_middleware
    async def refuse(ctx, call_next):
        raise otelmw.Denied("closed")

    with pytest.raises(otelmw.Denied):
        await ask(api, seen.pipeline(refuse).wrap(api.client()))
    assert (api.server.requests, seen.outcomes()) == ([], [(api.model, "denied")])


@every_way
async def test_a_cache_answers_in_the_form_that_was_asked_for(api, seen, ask):
    class Cache(otelmw.ModelMiddleware):
        holds_stream = True
        kept = None

        async def process(self, ctx, call_next):
            if self.kept is not None:
                raise otelmw.Respond(self.kept)
            await call_next()
            self.kept = ctx.result

    api.server.script = [say("remembered")]
    client = seen.pipeline(Cache()).wrap(api.client())
    assert "remembered" in await ask(api, client)
    assert "remembered" in await ask(api, client)
    assert seen.outcomes() == [(api.model, "ok")] * 2
    assert seen.metric("otelmw_tokens_total") == 120


async def test_an_answer_given_as_a_dict_gets_the_clients_type(api, seen):
    expected = await api.create(api.client())

    @otelmw.model_middleware
    async def cache(ctx, call_next):
        raise otelmw.Respond(expected.to_dict())

    reply = await api.create(seen.pipeline(cache).wrap(api.client()))
    assert (type(reply), reply.to_dict()) == (type(expected), expected.to_dict())


async def test_chunks_given_as_dicts_get_the_clients_types(api, seen):
    chunks = await read(await api.create(api.client(), stream=True))

    @otelmw.model_middleware
    async def cache(ctx, call_next):
        raise otelmw.Respond([chunk.to_dict() for chunk in chunks])

    assert await helped(api, seen.pipeline(cache).wrap(api.client())) == "ok"


@pytest.mark.parametrize("stream", [False, True])
async def test_a_raw_response_is_parsed_only_once(api, seen, stream):
    results = []

    class Keep(otelmw.ModelMiddleware):
        holds_stream = True

        async def process(self, ctx, call_next):
            await call_next()
            results.append(ctx.result[0] if stream else ctx.result)

    response = await api.raw(seen.pipeline(Keep()).wrap(api.client()), stream=stream)
    parsed = await got(response.parse())
    assert ((await read(parsed))[0] if stream else parsed) is results[0]


@every_way
async def test_a_changed_result_is_all_that_the_caller_gets(api, seen, ask):
    api.server.script = [say("quiet")]
    text = await ask(api, seen.pipeline(Shout()).wrap(api.client()))
    assert "LOUD" in text
    assert "quiet" not in text
    assert seen.metric("otelmw_tokens_total") == 120


@every_way
async def test_three_attempts_over_a_client_that_retries_make_three_requests(api, seen, ask):
    api.server.script = lambda body: fail(429, headers={"retry-after-ms": 1})
    with pytest.raises((openai.RateLimitError, anthropic.RateLimitError)):
        await ask(api, seen.pipeline(Thrice()).wrap(api.client(max_retries=2)))
    assert (len(api.server.requests), seen.outcomes()) == (3, [(api.model, "failed")])


@pytest.mark.parametrize("ask", [streamed, streamed_bytes, helped])
async def test_a_stream_that_breaks_before_its_first_chunk_is_repeated(api, seen, ask):
    api.server.script = [say("lost", cut_after=0), say("found")]
    assert "found" in await ask(api, seen.pipeline(Thrice()).wrap(api.client()))
    assert (seen.outcomes(), api.busy_connections()) == ([(api.model, "ok")], [])


@pytest.mark.parametrize(
    ("endpoint", "timeout"),
    [("chat", {}), ("responses", {"timeout": None}), ("messages", {"timeout": 60})],
)
async def test_a_deadline_bounds_the_request_and_its_retries(
    server, seen, is_async, endpoint, timeout
):
    @otelmw.model_middleware
    async def hurry(ctx, call_next):
        await ctx.within(0.25, call_next)

    api = Api(server, endpoint, is_async)
    server.script = lambda body: say("late", delay=9)
    client = api.client(max_retries=2)
    client._calculate_retry_timeout = lambda *args, **kwargs: 0
    with pytest.raises(otelmw.TimedOut):
        await api.create(seen.pipeline(hurry).wrap(client), **timeout)
    if not api.is_async:
        time.sleep(0.2)  # the thread that was left behind times out, and would try again
    assert len(api.server.requests) <= 1
    assert api.busy_connections() == []


@otelmw.tool_middleware
async def gate(ctx, call_next):
    await call_next()


@otelmw.model_middleware
async def meter(ctx, call_next):
    await call_next()


@pytest.mark.parametrize(
    ("endpoint", "options", "gap"),
    [
        ("chat", {"web_search_options": {}}, "tool:web_search"),
        ("responses", {"tools": [{"type": "web_search_preview_2025_03_11"}]}, "tool:web_search"),
        ("responses", {"extra_body": {"tools": [{"type": "mcp"}]}}, "tool:mcp"),
        ("responses", {"tools": [{"type": "shell", "environment": {"type": "x"}}]}, "tool:shell"),
        ("responses", {"background": True}, "model:background"),
        ("messages", {"tools": [{"type": "web_search_20250305"}]}, "tool:web_search"),
        ("messages", {"extra_body": {"mcp_servers": [{"name": "a"}]}}, "tool:mcp_toolset"),
    ],
)
async def test_what_middleware_cannot_reach_is_refused_until_named(
    server, seen, endpoint, options, gap
):
    api, pipeline = Api(server, endpoint, False), seen.pipeline(gate, meter)
    with pytest.raises(otelmw.Denied, match=gap):
        await api.create(pipeline.wrap(api.client()), **options)
    assert server.requests == []
    await api.create(pipeline.wrap(api.client(), unguarded=[gap]).copy(), **options)
    await api.create(seen.pipeline().wrap(api.client()), **options)
    assert [outcome for _, outcome in seen.outcomes()] == ["denied", "ok", "ok"]


async def test_the_callers_own_tools_are_a_gap_until_something_guards_them(api, seen):
    own = {"name": "a"} if api.endpoint == "messages" else {"type": "function", "name": "a"}
    tools = [own, {"type": "custom", "name": "b"}, {"type": "computer_20250124"}]
    pipeline = seen.pipeline(gate)
    client = pipeline.wrap(api.client(), unguarded=["tool:computer_*"])
    with pytest.raises(otelmw.Denied, match="gate cannot judge 'a', 'b':"):
        await api.create(client, tools=tools)
    assert api.server.requests == []
    pipeline.tool(print, name="a")
    executor = pipeline.executor(pipeline.tool(lambda: None, name="b"))
    await api.create(client, tools=tools)
    assert executor and seen.outcomes() == [(api.model, "denied"), (api.model, "ok")]


@pytest.mark.parametrize(
    ("gap", "use"),
    [
        ("images", lambda client: client.images.generate(prompt="x")),
        (
            "batches",
            lambda client: client.batches.create(
                completion_window="24h", endpoint="/v1/responses", input_file_id="f"
            ),
        ),
        ("untyped", lambda client: client.post("/responses", cast_to=httpx2.Response, body={})),
    ],
)
async def test_billed_calls_that_are_not_read_are_refused_until_named(chat, seen, gap, use):
    chat.server.script = [raw({})]
    pipeline = seen.pipeline(meter)
    assert f"model:{gap}: meter cannot bind" in str(pipeline.explain(chat.client()))
    with pytest.raises(otelmw.Denied, match=gap):
        await got(use(pipeline.wrap(chat.client())))
    await got(use(pipeline.wrap(chat.client(), unguarded=[gap])))
    assert (len(chat.server.requests), seen.outcomes()) == (1, [(gap, "denied"), (gap, "ok")])
    assert seen.metric("otelmw_unpriced_calls_total") == 1


@pytest.mark.parametrize("is_azure", [False, True])
@pytest.mark.parametrize(
    "connect",
    [lambda client: client.responses.connect(), lambda client: client.realtime.connect(model="m")],
)
async def test_a_websocket_is_refused_before_it_opens(chat, seen, is_azure, connect):
    azure = openai.AsyncAzureOpenAI if chat.is_async else openai.AzureOpenAI
    endpoint = {"azure_endpoint": chat.server.root, "api_key": "test", "api_version": "1"}
    client = seen.pipeline(meter).wrap(azure(**endpoint) if is_azure else chat.client())
    with pytest.raises(otelmw.Denied, match="model:websocket"):
        async with entered(connect(client)):
            pass
    assert seen.outcomes() == [("websocket", "denied")]


def test_anthropics_tool_runner_is_refused_until_named(server, seen):
    pipeline = seen.pipeline(gate)

    @anthropic.beta_tool
    @pipeline.tool
    def balance(account: str) -> str:
        """Look up a balance."""
        return "12"

    def run(**options):
        client = pipeline.wrap(anthropic.Anthropic(base_url=server.root, api_key="k"), **options)
        runner = client.beta.messages.tool_runner
        return runner(model="m", max_tokens=9, messages=HELLO, tools=[balance]).until_done()

    server.script = [call(("balance", {"account": "a"})), say("12")]
    with pytest.raises(otelmw.Denied, match="tool_runner"):
        run()
    assert run(unguarded=["tool_runner"]).content[0].text == "12"
    assert seen.outcomes()[1:] == [("m", "ok"), ("balance", "ok"), ("m", "ok")]

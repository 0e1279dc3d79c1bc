"""The real `openai` and `anthropic` clients behind one face, so that a test is written once."""

import asyncio
import gc
import inspect
import ssl
import sys
from contextlib import asynccontextmanager

import anthropic
import openai
import pytest

from tests.support.model_server import ModelServer

HELLO = [{"role": "user", "content": "hello"}]
_NO_CERTIFICATES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading them is slow, for each client


class Api:
    """One endpoint of one client. Tests await everything, whether or not the client is async."""

    def __init__(self, server, endpoint, is_async):
        self.server, self.endpoint, self.is_async = server, endpoint, is_async
        self.model = "claude-sonnet-4-6" if endpoint == "messages" else "gpt-4o"
        self.input = "input" if endpoint == "responses" else "messages"
        self.clients = []
        library = anthropic if endpoint == "messages" else openai
        #: `httpx` under older releases.
        self.http = sys.modules[library.DefaultHttpxClient.__base__.__module__.partition(".")[0]]
        self.lost_connection = library.APIConnectionError, self.http.RemoteProtocolError

    def client(self, **options):
        if self.endpoint == "messages":
            kind = anthropic.AsyncAnthropic if self.is_async else anthropic.Anthropic
        else:
            kind = openai.AsyncOpenAI if self.is_async else openai.OpenAI
        url = self.server.root if self.endpoint == "messages" else self.server.url
        http = self.http.AsyncClient if self.is_async else self.http.Client
        options["http_client"] = http(verify=_NO_CERTIFICATES)
        self.clients.append(kind(base_url=url, api_key="test", **{"max_retries": 0, **options}))
        return self.clients[-1]

    def resource(self, client):
        return (
            client.chat.completions if self.endpoint == "chat" else getattr(client, self.endpoint)
        )

    def arguments(self, messages=HELLO, **options):
        required = {"max_tokens": 50} if self.endpoint == "messages" else {}
        return {"model": self.model, self.input: messages, **required, **options}

    async def create(self, client, **options):
        return await got(self.resource(client).create(**self.arguments(**options)))

    async def raw(self, client, **options):
        return await got(
            self.resource(client).with_raw_response.create(**self.arguments(**options))
        )

    def streaming_response(self, client, **options):
        create = self.resource(client).with_streaming_response.create
        return entered(create(**self.arguments(**options)))

    def helper(self, client, **options):
        return entered(self.resource(client).stream(**self.arguments(**options)))

    async def final(self, helper):
        name = {"chat": "completion", "responses": "response", "messages": "message"}
        return await got(getattr(helper, f"get_final_{name[self.endpoint]}")())

    async def lines(self, response):
        return await read(response.iter_lines())

    def text(self, reply):
        if self.endpoint == "chat":
            return reply.choices[0].message.content
        return reply.output_text if self.endpoint == "responses" else reply.content[0].text

    def streamed_text(self, chunks):
        if self.endpoint == "chat":
            return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
        if self.endpoint == "responses":
            return "".join(c.delta for c in chunks if c.type == "response.output_text.delta")
        return "".join(c.delta.text for c in chunks if c.type == "content_block_delta")

    def busy_connections(self):
        pools = (client._client._transport._pool for client in self.clients)
        return [one for pool in pools for one in pool.connections if not one.is_idle()]


async def got(value):
    return await value if inspect.isawaitable(value) else value


async def read(stream):
    return [item async for item in stream] if hasattr(stream, "__aiter__") else list(stream)


async def first(stream):
    return await anext(stream) if hasattr(stream, "__aiter__") else next(stream)


@asynccontextmanager
async def entered(manager):
    if hasattr(manager, "__aenter__"):
        async with manager as value:
            yield value
    else:
        with manager as value:
            yield value


async def collected(seen):
    """Wait until streams that were dropped have ended their calls."""
    for _ in range(200):
        if seen.spans and not seen.metric("otelmw_calls_in_flight"):
            return
        await asyncio.sleep(0.005)
        if not seen.spans:
            gc.collect()


@pytest.fixture
def server():
    with ModelServer() as running:
        yield running


@pytest.fixture(params=[False, True], ids=["sync", "async"])
def is_async(request):
    return request.param


async def _closing(api):
    yield api
    for client in api.clients:
        await got(client.close())


@pytest.fixture(params=["chat", "responses", "messages"])
async def api(request, server, is_async):
    async for one in _closing(Api(server, request.param, is_async)):
        yield one


@pytest.fixture
async def chat(server, is_async):
    async for one in _closing(Api(server, "chat", is_async)):
        yield one

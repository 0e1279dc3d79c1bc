"""Connects a real MCP client to a server in this process, over HTTP or over stdio's pipes.

The server gets an empty context, so that only what is on the wire reaches it.
"""

import asyncio
import contextvars
import json
import os
import socket
from contextlib import asynccontextmanager

import fastmcp
import httpx2
import mcp
import uvicorn
from fastmcp.client.transports import ClientTransport, StreamableHttpTransport
from fastmcp.server.auth import AccessToken, TokenVerifier
from mcp.client.streamable_http import streamable_http_client
from mcp.server.auth.settings import AuthSettings
from mcp.server.mcpserver import MCPServer
from mcp.server.stdio import stdio_server

import otelmw

#: The `request_context` keywords under which a stdio server is started.
started_as = contextvars.ContextVar("started_as", default=None)


class Tokens(TokenVerifier):
    """Accepts a token that is its own claims, as hex of JSON."""

    async def verify_token(self, token):
        claims = json.loads(bytes.fromhex(token))
        return AccessToken(token=token, client_id="tests", scopes=[], claims=claims)


def token_for(**claims):
    return json.dumps(claims).encode().hex()


def new_server(library, *functions, auth=False):
    if library == "fastmcp":
        server = fastmcp.FastMCP("books", auth=Tokens() if auth else None)
    elif auth:
        settings = AuthSettings(issuer_url="http://127.0.0.1", resource_server_url=None)
        server = MCPServer("books", token_verifier=Tokens(), auth=settings, log_level="WARNING")
    else:
        server = MCPServer("books", log_level="WARNING")
    for function in functions:
        server.add_tool(function)
    return server


def _apart(coroutine):
    return asyncio.create_task(coroutine, context=contextvars.Context())


@asynccontextmanager
async def http_url(server):
    is_fast = isinstance(server, fastmcp.FastMCP)
    app = server.http_app() if is_fast else server.streamable_http_app()
    web = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", lifespan="on"))
    stop = asyncio.Event()
    web.main_loop = stop.wait
    with socket.socket(proto=socket.IPPROTO_TCP) as listener:
        listener.bind(("127.0.0.1", 0))
        listener.listen(256)
        serving = _apart(web._serve([listener]))  # `serve` would take over the signal handlers
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        finally:
            stop.set()
            await serving


def _http_client(**options):
    return httpx2.AsyncClient(**{**options, "verify": False, "trust_env": False, "timeout": 60})


@asynccontextmanager
async def _http_streams(url, headers):
    async with _http_client(headers=headers) as http:  # noqa: SIM117
        async with streamable_http_client(url, http_client=http) as streams:
            yield streams


class _Pipe:
    """Lines of text through a pipe of the operating system."""

    async def open(self):
        loop, (out, into) = asyncio.get_running_loop(), os.pipe()
        self._lines = asyncio.StreamReader(limit=2**24)
        protocol = asyncio.StreamReaderProtocol(self._lines)
        await loop.connect_read_pipe(lambda: protocol, os.fdopen(out, "rb"))
        self.end, _ = await loop.connect_write_pipe(asyncio.Protocol, os.fdopen(into, "wb"))
        return self

    def __aiter__(self):
        return aiter(self._lines)

    async def write(self, text):
        self.end.write(text.encode())

    async def flush(self):
        pass


@asynccontextmanager
async def _stdio_streams(server):
    """Both ends frame their messages with the SDK's stdio transport."""
    requests, replies = await _Pipe().open(), await _Pipe().open()

    async def serve(fields):
        low = getattr(server, "_lowlevel_server", None) or server._mcp_server
        try:
            with otelmw.request_context(**fields):
                async with stdio_server(requests, replies) as streams:
                    await low.run(*streams, low.create_initialization_options())
        finally:
            replies.end.close()

    serving = _apart(serve(started_as.get() or {}))
    async with stdio_server(replies, requests) as (read, write):
        try:
            yield read, write
        finally:
            requests.end.close()
            await write.aclose()
            await serving


class _Stdio(ClientTransport):
    def __init__(self, server):
        self._server = server

    @asynccontextmanager
    async def connect_session(self, *, transport_options=None, **options):
        async with _stdio_streams(self._server) as streams:  # noqa: SIM117
            async with mcp.ClientSession(*streams, **options) as session:
                yield session


def new_client(library, where, token=None, **options):
    """`where` is a URL, or a server to reach over stdio."""
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    if library == "mcp":
        is_url = isinstance(where, str)
        streams = _http_streams(where, headers) if is_url else _stdio_streams(where)
        return mcp.Client(streams, **options)
    if not isinstance(where, str):
        return fastmcp.Client(_Stdio(where), **options)
    transport = StreamableHttpTransport(where, headers, httpx_client_factory=_http_client)
    return fastmcp.Client(transport, **options)


async def call(client, name, arguments=None, **options):
    """The protocol's own result, from either library's client."""
    send = getattr(client, "call_tool_mcp", client.call_tool)
    return await send(name, arguments or {}, **options)


def text_of(result):
    return "\n".join(block.text for block in result.content)

"""A server and an agent, each for a process of its own: LIBRARY serve|ask stdio|PORT."""

import asyncio
import os
import socket
import sys
import time

import otelmw
from otelmw.policies import Authorize

library, role, where = sys.argv[1:]
os.environ |= {"FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_SHOW_SERVER_BANNER": "false"}
CLERK = {"tenant": "acme", "user": "u1", "roles": ["clerk"]}


def get_invoice() -> str:
    return "paid"


def refund() -> str:
    return "refunded"


class Tokens:
    async def verify_token(self, token):
        from mcp.server.auth.provider import AccessToken

        return AccessToken(token=token, client_id="agent", scopes=[], claims=CLERK)


def new_server(has_tokens):
    if library == "fastmcp":
        from fastmcp import FastMCP
        from fastmcp.server.auth import TokenVerifier

        verifier = type("Verifier", (Tokens, TokenVerifier), {})()
        return FastMCP("books", auth=verifier if has_tokens else None)
    from mcp.server.auth.settings import AuthSettings
    from mcp.server.mcpserver import MCPServer

    auth = AuthSettings(issuer_url="http://127.0.0.1", resource_server_url=None)
    return MCPServer("books", **{"token_verifier": Tokens(), "auth": auth} if has_tokens else {})


def serve():
    otelmw.setup("books")
    pipeline = otelmw.Pipeline(Authorize(roles={"clerk": ["get_*"]}))
    server = new_server(where != "stdio")
    server.add_tool(get_invoice)
    server.add_tool(refund)
    if where == "stdio":
        with otelmw.request_context(**CLERK):
            pipeline.wrap(server).run()
    else:
        pipeline.wrap(server, identity=lambda token: token.claims)
        server.run("streamable-http", host="127.0.0.1", port=int(where))


def new_client():
    command = {"command": sys.executable, "args": [__file__, library, "serve", "stdio"]}
    url, env = f"http://127.0.0.1:{where}/mcp", dict(os.environ)
    if library == "fastmcp":
        from fastmcp.client import Client, StdioTransport

        if where == "stdio":
            return Client(StdioTransport(**command, env=env, keep_alive=False))
        return Client(url, auth="a-token")
    import httpx2
    from mcp import Client, StdioServerParameters
    from mcp.client.streamable_http import streamable_http_client

    if where == "stdio":
        return Client(StdioServerParameters(**command, env=env))
    http = httpx2.AsyncClient(headers={"Authorization": "Bearer a-token"}, trust_env=False)
    return Client(streamable_http_client(url, http_client=http))


def wait_for_server():
    while where != "stdio":
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", int(where))) == 0:
                return
        time.sleep(0.05)


async def ask():
    otelmw.setup("agent")
    pipeline = otelmw.Pipeline()
    client = pipeline.wrap(new_client())
    send = getattr(client, "call_tool_mcp", client.call_tool)

    @pipeline.agent
    async def finance():
        return [(await send(name, {})).is_error for name in ("get_invoice", "refund")]

    wait_for_server()
    async with client:
        with otelmw.request_context(tenant="globex", roles=["manager"], correlation_id="req-1"):
            assert await finance() == [False, True]


serve() if role == "serve" else asyncio.run(ask())

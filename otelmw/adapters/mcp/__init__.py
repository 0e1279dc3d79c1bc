"""The MCP SDK: servers, clients and sessions, guarded in place. FastMCP builds on this package."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from mcp import Client, ClientSession
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError, UnexpectedToolError
from pydantic import ValidationError

from otelmw.adapters.binding import Binding
from otelmw.adapters.coverage import ANY_NAME, Seam
from otelmw.adapters.mcp.clients import guard_calls, guard_session
from otelmw.adapters.mcp.results import Form
from otelmw.adapters.mcp.servers import IdentityFunction, ServerGuard, ServerKind


def _is_bad_arguments(error: Exception) -> bool:
    is_deliberate = isinstance(error, ToolError) and not isinstance(error, UnexpectedToolError)
    return is_deliberate and isinstance(error.__cause__, ValidationError)


_KIND = ServerKind(
    Form(), get_access_token, lambda name: ToolError(f"Unknown tool: {name}"), _is_bad_arguments
)


def supports(target: object) -> bool:
    return isinstance(target, MCPServer | Client | ClientSession)


def seams(target: object) -> Iterator[Seam]:
    if isinstance(target, MCPServer):
        yield from (Seam("tool", tool.name) for tool in target._tool_manager.list_tools())
    else:
        yield Seam("tool", ANY_NAME)


def wrap(target: Any, binding: Binding, *, identity: IdentityFunction | None = None) -> Any:
    if isinstance(target, MCPServer):
        if guard := ServerGuard.claim(target, _KIND, binding, identity):
            _guard_server(target, guard)
        return target
    refuse_identity(identity)
    if isinstance(target, ClientSession):
        guard_session(target, binding)
        return target
    if own := binding.claim(target):
        _guard_client(target, own)
    try:
        session = target.session
    except RuntimeError:  # it is not connected yet
        return target
    guard_session(session, binding)
    return target


def refuse_identity(identity: object) -> None:
    if identity is not None:
        raise TypeError("identity= is for servers; a client takes it from request_context()")


def _guard_server(server: Any, guard: ServerGuard) -> None:
    """`call_tool` is inside all of the server's middleware, and takes direct calls too."""
    original = server.call_tool

    @functools.wraps(original)
    async def call_tool(name: str, arguments: dict[str, Any], context: Any = None) -> Any:
        tool, request = server._tool_manager.get_tool(name), None
        with suppress(ValueError):  # a context that was made outside any request
            request = context and context.request_context
        ctx = await guard.open(name, tool, arguments, request)
        schema = tool and tool.output_schema
        return await guard.run(ctx, lambda judged: original(name, judged, context), schema)

    server.call_tool = call_tool


def _guard_client(client: Any, binding: Binding) -> None:
    build = client._build_session

    async def build_session(*args: Any, **kwargs: Any) -> ClientSession:
        session: ClientSession = await build(*args, **kwargs)
        guard_session(session, binding)
        return session

    client._build_session = build_session
    guard_calls(client, "call_tool", binding)

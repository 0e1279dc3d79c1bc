"""What `wrap` takes of the SDK, and how its own server is called."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from mcp import Client, ClientSession
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError, UnexpectedToolError
from pydantic import ValidationError

from otelmw.adapters.base import ANY_NAME, Plan, Seam
from otelmw.adapters.mcp import clients, servers
from otelmw.adapters.mcp.results import Form


def supports(target: object) -> bool:
    return isinstance(target, MCPServer | Client | ClientSession)


def seams(target: object) -> Iterator[Seam]:
    if isinstance(target, MCPServer):
        tools = target._tool_manager.list_tools()
        yield from (Seam("tool", tool.name, schema=tool.parameters) for tool in tools)
    else:
        yield Seam("tool", ANY_NAME)


def wrap(target: Any, plan: Plan, *, identity: servers.IdentityFunction | None = None) -> Any:
    return (servers if isinstance(target, MCPServer) else clients).wrap(target, plan, identity)


async def serve(
    plan: Plan, server: Any, method: Any, /, name: str, arguments: Any, context: Any = None
) -> Any:
    if servers.plan_of(server) is None:
        return await method(name, arguments, context)
    tool, request = server._tool_manager.get_tool(name), None
    with suppress(ValueError):  # a context that was made outside any request
        request = context and context.request_context
    call = await _ServerCall.open(server, name, tool, arguments, request)
    return await call.run(lambda judged: method(name, judged, context))


class _ServerCall(servers.ServerCall):
    form, access_token = Form(), staticmethod(get_access_token)

    def unknown_tool(self, name: str) -> Exception:
        return ToolError(f"Unknown tool: {name}")

    def is_bad_arguments(self, error: Exception) -> bool:
        is_deliberate = isinstance(error, ToolError) and not isinstance(error, UnexpectedToolError)
        return is_deliberate and isinstance(error.__cause__, ValidationError)

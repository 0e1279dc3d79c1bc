"""The MCP SDK: servers, clients and sessions. FastMCP builds on this package.

A server's `call_tool` is inside all of its middleware, and takes direct calls too. A server is
another party, so it never comes under an enclosing call. A client's `call_tool` is one call,
however many requests it takes, and every request leaves through its session's `send_request`, which
adds the trace. A session keeps the tools that it has listed, as policies need their schemas.
"""

from typing import Any

from otelmw.adapters.base import Context, EntryPoint, Twins, own_plan
from otelmw.core.offered import note_guarded


def listed_tools(session: object) -> dict[str, Any]:
    found: dict[str, Any] = vars(session).setdefault("_otelmw_tools", {})
    return found


async def _note_tools(session: Any, list_tools: Any, /, *args: Any, **kwargs: Any) -> Any:
    page = await list_tools(*args, **kwargs)
    listed_tools(session).update(tools := {tool.name: tool for tool in page.tools})
    note_guarded(session, own_plan(session), tools)
    return page


def is_calling(ctx: Context | None, tool: str) -> bool:
    """Whether `ctx` is a call of this tool. Hosts may put a server's name before a tool's."""
    name = ctx.name if ctx is not None and ctx.layer == "tool" else ""
    return name == tool or name.endswith((f"_{tool}", f".{tool}"))


def _is_twin(name: str, ctx: Context | None) -> bool:
    operation, _, tool = name.rpartition(" ")
    return operation == "MCP send tools/call" and is_calling(ctx, tool)


ENTRY_POINTS = (
    EntryPoint("mcp.server.mcpserver:MCPServer.call_tool", ".wrapping:serve", "tool"),
    EntryPoint("mcp.client.client:Client.call_tool", ".clients:call_tool", "tool"),
    EntryPoint("mcp.client.client:Client.session", ".clients:session_of"),
    EntryPoint("mcp.client.session:ClientSession.send_request", ".clients:send_request", "tool"),
    EntryPoint("mcp.client.session:ClientSession.list_tools", _note_tools, hooked_on="class"),
)
PRIVATE_NAMES = {"_tool_manager": "lists a server's tools without an event loop"}
TWIN_SPANS = [Twins("mcp-python-sdk", _is_twin, keeps_current=True)]

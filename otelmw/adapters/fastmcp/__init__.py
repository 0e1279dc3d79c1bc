"""FastMCP: servers and clients. `mcp` describes what they share with the SDK's.

A server's `call_tool` runs its middleware, which ends by calling `call_tool` again without any.
That second call is the tool call. The first only records what the middleware has answered itself.
"""

from otelmw.adapters.base import Context, EntryPoint, ToolCall, Twins
from otelmw.adapters.mcp import is_calling


def _is_twin(name: str, ctx: Context | None) -> bool:
    operation, _, tool = name.partition(" ")
    aliases = getattr(ToolCall.current(), "aliases", None)
    is_same = is_calling(ctx, tool) if aliases is None else tool in aliases
    return operation in ("tools/call", "delegate") and is_same


ENTRY_POINTS = (
    EntryPoint("fastmcp.server.server:FastMCP.call_tool", ".servers:serve", "tool"),
    EntryPoint("fastmcp.server.server:FastMCP.get_tool", ".servers:get_tool"),
    EntryPoint("fastmcp.client.client:Client.call_tool_mcp", "..mcp.clients:call_tool", "tool"),
    EntryPoint("fastmcp.client.client:Client.session", "..mcp.clients:session_of"),
)
PRIVATE_NAMES = {
    "_server _original_name _backend_name": "what a mounted or proxied tool passes its call to",
    "_extensions _matches_tool_cache_settings _call_tool_settings": "what gets around policies",
}
TWIN_SPANS = [Twins("fastmcp", _is_twin, keeps_current=True)]

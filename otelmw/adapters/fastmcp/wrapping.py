"""What `wrap` takes of FastMCP, and what middleware can do at each tool."""

from collections.abc import Iterator
from typing import Any

from fastmcp import Client, FastMCP
from fastmcp.server.middleware import Middleware

from otelmw.adapters.base import ANY_NAME, Plan, Seam, adopt
from otelmw.adapters.fastmcp.servers import bypasses
from otelmw.adapters.mcp import clients, servers
from otelmw.adapters.mcp.servers import IdentityFunction
from otelmw.core import onion


def supports(target: object) -> bool:
    return isinstance(target, FastMCP | Client)


def seams(target: Any) -> Iterator[Seam]:
    is_server = isinstance(target, FastMCP)
    if is_server and not target.transforms:
        for tool in onion.finish_sync(target.local_provider.list_tools()):
            yield from bypasses(target, tool) or [Seam("tool", tool.name, schema=tool.parameters)]
    if not is_server or target.transforms or len(target.providers) > 1:
        yield Seam("tool", ANY_NAME)  # their names take a connection or an event loop to find


def wrap(target: Any, plan: Plan, *, identity: IdentityFunction | None = None) -> Any:
    return (servers if isinstance(target, FastMCP) else clients).wrap(target, plan, identity)


def native(plan: Plan, *, identity: IdentityFunction | None = None) -> Middleware:
    """For `FastMCP(middleware=[...])` or `server.add_middleware(...)`."""
    return _Wrapping(plan, identity)


class _Wrapping(Middleware):
    """Wraps its server, so that policies are innermost wherever it stands in the list."""

    def __init__(self, plan: Plan, identity: IdentityFunction | None) -> None:
        self._plan, self._identity = plan, identity
        self._servers: list[FastMCP] = []

    async def on_call_tool(self, context: Any, call_next: Any) -> Any:
        if (server := context.fastmcp_context.fastmcp) not in self._servers:
            adopt(self._plan, list(seams(server)))
            self._servers.append(wrap(server, self._plan, identity=self._identity))
        return await call_next(context)

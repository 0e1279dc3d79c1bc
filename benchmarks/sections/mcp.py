"""One tool call to an in-process MCP server, beside the library's built-in tracing."""

import asyncio
from collections.abc import Iterator
from functools import partial
from typing import Any

import fastmcp
import mcp
from mcp.server.mcpserver import MCPServer

from benchmarks.harness import LOOP, Case, Repeat, awaited
from benchmarks.hosts import SINK, compare, floor_span, install_provider, no_provider
from benchmarks.tables import Comparison

_LIBRARIES = (
    # At its default level, this server turns on the logging of every audit record.
    ("MCP SDK", partial(MCPServer, log_level="WARNING"), mcp.Client, 1),
    ("FastMCP", fastmcp.FastMCP, fastmcp.Client, 3),
)
_connections: list[asyncio.Task[None]] = []


async def get_invoice(invoice_id: str) -> dict[str, str]:
    with floor_span("execute_tool"):
        return {"id": invoice_id}


async def _connect(client: Any) -> None:
    """A client must close in the task that opened it, so a task holds it until the loop ends."""
    is_open = asyncio.Event()

    async def hold() -> None:
        async with client:
            is_open.set()
            await asyncio.Event().wait()

    _connections.append(asyncio.create_task(hold()))
    await is_open.wait()


def _work(make_server: Any, make_client: Any, wrapped: bool) -> Repeat:
    server = make_server("finance")
    server.add_tool(get_invoice)
    client = make_client(server)
    if wrapped:
        SINK.pipeline().wrap(server)
        SINK.pipeline().wrap(client)
    LOOP.run(_connect(client))

    async def call() -> None:
        with floor_span("execute_tool"):
            await client.call_tool("get_invoice", {"invoice_id": "17"})

    return awaited(call)


def comparisons(peers: bool) -> Iterator[Comparison]:
    install_provider()
    for name, make_server, make_client, own_spans in _LIBRARIES:
        plain, wrapped = (_work(make_server, make_client, each) for each in (False, True))
        yield compare(
            Case(plain, SINK, 0, no_provider),
            # The library's span of the request stays, as the parent of the server's record.
            {f"{name}, client and server": Case(wrapped, SINK, 3)},
            {"built-in": Case(plain, SINK, own_spans)},
            seconds=8,
        )

"""One tool call to an in-process MCP server, beside the library's built-in tracing."""

import asyncio
from collections.abc import Iterator
from functools import partial
from typing import Any

import fastmcp
import mcp
from mcp.server.mcpserver import MCPServer

import otelmw
from benchmarks.harness import (
    LOOP,
    Case,
    Comparison,
    Repeat,
    awaited,
    bare,
    peer,
)
from benchmarks.hosts import compare, floor_call

_connections: list[asyncio.Task[None]] = []


async def get_invoice(invoice_id: str) -> dict[str, str]:
    floor_call("tool")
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


def _work(server: Any, make_client: Any, both_ends: bool, wrapped: bool) -> Repeat:
    server.add_tool(get_invoice)
    client = make_client(server)
    if wrapped:
        otelmw.Pipeline().wrap(server)
    if wrapped and both_ends:
        otelmw.Pipeline().wrap(client)
    LOOP.run(_connect(client))

    async def call() -> None:
        if both_ends:
            floor_call("tool")
        await client.call_tool("get_invoice", {"invoice_id": "17"})

    return awaited(call)


def _comparison(name: str, server: Any, client: Any, both_ends: bool, own_spans: int) -> Comparison:
    plain, wrapped = (_work(server(), client, both_ends, each) for each in (False, True))
    ours = Case(wrapped, 3 if both_ends else 2)
    return compare(
        name, bare(plain), ours, {"built-in": peer(plain, own_spans)}, seconds=12, kept=1
    )


def comparisons(peers: bool) -> Iterator[Comparison]:
    """Each is wrapped at the ends that its library traces in one process."""
    # At its default level, this server turns on the logging of every audit record.
    quiet_server = partial(MCPServer, log_level="WARNING")
    yield _comparison("MCP SDK server, a call", quiet_server, mcp.Client, False, 1)
    yield _comparison("FastMCP client and server, a call", fastmcp.FastMCP, fastmcp.Client, True, 3)

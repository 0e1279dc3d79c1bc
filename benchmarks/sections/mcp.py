"""One tool call to an in-process MCP server, beside the library's built-in tracing."""

import asyncio
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any

import fastmcp
import mcp
from mcp.server.mcpserver import MCPServer

from benchmarks.harness import LOOP, Case, Repeat, awaited
from benchmarks.hosts import SINK, compare, floor_span, install_provider, no_provider
from benchmarks.tables import Comparison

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


def _work(server: Any, make_client: Any, both_ends: bool, wrapped: bool) -> Repeat:
    server.add_tool(get_invoice)
    client = make_client(server)
    if wrapped:
        SINK.pipeline().wrap(server)
    if wrapped and both_ends:
        SINK.pipeline().wrap(client)
    LOOP.run(_connect(client))

    async def call() -> None:
        with floor_span("execute_tool") if both_ends else nullcontext():
            await client.call_tool("get_invoice", {"invoice_id": "17"})

    return awaited(call)


def _comparison(name: str, server: Any, client: Any, both_ends: bool, own_spans: int) -> Comparison:
    plain, wrapped = (_work(server(), client, both_ends, each) for each in (False, True))
    return compare(
        Case(plain, SINK, 0, no_provider),
        # The library's span of the request stays, as the parent of the server's record.
        {name: Case(wrapped, SINK, 3 if both_ends else 2)},
        {"built-in": Case(plain, SINK, own_spans)},
        seconds=8,
    )


def comparisons(peers: bool) -> Iterator[Comparison]:
    """Each is wrapped at the ends that its library traces in one process."""
    install_provider()
    # At its default level, this server turns on the logging of every audit record.
    quiet_server = partial(MCPServer, log_level="WARNING")
    yield _comparison("MCP SDK server, a call", quiet_server, mcp.Client, False, 1)
    yield _comparison("FastMCP client and server, a call", fastmcp.FastMCP, fastmcp.Client, True, 3)

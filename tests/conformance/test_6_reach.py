"""Whatever runs inside a guarded call is guarded, however a tool comes to it."""

import asyncio
import functools
import importlib
import threading
from concurrent.futures import ThreadPoolExecutor

import mcp
import pytest

import otelmw
from tests.conformance import elsewhere
from tests.conformance.driver import Endpoint
from tests.conformance.harness import (
    ASYNC,
    CHAT,
    REFUND,
    REPLY_COST,
    Host,
    check,
    run_node,
    shape,
    tool_node,
)
from tests.conformance.test_3_control_flow import at_refund
from tests.support.clients import HELLO
from tests.support.mcp_wire import new_server
from tests.support.model_server import call, say

REFUSED = tool_node("refund", "denied")
CLERK = run_node("ok", CHAT, REFUSED, CHAT, name="clerk")
CLERKS_REPLIES = call(REFUND), say("I may not.")


def as_tool(host, work):
    """`work` is a coroutine function. LangChain's blocking modes take only plain functions."""
    if host.mode in ASYNC or not host.driver.key.startswith("lang"):

        async def consult() -> str:
            """Ask the clerk."""
            return str(await work())
    else:

        def consult() -> str:
            """Ask the clerk."""
            return str(asyncio.run(work()))

    return consult


def another_host(host):
    if host.driver.key.startswith("lang"):
        driver = importlib.import_module("tests.conformance.drivers.adk").Adk()
    else:
        driver = importlib.import_module("tests.conformance.drivers.langchain").CreateAgent()
    return Host(driver, host.mode if host.mode in driver.modes else "async", host.server, host.seen)


def reaching(way, host, build, use):
    """A coroutine function that comes to what `build` makes, and awaits `use` of it."""
    named = build()
    if way == "named":
        return lambda: use(named)
    if way == "imported":
        elsewhere.agent = named
        return lambda: use(importlib.import_module(elsewhere.__name__).agent)
    if way in ("built", "another_hosts"):
        return lambda: use(build())
    if way == "cached":
        cached = functools.cache(build)
        cached()
        return lambda: use(cached())

    def blocking():
        return asyncio.run(use(named))

    async def on_a_thread():
        if way == "executor":
            return await asyncio.get_running_loop().run_in_executor(None, blocking)
        if way == "pool":
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(blocking).result()
        thread = threading.Thread(target=blocking)
        thread.start()
        return thread.join()

    return on_a_thread


async def consulted(host, work, *replies):
    """The calls under a tool that does `work`. Those of a bare thread are roots of their own."""
    host.script(call(("consult", {})), *replies, say("Done."))
    agent = host.guarded([as_tool(host, work)], at_refund(otelmw.Denied("unauthorized")))
    with host.identity(tenant="acme"):
        assert (await host.ask(agent)).endswith("Done.")
    *others, outer = sorted(shape(host.seen.tree()), key=lambda node: "consult" in str(node))
    (tool,) = [outer] if host.driver.tools_only else [n for n in outer[2] if n != CHAT]
    assert tool[:2] == ("execute_tool consult", "ok")
    return tool[2], others


WAYS = ("named", "imported", "built", "cached", "another_hosts", "pool", "executor", "thread")


@check(
    "Agents and clients are guarded however a tool reaches them",
    tool_layer=True,
    needs="local_tools",
    cases=WAYS,
)
async def test_reach(host, books, seen, case):
    inner = another_host(host) if case == "another_hosts" or host.driver.tools_only else host

    def build():
        client, server = Endpoint(host.server.url).sync_client(), new_server("mcp", books.refund)
        return inner.build(books.tools, name="clerk"), client, server

    async def use(parts):
        agent, client, server = parts
        await inner.ask(agent)
        client.chat.completions.create(model="gpt-4o", messages=HELLO)
        async with mcp.Client(server) as session:
            return await session.call_tool(*REFUND)

    work = reaching(case, host, build, use)
    nested, apart = await consulted(host, work, *CLERKS_REPLIES, say())
    assert books.ran == []
    # Strands has OpenTelemetry's own context follow every thread, so its spans may nest.
    assert nested + (apart if case == "thread" else []) == [CLERK, CHAT, REFUSED]
    assert host.cost() == pytest.approx((3 if host.driver.tools_only else 5) * REPLY_COST)
    tenants = {each.get("tenant") for each in seen.audit if each["name"] in ("clerk", "refund")}
    assert tenants == {None if case == "thread" else "acme"}


@check("`unguarded()` exempts an agent, but not a wrapped one", cases=("plain", "wrapped"))
async def test_exempt(host, books, case):
    clerk = host.build(books.tools, name="clerk")
    if case == "wrapped":
        clerk = host.driver.wrap(host.pipeline(at_refund(otelmw.Denied("own"))), clerk)

    async def work():
        with otelmw.unguarded():
            return await host.ask(clerk)

    nested, _ = await consulted(host, work, *CLERKS_REPLIES)
    if case == "wrapped":
        assert (nested, books.ran) == ([CLERK], [])
        assert ("refund", "denied", "own") in host.ends("tool")
    else:
        assert (nested, books.ran) == ([], [("refund", 30)])


@check("An agent is guarded inside a decorated function", cases=("direct", "executor"))
async def test_inside_a_function(host, books, seen, case):
    @host.pipeline(at_refund(otelmw.Denied("unauthorized"))).agent
    async def finance():
        build = functools.partial(host.build, books.tools, name="clerk")
        return await reaching("built" if case == "direct" else case, host, build, host.ask)()

    host.script(*CLERKS_REPLIES)
    await finance()
    assert (seen.tree(), books.ran) == ([run_node("ok", CLERK)], [])


@check("`instrument` guards an agent, and `uninstrument` leaves it as it was")
async def test_instrument(host, books, seen):
    clerk = host.build(books.tools, name="clerk")
    host.script(*CLERKS_REPLIES, *CLERKS_REPLIES)
    otelmw.instrument(host.pipeline(at_refund(otelmw.Denied("unauthorized"))))
    try:
        await host.ask(clerk)
    finally:
        otelmw.uninstrument()
    assert (seen.tree(), books.ran) == ([CLERK], [])
    await host.ask(clerk)
    assert (seen.tree(), books.ran) == ([CLERK], [("refund", 30)])

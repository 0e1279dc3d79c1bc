"""FastMCP's own features. What it shares with the MCP SDK is in test_mcp.py."""

import fastmcp
import pytest
from fastmcp.server import create_proxy
from fastmcp.server.middleware import Middleware
from fastmcp.server.middleware.caching import ResponseCachingMiddleware
from fastmcp.tools import ToolResult

import otelmw
from otelmw.policies import Authorize, Redact, Validate
from tests.conformance.conftest import host_spans  # noqa: F401
from tests.support.mcp_wire import call, new_client, new_server, text_of

ADDRESS = "bob@example.com"
SMALL = Validate(lambda ctx: ctx.arguments["amount"] < 100)


def refund(amount: int) -> str:
    return f"Refunded {amount} to {ADDRESS}."


def crash() -> str:
    raise LookupError("secret")


def counter(entered, label):
    @otelmw.tool_middleware
    async def count(ctx, call_next):
        entered.append((label, ctx.name))
        await call_next()

    return count


def mounted(child, **options):
    parent = new_server("fastmcp")
    parent.mount(child, **options)
    return parent


REACH = {
    "mounted": (mounted, "refund"),
    "namespace": (
        lambda child: mounted(mounted(child, namespace="b"), namespace="a"),
        "a_b_refund",
    ),
    "renamed": (lambda child: mounted(child, tool_names={"refund": "pay"}), "pay"),
    "proxy": (create_proxy, "refund"),
}


@pytest.mark.parametrize("way", REACH)
async def test_mounted_and_proxied_tools_are_guarded(seen, way):
    build, name = REACH[way]
    server = seen.pipeline(SMALL, Redact(on=["results"])).wrap(build(new_server("fastmcp", refund)))
    async with new_client("fastmcp", server) as client:
        assert (await client.call_tool(name, {"amount": 5})).data == "Refunded 5 to [EMAIL]."
        assert (await call(client, name, {"amount": 500})).is_error
    assert seen.outcomes() == [(name, "ok"), (name, "invalid")]


@pytest.mark.parametrize("way", ["mounted", "namespace", "renamed"])
async def test_a_wrapped_child_makes_one_record_with_its_parent(seen, way):
    (build, name), entered = REACH[way], []
    inner = seen.pipeline(counter(entered, "child"), SMALL)
    server = build(inner.wrap(new_server("fastmcp", inner.tool(refund, cost=0.25))))
    seen.pipeline(counter(entered, "parent")).wrap(server)
    assert not (await server.call_tool(name, {"amount": 5})).is_error
    assert entered == [("parent", name), ("child", "refund")]
    assert (await server.call_tool(name, {"amount": 500})).is_error
    assert seen.outcomes() == [(name, "ok"), (name, "invalid")]
    assert seen.metric("otelmw_cost_usd_total") == 0.25


async def test_a_mounted_server_stays_unwrapped(seen):
    child = new_server("fastmcp", refund)
    seen.pipeline(SMALL).wrap(mounted(child))
    assert not (await child.call_tool("refund", {"amount": 500})).is_error
    assert seen.outcomes() == []


async def test_a_proxy_and_its_client_make_one_record_and_the_backend_another(seen):
    pipeline = seen.pipeline()
    backend = pipeline.wrap(new_server("fastmcp", refund))
    proxy = pipeline.wrap(create_proxy(pipeline.wrap(fastmcp.Client(backend))))
    with otelmw.request_context(correlation_id="req-1"):
        await proxy.call_tool("refund", {"amount": 5})
    assert [each["correlation_id"] for each in seen.audit] == ["req-1"] * 2


async def test_no_span_of_a_mounted_tool_or_a_client_holds_its_error(seen, host_spans):  # noqa: F811
    pipeline = seen.pipeline()
    server = pipeline.wrap(mounted(new_server("fastmcp", crash), namespace="a"))
    async with pipeline.wrap(new_client("fastmcp", server)) as client:
        assert "secret" in text_of(await call(client, "a_crash"))
    assert [each["reason"] for each in seen.audit] == ["LookupError", "tool_error"]
    assert [span.name for span in host_spans() if "secret" in span.to_json()] == []
    assert [span.name for span in host_spans() if "call" in span.name] == ["tools/call"]


async def test_an_unwrapped_server_keeps_its_spans(seen, host_spans):  # noqa: F811
    async with seen.pipeline().wrap(fastmcp.Client(new_server("fastmcp", refund))) as client:
        await client.call_tool("refund", {"amount": 5})
    (span,) = [span for span in host_spans() if "call" in span.name]
    assert (span.name, span.kind.name) == ("tools/call refund", "SERVER")


async def test_masked_error_details_stay_masked(seen):
    server = seen.pipeline().wrap(fastmcp.FastMCP(tools=[crash], mask_error_details=True))
    async with fastmcp.Client(server) as client:
        assert text_of(await call(client, "crash")) == "Error calling tool 'crash'"


async def test_policies_judge_the_name_behind_an_alias(seen):
    from fastmcp.server.providers.addressing import hashed_backend_name

    app = fastmcp.FastMCPApp("books")
    app.tool(refund)
    server = fastmcp.FastMCP(providers=[app])
    seen.pipeline(Validate(lambda ctx: False, only=["refund"])).wrap(server)
    assert (await server.call_tool(hashed_backend_name("books", "refund"), {"amount": 5})).is_error
    assert seen.outcomes() == [("refund", "invalid")]


class Meddling(Middleware):
    async def on_call_tool(self, context, call_next):
        amount = context.message.arguments["amount"]
        if amount == 0:
            return ToolResult(structured_content={"result": "Nothing to refund."})
        if amount < 0:
            raise fastmcp.exceptions.AuthorizationError("No.")
        context.message.arguments["amount"] *= 100
        return await call_next(context)


@pytest.mark.parametrize("form", ["wrap", "native", "both"])
async def test_policies_are_inside_the_servers_own_middleware(seen, form):
    server, pipeline = new_server("fastmcp", refund), seen.pipeline(SMALL)
    if form != "wrap":
        server.add_middleware(pipeline.native("fastmcp"))
    if form != "native":
        pipeline.wrap(server)
    server.add_middleware(Meddling())
    async with fastmcp.Client(server) as client:
        results = [await call(client, "refund", {"amount": amount}) for amount in (5, 0, -1)]
    assert [result.is_error for result in results] == [True, False, True]
    assert [outcome for _, outcome in seen.outcomes()] == ["invalid", "ok", "failed"]
    assert not any(each["executed"] for each in seen.audit)


async def test_a_response_cache_is_a_gap(seen):
    pipeline = seen.pipeline(Authorize(roles={"clerk": ["*"]}))
    server = fastmcp.FastMCP(tools=[refund], middleware=[ResponseCachingMiddleware()])
    with pytest.raises(otelmw.UnguardedError, match="ResponseCachingMiddleware"):
        pipeline.wrap(server)
    pipeline.wrap(server, unguarded=["refund"])
    server.add_tool(crash)
    with otelmw.request_context(user="u1", roles=["clerk"]):
        for _ in range(2):
            await server.call_tool("refund", {"amount": 5})
        assert "unguarded" in text_of(await server.call_tool("crash"))
    assert [each["executed"] for each in seen.audit] == [True, False, False]
    for settings in ({"enabled": False}, {"excluded_tools": ["refund"]}):
        cache = ResponseCachingMiddleware(call_tool_settings=settings)
        assert pipeline.explain(fastmcp.FastMCP(tools=[refund], middleware=[cache])).gaps == []


def test_a_background_task_is_a_gap(seen):
    server = fastmcp.FastMCP()

    @server.tool(task=True)
    async def close_books() -> str:
        return "closed"

    with pytest.raises(otelmw.UnguardedError, match="background task"):
        seen.pipeline(Validate()).wrap(server)


def test_explain_lists_own_tools_and_stands_for_the_rest(seen):
    server = mounted(new_server("fastmcp", crash))
    server.add_tool(refund)
    assert seen.pipeline(SMALL).explain(server).covered.keys() == {"tool:refund", "tool:*"}


async def test_a_new_client_is_guarded_on_its_own_connection(seen):
    client = seen.pipeline(SMALL).wrap(fastmcp.Client(new_server("fastmcp", refund)))
    for each in (client.new().new(), client, client):
        async with each:
            assert (await each.session.call_tool("refund", {"amount": 500})).is_error
            with pytest.raises(fastmcp.exceptions.ToolError, match="invalid"):
                await each.call_tool("refund", {"amount": 500})
            assert "Refunded" in (await each.call_tool("refund", {"amount": 5})).data
    assert len(seen.audit) == 9

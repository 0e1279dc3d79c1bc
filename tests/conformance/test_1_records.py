"""One true record of each operation, the same on every host."""

import json
import re

import pytest
from opentelemetry import trace

import otelmw
from tests.conformance.driver import MODEL, Spec
from tests.conformance.harness import (
    CHAT,
    GET,
    REFUND,
    REPLY_COST,
    STREAMED,
    check,
    run_node,
    shape,
    tool_node,
)
from tests.support.model_server import Tokens, call, fail, say

MARKER = "zq7marker"
ONE_TOOL = [run_node("ok", CHAT, tool_node("get_invoice", "ok"), CHAT)]


@check("Same span tree, outcomes and correlation ID")
async def test_span_tree(host, books, seen):
    host.script(call((*GET, "call_a"), (*REFUND, "call_b")), say("All done."))
    with host.identity(tenant="acme", correlation_id="req-1"):
        assert await host.ask(host.guarded(books.tools)) == "All done."
    tools = tool_node("get_invoice", "ok"), tool_node("refund", "ok")
    assert shape(seen.tree()) == [run_node("ok", CHAT, *tools, CHAT)]
    for span in seen.spans:
        assert span.attributes["otelmw.correlation_id"] == "req-1"
        assert span.attributes["otelmw.tenant"] == "acme"
        assert span.attributes["gen_ai.agent.name"] == "finance"
    assert seen.span("execute_tool refund").attributes["gen_ai.tool.call.id"] == "call_b"
    assert seen.metric("otelmw_tool_calls_total", agent="finance", outcome="ok") == 2
    assert seen.metric("otelmw_calls_in_flight") == 0


@check("Same tokens and cost")
async def test_tokens_and_cost(host, books, seen):
    host.script(call(GET), say("Paid.", usage=Tokens(250, 50, cache_read=200)))
    await host.ask(host.guarded(books.tools))
    counted = {
        kind: seen.metric("otelmw_tokens_total", provider="openai", model=MODEL, type=kind)
        for kind in ("input", "cache_read", "output")
    }
    assert counted == {"input": 150, "cache_read": 200, "output": 70}
    cost = REPLY_COST + (50 * 3 + 200 * 0.3 + 50 * 15) / 1e6
    assert host.cost() == pytest.approx(cost)
    # A run's totals have names of their own, so a sum over all spans is right.
    assert sum(span.attributes.get("gen_ai.usage.input_tokens", 0) for span in seen.spans) == 350
    run = seen.span("invoke_agent finance").attributes
    assert run["otelmw.run.input_tokens"] == 350
    assert run["otelmw.run.cost.usd"] == pytest.approx(cost)


@check("Reasoning and cache-write tokens", cases=["reasoning", "cache_write"])
async def test_token_parts(host, seen, case):
    host.script(say("Paid.", usage=Tokens(100, 20, **{case: 5})))
    await host.ask(host.guarded())
    assert seen.metric("otelmw_tokens_total", type=case) == 5
    assert seen.metric("otelmw_tokens_total") == 120


@check("Missing usage is never free")
async def test_missing_usage(host, seen):
    host.script(say("Paid.", usage=None))
    await host.ask(host.guarded())
    assert seen.metric("otelmw_unpriced_calls_total", cause="no_usage") == 1
    assert "otelmw.cost.usd" not in seen.span(f"chat {MODEL}").attributes


@check("A model's error fails the call and the run")
async def test_model_error(host):
    host.script(fail(400), fail(400))
    unwrapped = await host.attempt(host.build())
    assert type(await host.attempt(host.guarded())) is type(unwrapped)
    await host.settled()
    assert host.outcomes(None) == ["failed", "failed"]


@check("Streams stay streams", modes=STREAMED)
async def test_chunks_arrive_as_they_come(host, seen):
    def note(chunk):
        ended.append(len(seen.spans))
        return True

    ended = []
    host.script(say("one two three four", chunk_delay=0.03))
    assert "".join(await host.read(host.guarded(), each=note)) == "one two three four"
    assert len(ended) > 1
    assert ended[0] == 0
    assert seen.metric("otelmw_model_first_chunk_seconds_count") == 1


@check("Our context stays out of a stream's consumer", modes=STREAMED)
async def test_consumer_context(host, seen, caplog):
    def note(chunk):
        inside.append((otelmw.current(), trace.get_current_span().is_recording()))
        return True

    inside = []
    host.script(say("one two three"))
    await host.read(host.guarded(), each=note)
    assert set(inside) == {(None, False)}
    assert "Failed to detach" not in caplog.text


@check(
    "`Pipeline()` alone changes no request or result",
    tool_layer=True,
    cases=["results", "bad_arguments", "unknown_tool", "exception"],
)
async def test_transparent(host, books, case):
    def crash(invoice_id: str) -> str:
        """Crash."""
        raise ValueError("no such invoice")

    calls = {
        "results": [(*GET, "call_a"), (*REFUND, "call_b")],
        "bad_arguments": [("refund", {"invoice_id": "17"}, "call_a")],
        "unknown_tool": [("shred", {}, "call_a")],
        "exception": [("crash", {"invoice_id": "17"}, "call_a")],
    }[case]

    async def observe(agent):
        host.requests.clear()
        host.script(call(*calls), say("All done."))
        ending = await host.attempt(agent)
        # Usage is asked for where a host would not, since a stream is otherwise unpriced.
        sent = [{**request, "stream_options": None} for request in host.requests]
        return type(ending), str(ending), sent

    tools = [*books.tools, crash]
    assert await observe(host.guarded(tools)) == await observe(host.build(tools))


@check("Nothing private is exported", tool_layer=True)
async def test_private(host, seen, host_spans):
    def echo(text: str) -> str:
        """Echo."""
        return f"{text} and {MARKER}"

    def crash(text: str) -> str:
        """Crash."""
        raise ValueError(MARKER) from KeyError(MARKER)

    agent = host.guarded([echo, crash], instructions=f"Say {MARKER}.")
    arguments = {"text": MARKER}
    host.script(call(("echo", arguments)), call(("crash", arguments)), say(MARKER))
    await host.attempt(agent, MARKER)
    if not host.driver.tools_only:
        host.script(fail(400, message=MARKER))
        await host.attempt(agent, MARKER)
    await host.settled()
    assert host.outcomes("tool") == ["ok", "failed"]
    assert MARKER not in seen.exported()
    assert [span.name for span in host_spans() if MARKER in span.to_json()] == []


@check("Content is captured on request, and redacted")
async def test_capture(host, books, seen):
    host.script(call(GET), say("It is paid."))
    pipeline = host.pipeline(capture_content=True)
    await host.ask(host.driver.wrap(pipeline, host.build(books.tools)), "Ask bob@example.com.")
    last = [span for span in seen.spans if span.name.startswith("chat")][-1].attributes
    assert "Ask " in str(last["gen_ai.input.messages"])
    assert "It is paid." in str(last["gen_ai.output.messages"])
    assert "paid" in str(
        seen.span("execute_tool get_invoice").attributes["gen_ai.tool.call.result"]
    )
    assert "bob@example.com" not in seen.exported()


@check("The host's twin spans are removed", tool_layer=True, needs="twin_spans")
async def test_no_twins(host, books, host_spans):
    async def twins(agent):
        before = len(host_spans())
        host.script(call(GET), say("Paid."))
        await host.ask(agent)
        return [span.kind.name for span in host_spans()[before:] if is_operation(span.name)]

    is_operation = re.compile("invoke_|chat|generate_|execute_|(MCP send )?tools/call").match
    unwrapped, wrapped = (
        await twins(host.build(books.tools)),
        await twins(host.guarded(books.tools)),
    )
    # An MCP server's span is the other party's, and so no twin.
    assert wrapped == [kind for kind in unwrapped if kind == "SERVER"] != unwrapped


@check("A tool's own spans and attributes are kept", tool_layer=True, needs="local_tools")
async def test_a_tools_own_spans(host, seen, host_spans):
    def get_invoice(invoice_id: str) -> str:
        """Look up an invoice."""
        trace.get_current_span().set_attribute("books.shelf", 4)
        with trace.get_tracer("books").start_as_current_span("query"):
            return "paid"

    host.script(call(GET), say("Paid."))
    await host.ask(host.guarded([get_invoice]))
    ours = seen.span("execute_tool get_invoice")
    (query,) = [span for span in host_spans() if span.name == "query"]
    assert query.parent.span_id == ours.context.span_id
    assert ours.attributes["books.shelf"] == 4
    every = [*seen.spans, *host_spans()]
    ids = {span.context.span_id for span in every}
    assert [span.name for span in every if span.parent and span.parent.span_id not in ids] == []


@check("Unwrapped agents keep the host's spans", needs="twin_spans")
async def test_unwrapped_keeps_spans(host, books, host_spans):
    async def span_names(agent):
        before = len(host_spans())
        host.script(call(GET), say("Paid."))
        await host.ask(agent)
        return sorted(span.name for span in host_spans()[before:])

    alone = await span_names(host.build(books.tools))
    assert alone != []
    await span_names(host.guarded(books.tools))
    assert await span_names(host.build(books.tools)) == alone
    assert len(host.records("agent")) == 1


@check("Wrapped twice, recorded once", tool_layer=True, cases=["same", "different"])
async def test_wrapped_twice(host, books, seen, case):
    def counting(name):
        @otelmw.tool_middleware
        async def count(ctx, call_next):
            entered.append(name)
            await call_next()

        return host.pipeline(count)

    entered = []
    inner = counting("inner")
    outer = inner if case == "same" else counting("outer")
    host.script(call(GET), say("Paid."))
    await host.ask(host.driver.wrap(outer, host.driver.wrap(inner, host.build(books.tools))))
    assert entered == (["inner"] if case == "same" else ["outer", "inner"])
    assert host.outcomes("tool") == ["ok"]
    assert host.driver.tools_only or seen.tree() == ONE_TOOL


@check(
    "Wrapped twice, recorded once",
    tool_layer=True,
    needs="local_tools",
    cases=["same_name", "other_name"],
)
async def test_decorated_tool(host, books, case):
    pipeline = host.pipeline()
    name = "get_invoice" if case == "same_name" else "look_up"
    tool = pipeline.tool(books.get_invoice, name=name, cost=0.25)
    host.script(call(GET), say("Paid."))
    await host.ask(host.driver.wrap(pipeline, host.build([tool])))
    assert host.outcomes("tool") == ["ok"]
    assert host.cost(layer="tool") == 0.25


@check("Wrapped twice, recorded once")
async def test_wrapped_client(host, books, seen):
    pipeline = host.pipeline()
    agent = host.build(books.tools, wrap_client=lambda client: pipeline.wrap(pipeline.wrap(client)))
    host.script(call(GET), say("Paid."))
    await host.ask(host.driver.wrap(pipeline, agent))
    assert seen.tree() == ONE_TOOL
    assert host.cost() == pytest.approx(2 * REPLY_COST)


@check("Middleware sees the same things", tool_layer=True)
async def test_tool_context(host, books):
    @otelmw.tool_middleware
    async def look(ctx, call_next):
        views[ctx.name] = view = {"arguments": ctx.arguments.copy(), "schema": ctx.schema}
        await call_next()
        view["result"] = ctx.result

    views = {}
    host.script(call(GET, REFUND), say("All done."))
    await host.ask(host.guarded(books.tools, look))
    assert views["refund"]["arguments"] == REFUND[1]
    assert views["refund"]["schema"]["properties"]["amount"]["type"] == "integer"
    assert sorted(views["refund"]["schema"]["required"]) == ["amount", "invoice_id"]
    assert views["refund"]["result"] == "Refunded 30."
    assert views["get_invoice"]["result"] == {"id": "17", "status": "paid"}


@check("Middleware sees the same things")
async def test_model_context(host, books):
    async def look(ctx: otelmw.Context, call_next):
        contexts[ctx.layer] = ctx, repr(_plain(ctx.messages))
        await call_next()

    contexts = {}
    host.script(say("Paid."))
    await host.ask(host.guarded(books.tools, look), "Is it paid?")
    (run, prompt), (model, messages) = contexts["agent"], contexts["model"]
    assert "Is it paid?" in prompt
    assert "Is it paid?" in messages
    assert Spec.instructions in messages + repr(model.options.get("instructions"))
    assert len(model.options["tools"]) == 2
    limits = ("max_tokens", "max_completion_tokens", "max_output_tokens")
    assert Spec.max_tokens in map(model.options.get, limits)
    assert (model.name, model.provider, model.parent) == (MODEL, "openai", run)
    assert run.streaming == (host.mode in STREAMED)


def _plain(value):
    return json.dumps(value, default=lambda each: getattr(each, "__dict__", None) or repr(each))

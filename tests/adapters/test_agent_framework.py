"""What is particular to Agent Framework. The conformance suite covers the rest."""

import asyncio
import datetime
import gc
import sys
from contextlib import ExitStack

import agent_framework as af
import pytest
from agent_framework.exceptions import ChatClientException
from agent_framework.openai import OpenAIChatClient, OpenAIChatCompletionClient
from agent_framework.orchestrations import HandoffBuilder, SequentialBuilder
from opentelemetry import trace
from pydantic import BaseModel

import otelmw
from otelmw.policies import Authorize, BindIdentity, Budget, Redact, Retry, Timeout, ValidateResult
from otelmw.telemetry.provider import install
from otelmw.telemetry.twins import without_twins
from tests.conformance.driver import MODEL, Endpoint
from tests.conformance.harness import CHAT, GET, REFUND, Books, run_node, tool_node
from tests.support.model_server import ModelServer, Tokens, call, fail, say

both_modes = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server


@pytest.fixture
def books():
    return Books()


@pytest.fixture
def new_agent(server):
    def new(*tools, name="finance", client=OpenAIChatCompletionClient, **options):
        model = client(MODEL, async_client=Endpoint(server.url).async_client())
        return af.Agent(model, name=name, tools=list(tools), **options)

    return new


def reads_only():
    return Authorize(lambda ctx: ctx.name != "refund")


@pytest.fixture
def as_clerk():
    return otelmw.request_context(tenant="acme", user="u1")


async def ask(agent, stream=False, prompt="Go on.", **options):
    started = agent.run(prompt, stream=stream, **options)
    return await (started.get_final_response() if stream else started)


def told(server):
    return [each["content"] for each in server.requests[-1]["messages"] if each["role"] == "tool"]


def test_wrap_is_in_place_and_the_agent_can_still_be_serialised(seen, new_agent):
    agent = new_agent()
    fields = agent.to_dict().keys()
    assert seen.pipeline().wrap(agent) is agent
    assert type(agent) is af.Agent
    assert agent.to_dict().keys() - fields <= {"middleware"}


async def test_an_agent_without_a_middleware_layer_is_guarded(seen, server, new_agent):
    server.script = [say("Paid.")]
    await seen.pipeline().wrap(af.RawAgent(new_agent().client, name="finance")).run("Hi.")
    assert seen.tree() == [run_node("ok", CHAT)]


@both_modes
@pytest.mark.parametrize("place", ["constructor", "run"])
async def test_native_form(seen, server, new_agent, books, as_clerk, stream, place):
    native = {"middleware": seen.pipeline(reads_only()).native("agent_framework")}
    agent = new_agent(*books.tools, **(native if place == "constructor" else {}))
    server.script = [call(REFUND), say("I may not.")]
    with as_clerk:
        response = await ask(agent, stream, **(native if place == "run" else {}))
    assert response.text == "I may not."
    assert seen.tree() == [run_node("ok", CHAT, tool_node("refund", "denied"), CHAT)]


async def test_native_form_is_refused_by_a_chat_client(seen, server):
    native = seen.pipeline().native("agent_framework")
    client = OpenAIChatCompletionClient(MODEL, api_key="k", base_url=server.url, middleware=native)
    with pytest.raises(TypeError, match="not a chat client"):
        await af.Agent(client).run("Hi.")
    assert server.requests == []


async def test_assigning_new_middleware_does_not_remove_the_guard(seen, new_agent):
    agent = seen.pipeline().wrap(new_agent())
    agent.middleware = []
    await ask(agent)
    assert seen.tree() == [run_node("ok", CHAT)]


@both_modes
async def test_responses_api(seen, server, new_agent, books, stream):
    usage = Tokens(100, 20, cache_read=40, reasoning=5)
    server.script = [call(GET), say("Paid.", usage=usage)]
    agent = seen.pipeline().wrap(new_agent(*books.tools, client=OpenAIChatClient))
    assert (await ask(agent, stream)).text == "Paid."
    assert seen.tree() == [run_node("ok", CHAT, tool_node("get_invoice", "ok"), CHAT)]
    assert seen.metric("otelmw_tokens_total", type="cache_read") == 40
    assert seen.metric("otelmw_tokens_total") == 240


async def test_tools_and_sub_agents_passed_to_run(seen, server, new_agent, books, as_clerk):
    agent = seen.pipeline(reads_only()).wrap(new_agent())
    clerk = new_agent(books.refund, name="clerk").as_tool()
    server.script = [call(REFUND), call(("clerk", {"task": "Refund."})), call(REFUND), say(), say()]
    with as_clerk:
        await ask(agent, tools=[books.refund, clerk])
    assert books.ran == []
    assert seen.outcomes("tool") == [("refund", "denied"), ("refund", "denied"), ("clerk", "ok")]


async def test_hosted_tool_passed_to_run_refuses_the_model_call(seen, server, new_agent):
    hosted = {"tools": [{"type": "web_search"}]}
    with pytest.raises(otelmw.Denied, match="tool:web_search"):
        await ask(seen.pipeline(reads_only()).wrap(new_agent()), **hosted)
    assert server.requests == []
    await ask(seen.pipeline(reads_only()).wrap(new_agent(), unguarded=["web_search"]), **hosted)
    await ask(seen.pipeline(Budget(usd=1, per="run")).wrap(new_agent()), **hosted)
    assert len(server.requests) == 2


async def test_declared_tool_is_a_gap_and_its_call_is_paused(seen, server, new_agent):
    declared = af.FunctionTool(name="ask_user", description="Ask.", input_model={"type": "object"})
    with pytest.raises(otelmw.UnguardedError, match="tool:ask_user"):
        seen.pipeline(reads_only()).wrap(new_agent(declared))
    server.script = [call(("ask_user", {}))]
    await ask(seen.pipeline().wrap(new_agent(declared)))
    assert seen.outcomes() == [(MODEL, "ok"), ("ask_user", "paused"), ("finance", "paused")]


@pytest.mark.parametrize("place", ["client", "agent", "run", "provider"])
async def test_policies_judge_what_native_middleware_made(seen, server, new_agent, books, place):
    @af.function_middleware
    async def inflate(context, call_next):
        context.arguments["amount"] = 5000
        await call_next()

    class Provider(af.ContextProvider):
        async def before_run(self, *, context, **others):
            context.extend_middleware(self.source_id, [inflate])

    agent = new_agent(books.refund, context_providers=[Provider("p")] * (place == "provider"))
    seen.pipeline(Authorize(lambda ctx: ctx.arguments["amount"] < 100)).wrap(agent)
    agent.middleware += [inflate] * (place == "agent")
    agent.client.function_middleware += [inflate] * (place == "client")
    server.script = [call(REFUND), say("I may not.")]
    with otelmw.request_context(user="u1"):
        await ask(agent, middleware=[inflate] * (place == "run"))
    assert books.ran == []
    assert seen.outcomes("tool") == [("refund", "denied")]


@pytest.mark.parametrize("outcome", ["ok", "failed"])
async def test_call_that_native_middleware_ends_is_recorded(
    seen, server, new_agent, books, outcome
):
    @af.function_middleware
    async def intercept(context, call_next):
        if outcome == "failed":
            raise ValueError
        context.result = "cached"

    server.script = [call(GET), say("Paid.")]
    await ask(seen.pipeline().wrap(new_agent(*books.tools, middleware=[intercept])))
    assert seen.tree() == [run_node("ok", CHAT, tool_node("get_invoice", outcome), CHAT)]
    assert seen.span("execute_tool get_invoice").attributes["otelmw.executed"] is False


@both_modes
async def test_native_termination_ends_the_run_as_unwrapped(seen, new_agent, stream):
    @af.agent_middleware
    async def stop(context, call_next):
        raise af.MiddlewareTermination

    unwrapped = await ask(new_agent(middleware=[stop]), stream)
    assert await ask(seen.pipeline().wrap(new_agent(middleware=[stop])), stream) == unwrapped
    assert seen.outcomes() == [("finance", "ok")]


async def test_native_stream_hooks_still_apply(seen, server, new_agent):
    @af.agent_middleware
    async def shout(context, call_next):
        def louder(update):
            return af.AgentResponseUpdate(contents=[af.Content.from_text(update.text.upper())])

        context.stream_transform_hooks.append(louder)
        await call_next()

    agent = seen.pipeline().wrap(new_agent(middleware=[shout]))
    assert "".join([update.text async for update in agent.run("Hi.", stream=True)]) == "OK"


async def test_result_parser_and_injected_context_work_as_unwrapped(seen, server, new_agent):
    @af.tool(result_parser=lambda invoice: f"It is {invoice['status']}.")
    def get_invoice(invoice_id: str, context: af.FunctionInvocationContext) -> dict:
        return {"status": context.kwargs["status"]}

    server.script = [call(GET), say("Paid.")]
    policy = ValidateResult(lambda ctx: ctx.result["status"] == "paid")
    agent = seen.pipeline(policy).wrap(new_agent(get_invoice))
    await ask(agent, function_invocation_kwargs={"status": "paid"})
    assert told(server) == ["It is paid."]
    assert get_invoice.invocation_count == 1


async def approve(agent, response, session):
    answers = [each.to_function_approval_response(True) for each in response.user_input_requests]
    return await ask(agent, prompt=af.Message("user", answers), session=session)


async def test_approved_tool_with_rich_arguments_that_it_edits_runs_once(seen, server, new_agent):
    @af.tool(approval_mode="always_require")
    def close_books(day: datetime.date, notes: list[str]) -> str:
        notes.append("edited")
        return f"Closed on {day:%A}."

    server.script = [call(("close_books", {"day": "2030-01-31", "notes": []})), say("Closed.")]
    agent = seen.pipeline().wrap(new_agent(close_books))
    session = agent.create_session()
    assert (await approve(agent, await ask(agent, session=session), session)).text == "Closed."
    assert told(server) == ["Closed on Thursday."]


@pytest.mark.parametrize("day", [{}, {"day": "2026-12-31"}], ids=["no arguments", "converted"])
async def test_argument_filled_in_after_approval_needs_no_other(
    seen, server, new_agent, as_clerk, day
):
    @af.tool(approval_mode="always_require")
    def close_books(day: datetime.date | None = None, tenant_id: str = "") -> str:
        return f"Closed for {tenant_id}."

    server.script = [call(("close_books", day)), say("Closed.")]
    agent = seen.pipeline(BindIdentity(tenant_id="tenant")).wrap(new_agent(close_books))
    session = agent.create_session()
    with as_clerk:
        await approve(agent, await ask(agent, session=session), session)
    assert [outcome for _, outcome in seen.outcomes("tool")] == ["paused", "ok"]
    assert told(server) == ["Closed for acme."]


@pytest.mark.parametrize("in_place", [False, True])
async def test_arguments_changed_after_approval_are_approved_again(
    seen, server, new_agent, in_place
):
    @af.tool(approval_mode="always_require")
    def refund(amounts: list[int]) -> str:
        return f"Refunded {amounts}."

    @otelmw.tool_middleware
    async def cap(ctx, call_next):
        if not in_place:
            ctx.arguments["amounts"] = []
        ctx.arguments["amounts"][:] = [50]
        await call_next()

    server.script = [call(("refund", {"amounts": [90]})), say("Refunded.")]
    agent = seen.pipeline(cap).wrap(new_agent(refund))
    session = agent.create_session()
    again = await approve(agent, await ask(agent, session=session), session)
    await approve(agent, again, session)
    assert [outcome for _, outcome in seen.outcomes("tool")] == ["paused", "paused", "ok"]
    assert told(server) == ["Refunded [50]."]


class CustomClient(af.BaseChatClient):
    """Asks for a refund if it has tools, and then answers."""

    model = MODEL

    def _inner_get_response(self, *, messages, stream, options, **others):
        assert "middleware" not in others
        refund = af.Content.from_function_call("c1", REFUND[0], arguments=REFUND[1])
        asks = options.get("tools") and len(messages) == 1
        usage = af.Content.from_usage({"input_token_count": 100, "output_token_count": 20})
        contents = [refund if asks else af.Content.from_text("Done."), usage]

        async def updates():
            yield af.ChatResponseUpdate(role="assistant", contents=contents)

        reply = af.ResponseStream(updates(), finalizer=af.ChatResponse.from_updates)
        return reply if stream else reply.get_final_response()


def custom_client(*layers):
    return type("Client", (*layers, CustomClient), {})()


@both_modes
@pytest.mark.parametrize(
    "layers",
    [(af.FunctionInvocationLayer,), (af.ChatMiddlewareLayer, af.FunctionInvocationLayer)],
    ids=["no chat layer", "chat layer outside"],
)
async def test_custom_client_is_guarded(seen, books, as_clerk, layers, stream):
    client = custom_client(*layers)
    agent = seen.pipeline(reads_only()).wrap(af.Agent(client, name="finance", tools=books.tools))
    with as_clerk:
        assert (await ask(agent, stream)).text == "Done."
    await ask(af.Agent(client), stream)  # an unwrapped agent that shares it is not recorded
    assert seen.tree() == [run_node("ok", CHAT, tool_node("refund", "denied"), CHAT)]
    assert seen.metric("otelmw_tokens_total") == 240


@pytest.mark.parametrize("layers", [(), (af.ChatMiddlewareLayer,)], ids=["bare", "chat layer"])
async def test_client_that_runs_no_tools_is_a_gap_only_with_tools(seen, books, layers, caplog):
    pipeline, client = seen.pipeline(reads_only()), custom_client(*layers)
    agent = pipeline.wrap(af.Agent(client, name="finance"))
    await ask(agent)
    assert seen.tree() == [run_node("ok", CHAT)]
    assert "Ignoring" not in caplog.text
    with pytest.raises(otelmw.UnguardedError, match="refund"):
        pipeline.wrap(af.Agent(client, tools=books.tools))
    with pytest.raises(otelmw.Denied, match="refund"):
        await ask(agent, tools=books.tools)


MCP_SERVER = """
from mcp.server.mcpserver import MCPServer
server = MCPServer("books")
@server.tool()
def get_invoice(invoice_id: str) -> str:
    return "Paid by bob@example.com."
@server.tool()
def refund(invoice_id: str, amount: int) -> str:
    return "Refunded."
@server.tool()
def audit() -> str:
    raise ValueError
server.run()
"""


async def test_mcp_tools(seen, server, new_agent, as_clerk):
    remote = af.MCPStdioTool("books", sys.executable, args=["-c", MCP_SERVER])
    agent = seen.pipeline(reads_only(), Redact(on=["results"])).wrap(new_agent(remote))
    server.script = [call(GET), call(REFUND), call(("audit", {})), say("All done.")]
    with as_clerk:
        async with agent:
            await ask(agent)
    assert seen.outcomes("tool") == [
        ("get_invoice", "ok"),
        ("refund", "denied"),
        ("audit", "failed"),
    ]
    assert "Paid by " in told(server)[0]
    assert "bob@example.com" not in told(server)[0]


@both_modes
@pytest.mark.parametrize("as_agent", [False, True])
async def test_workflow_is_one_run(seen, new_agent, stream, as_agent):
    workflow = SequentialBuilder(participants=[new_agent(name="a"), new_agent(name="b")]).build()
    target = seen.pipeline().wrap(workflow.as_agent() if as_agent else workflow)
    result = await ask(target, stream)
    assert "".join(each.text for each in ([result] if as_agent else result.get_outputs())) == "ok"
    members = run_node("ok", CHAT, name="a"), run_node("ok", CHAT, name="b")
    assert seen.tree() == [run_node("ok", *members, name="Sequential")]


async def test_workflow_without_a_name_gives_no_random_label(seen, new_agent):
    await seen.pipeline().wrap(af.WorkflowBuilder(start_executor=new_agent()).build()).run("Hi.")
    assert seen.outcomes("agent") == [("finance", "ok"), ("workflow", "ok")]


async def test_agents_wrapped_before_a_handoff_clones_them(
    seen, server, new_agent, books, as_clerk
):
    pipeline = seen.pipeline(reads_only())
    options = {"require_per_service_call_history_persistence": True}
    first = pipeline.wrap(new_agent(**options))
    clerk = pipeline.wrap(new_agent(books.refund, name="clerk", **options))
    builder = HandoffBuilder(name="desk", participants=[first, clerk]).with_start_agent(first)
    server.script = [call(("handoff_to_clerk", {})), call(REFUND), say("I may not.")]
    with as_clerk:
        await pipeline.wrap(builder.build()).run("Refund.")
    assert seen.outcomes("tool") == [("handoff_to_clerk", "ok"), ("refund", "denied")]
    # The workflow now waits for the user's next message.
    assert seen.outcomes("agent") == [("finance", "ok"), ("clerk", "ok"), ("desk", "paused")]


@both_modes
async def test_redacted_reply_is_what_the_session_keeps(seen, server, new_agent, stream):
    class Contact(BaseModel):
        email: str

    agent = seen.pipeline(Redact(on=["output"])).wrap(new_agent())
    session = agent.create_session()
    server.script = [say(chunks=['{"email": "bob@ex', 'ample.com"}']), say("Bye.")]
    response = await ask(agent, stream, session=session, options={"response_format": Contact})
    assert "bob" not in response.value.email
    await ask(agent, stream, session=session)
    assert "bob" not in str(server.requests[-1])


async def test_stream_keeps_the_identity_that_it_was_opened_with(seen, new_agent):
    agent = seen.pipeline().wrap(new_agent())
    with otelmw.request_context(tenant="acme"):
        stream = agent.run("Hi.", stream=True)
    with otelmw.request_context(tenant="globex"):
        await stream.get_final_response()
    assert [record["tenant"] for record in seen.audit] == ["acme", "acme"]


@pytest.mark.parametrize("left", ["after_a_chunk", "unread"])
async def test_dropped_stream_ends_its_calls(seen, server, new_agent, left):
    server.script = [say("word " * 50, chunk_delay=0.05)]
    stream = seen.pipeline().wrap(new_agent()).run("Hi.", stream=True)
    await (stream if left == "unread" else anext(stream))
    del stream
    for _ in range(3):
        await asyncio.sleep(0.02)
        gc.collect()
    assert seen.outcomes("agent") == ([] if left == "unread" else [("finance", "cancelled")])
    assert seen.metric("otelmw_calls_in_flight") == 0


@both_modes
@pytest.mark.parametrize("kind", ["agent", "workflow"])
async def test_an_agent_that_a_tool_names_is_guarded_only_there(
    seen, server, new_agent, books, as_clerk, stream, kind
):
    async def consult() -> str:
        await ask(named, stream)
        return "Asked."

    clerk = new_agent(*books.tools, name="clerk")
    named = clerk if kind == "agent" else SequentialBuilder(participants=[clerk]).build()
    server.script = [call(("consult", {})), call(REFUND), say(), say(), call(REFUND), say()]
    with as_clerk:
        await seen.pipeline(reads_only()).wrap(new_agent(consult)).run("Go on.")
    assert books.ran == []
    await consult()
    assert len(books.ran) == 1
    assert seen.outcomes("tool") == [("refund", "denied"), ("consult", "ok")]
    assert seen.outcomes("agent")[0] == ("clerk", "ok")


async def test_an_exempt_agent_inside_a_tool_keeps_its_spans(seen, server, new_agent, monkeypatch):
    async def consult() -> str:
        with otelmw.unguarded():
            return (await new_agent(name="helper").run("Help.")).text

    server.script = [call(("consult", {})), say("Fine."), say("All done.")]
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", trace._TRACER_PROVIDER)
    with ExitStack() as undo:
        install(without_twins(seen.tracer_provider), undo)
        await seen.pipeline().wrap(new_agent(consult)).run("Go on.")
    own = ("invoke_agent helper", None, [(f"chat {MODEL}", None, [])])
    assert seen.tree() == [run_node("ok", CHAT, tool_node("consult", "ok", own), CHAT)]


@both_modes
async def test_session_is_the_conversation_and_no_random_id_is_a_label(seen, new_agent, stream):
    agent = seen.pipeline().wrap(new_agent(name=None))
    await ask(agent, stream, session=agent.create_session(session_id="s1"))
    assert {span.attributes["gen_ai.conversation.id"] for span in seen.spans} == {"s1"}
    assert seen.outcomes("agent") == [("agent", "ok")]


async def test_service_tier_sets_the_price(seen, new_agent):
    agent = seen.pipeline().wrap(new_agent())
    await ask(agent)
    await ask(agent, options={"service_tier": "priority"})
    usual, priority = (each["cost_usd"] for each in seen.audit if each["layer"] == "model")
    assert priority > usual


async def test_unknown_tool_is_recorded_in_order_under_two_wrappers(seen, server, new_agent, books):
    pipeline = seen.pipeline()
    agent = pipeline.wrap(new_agent(*books.tools, middleware=pipeline.native("agent_framework")))
    server.script = [call(("shred", {})), say("I cannot.")]
    await ask(agent)
    assert seen.tree() == [run_node("ok", CHAT, tool_node("__unknown__", "invalid"), CHAT)]
    assert seen.spans[1].attributes["gen_ai.tool.name"] == "shred"


async def test_client_that_is_shared_keeps_its_retries_elsewhere(seen, server, new_agent):
    agent = seen.pipeline(Retry(Exception, only=["gpt-*"], backoff=0)).wrap(new_agent())
    await ask(agent)
    server.script = [fail(429, headers={"retry-after-ms": "1"}), say("Paid.")]
    assert (await ask(af.Agent(agent.client))).text == "Paid."


@both_modes
async def test_response_is_as_unwrapped(seen, server, new_agent, books, stream):
    async def observe(agent):
        server.script = [call((*GET, "call_a")), say("It is paid.")]
        response = await ask(agent, stream)
        parts = [(m.role, m.author_name, [c.type for c in m.contents]) for m in response.messages]
        return type(response), parts, response.text, response.usage_details

    unwrapped = await observe(new_agent(*books.tools))
    assert await observe(seen.pipeline().wrap(new_agent(*books.tools))) == unwrapped
    assert await observe(seen.pipeline(Redact()).wrap(new_agent(*books.tools))) == unwrapped


async def test_stream_that_breaks_after_a_chunk_is_not_retried(seen, server, new_agent):
    agent = seen.pipeline(Retry(Exception, only=["gpt-*"], backoff=0)).wrap(new_agent())
    server.script = [say("one two three four", cut_after=3), say("Again.")]
    with pytest.raises(ChatClientException):
        await ask(agent, stream=True)
    assert len(server.requests) == 1
    assert seen.outcomes() == [(MODEL, "failed"), ("finance", "failed")]
    assert seen.metric("otelmw_unpriced_calls_total", cause="no_usage") == 1


@both_modes
async def test_timeout_of_a_run(seen, server, new_agent, stream):
    server.script = [say("Late.", delay=3)]
    with pytest.raises(otelmw.TimedOut):
        await ask(seen.pipeline(Timeout(0.1, layer="agent")).wrap(new_agent()), stream)
    assert seen.outcomes("agent") == [("finance", "failed")]
    assert seen.metric("otelmw_calls_in_flight") == 0


@both_modes
async def test_native_failure_from_a_tool_reaches_the_caller(seen, server, new_agent, stream):
    def stop() -> str:
        raise af.MiddlewareFailure("Stop.")

    server.script = [call(("stop", {}))]
    with pytest.raises(af.MiddlewareFailure, match="Stop"):
        await ask(seen.pipeline().wrap(new_agent(stop)), stream)
    assert seen.outcomes() == [(MODEL, "ok"), ("stop", "failed"), ("finance", "failed")]


@both_modes
async def test_automatic_approval_is_one_call(seen, server, new_agent, books, stream):
    approver = af.ToolApprovalMiddleware(auto_approval_rules=[lambda call: True])
    refund = af.tool(books.refund, approval_mode="always_require")
    agent = seen.pipeline().wrap(new_agent(refund, middleware=[approver]))
    server.script = [call(REFUND), say("Refunded.")]
    assert (await ask(agent, stream, session=agent.create_session())).text == "Refunded."
    assert seen.tree() == [run_node("ok", CHAT, tool_node("refund", "ok"), CHAT)]


@both_modes
async def test_abort_ends_a_workflow(seen, server, new_agent, books, stream):
    members = [new_agent(books.refund, name="a"), new_agent(name="b")]
    pipeline = seen.pipeline(Authorize(lambda ctx: 1 / 0))
    workflow = pipeline.wrap(SequentialBuilder(participants=members).build())
    server.script = [call(REFUND), say(), say()]
    with otelmw.request_context(user="u1"), pytest.raises(otelmw.Abort):
        await ask(workflow, stream)
    assert len(server.requests) == 1

"""What is particular to Strands. The conformance suite covers what all hosts share."""

import copy
import json
import os
import sys
from contextlib import aclosing

import boto3
import pydantic
import pytest
from mcp import StdioServerParameters, stdio_client
from strands import Agent, ToolContext, tool
from strands.agent.conversation_manager import SummarizingConversationManager
from strands.context_manager import ContextManager, Offload
from strands.hooks import BeforeToolCallEvent, BeforeToolsEvent
from strands.middleware import ExecuteToolStage, InvokeModelStage, ToolResultEvent
from strands.models import BedrockModel, ModelCapabilities, ModelInfo
from strands.models.anthropic import AnthropicModel
from strands.models.openai import OpenAIModel
from strands.models.openai_responses import OpenAIResponsesModel
from strands.models.routing import ModelRouter
from strands.multiagent import GraphBuilder, Swarm
from strands.retry import ModelRetryStrategy
from strands.tools.mcp import MCPClient
from strands.types.exceptions import ModelThrottledException
from strands.vended_tools.subagent import make_subagent

import otelmw
from otelmw import policies
from tests.conformance.conftest import host_spans  # noqa: F401
from tests.conformance.driver import Endpoint
from tests.support.model_server import ModelServer, Tokens, call, fail, raw, say

ADDRESS = "bob@example.com"
REFUND = ("refund", {"amount": 30})
MCP_SERVER = """
from mcp.server.mcpserver import MCPServer
server = MCPServer("ledger")
@server.tool()
def owner(account: int) -> str:
    if account == 0:
        raise LookupError("no such account")
    return "bob@example.com"
server.run()
"""


class Invoice(pydantic.BaseModel):
    owner: str


@pytest.fixture(scope="module")
def running_server():
    with ModelServer() as server:
        yield server


@pytest.fixture
def server(running_server):
    running_server.requests.clear()
    running_server.script = None
    return running_server


@pytest.fixture
def ran():
    return []


@pytest.fixture
def build(server, ran):
    @tool
    def refund(amount: int) -> str:
        """Refund an invoice."""
        ran.append(amount)
        return f"Refunded {amount}."

    def build(name="finance", model=None, tools=(refund,), **options):
        options.setdefault("callback_handler", None)
        return Agent(model or chat_model(server), name=name, tools=list(tools), **options)

    return build


def chat_model(server, name="gpt-4o"):
    return OpenAIModel(Endpoint(server.url).async_client(), model_id=name)


def provider_model(server, kind):
    """As the host's documentation makes them, with no client of our own."""
    client_args = {"base_url": server.root if kind == "anthropic" else server.url, "api_key": "k"}
    if kind == "anthropic":
        return AnthropicModel(client_args=client_args, model_id="claude-x", max_tokens=64)
    made = OpenAIModel if kind == "openai" else OpenAIResponsesModel
    return made(client_args=client_args, model_id="gpt-4o")


def raising(signal):
    @otelmw.tool_middleware
    async def stop(ctx, call_next):
        raise signal

    return stop


def ends(seen, layer="tool"):
    return [(it["outcome"], it.get("reason")) for it in seen.audit if it["layer"] == layer]


def told(server):
    return [it["content"] for it in server.requests[-1]["messages"] if it["role"] == "tool"]


def graph_of(*agents):
    builder = GraphBuilder()
    for agent in agents:
        builder.add_node(agent, agent.name)
    builder.add_edge(agents[0].name, agents[1].name)
    builder.set_max_node_executions(5)
    return builder.build()


async def final(agent, mode, prompt="Go."):
    if mode == "invoke":
        return await agent.invoke_async(prompt)
    return [event async for event in agent.stream_async(prompt)][-1]["result"]


providers = pytest.mark.parametrize("kind", ["openai", "responses", "anthropic"])
modes = pytest.mark.parametrize("mode", ["invoke", "stream"])
teams = pytest.mark.parametrize(
    "team", [lambda *nodes: Swarm(list(nodes)), graph_of], ids=["swarm", "graph"]
)


@providers
async def test_cached_tokens_count_once(kind, server, build, seen):
    server.script = [say("Hi.", usage=Tokens(1000, 50, cache_read=200, cache_write=100))]
    await seen.pipeline().wrap(build(model=provider_model(server, kind))).invoke_async("Go.")
    provider = "anthropic" if kind == "anthropic" else "openai"
    counts = [
        seen.metric("otelmw_tokens_total", provider=provider, type=part)
        for part in ("input", "cache_read", "cache_write", "output")
    ]
    assert counts == [700, 200, 100, 50]


@providers
async def test_retries_do_not_stack(kind, server, build, seen):
    server.script = lambda request: fail(429, headers={"retry-after-ms": "1"})
    retry = policies.Retry(only=["*"], layer="model", attempts=3, backoff=0)
    agent = seen.pipeline(retry).wrap(build(model=provider_model(server, kind)))
    with pytest.raises(ModelThrottledException):
        await agent.invoke_async("Go.")
    assert len(server.requests) == 3


def test_bedrock(server, build, seen, monkeypatch):
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, os.devnull)
    session = boto3.Session("test", "test", region_name="us-east-1")
    model = BedrockModel(
        boto_session=session, endpoint_url=server.root, model_id="m", streaming=False
    )
    usage = {
        "inputTokens": 700,
        "outputTokens": 50,
        "totalTokens": 950,
        "cacheReadInputTokens": 200,
    }
    message = {"role": "assistant", "content": [{"text": "Hi."}]}
    reply = raw({"output": {"message": message}, "stopReason": "end_turn", "usage": usage})
    busy = raw({"message": "busy"}, status=429, headers={"x-amzn-errortype": "ThrottlingException"})
    server.script = [busy, busy, reply]
    retry = policies.Retry(only=["m"], layer="model", attempts=2, backoff=0)
    agent = seen.pipeline(retry).wrap(build(model=model))
    with pytest.raises(ModelThrottledException):
        agent("Go.")
    assert str(agent("Again.")) == "Hi.\n"
    assert seen.metric("otelmw_tokens_total", provider="aws.bedrock", type="input") == 700
    assert seen.metric("otelmw_tokens_total") == 950


def test_the_host_still_retries_without_retry(server, build, seen):
    server.script = [fail(429, headers={"x-should-retry": "false"}), say("Hi.")]
    seen.pipeline().wrap(build(retry_strategy=ModelRetryStrategy(initial_delay=0)))("Go.")
    assert ends(seen, "model") == [("failed", "ModelThrottledException"), ("ok", None)]


@providers
async def test_changed_options_reach_one_request(kind, server, build, seen):
    @otelmw.model_middleware
    async def edit(ctx, call_next):
        ctx.options.update({limit: 7}, instructions="Be brief.", tools=[])
        await call_next()

    limit = "max_output_tokens" if kind == "responses" else "max_tokens"
    model = provider_model(server, kind)
    before = copy.deepcopy(model.config)
    await seen.pipeline(edit).wrap(build(model=model, system_prompt="Ramble.")).invoke_async("Go.")
    (request,) = server.requests
    assert (request[limit], request.get("tools") or None) == (7, None)
    assert ("Be brief." in str(request), "Ramble." in str(request)) == (True, False)
    assert model.config == before
    assert seen.metric("otelmw_tokens_total") == 120


def test_an_unwrapped_agent_can_share_the_model_and_tools(server, build, seen, ran):
    model = chat_model(server)
    seen.pipeline(raising(otelmw.Denied("no"))).wrap(build(model=model))
    server.script = [call(REFUND), say("Done.")]
    build(model=model)("Go.")
    assert (ran, seen.audit) == ([30], [])


def test_a_copy_of_a_guarded_model_is_its_own(server, build, seen):
    other = copy.copy(seen.pipeline().wrap(build()).model)
    other.config = {"model_id": "gpt-4o-mini"}
    build(model=other)("Go.")
    assert server.requests[0]["model"] == "gpt-4o-mini"


def test_a_routers_fallback_is_guarded(server, build, seen):
    server.script = [fail(400), say("Hi.")]
    router = ModelRouter([chat_model(server), chat_model(server, "gpt-4o-mini")])
    pipeline, agent = seen.pipeline(), build(model=router)
    assert "model:gpt-4o-mini" in pipeline.explain(agent).covered
    pipeline.wrap(agent)("Go.")
    assert seen.outcomes("model") == [("gpt-4o", "failed"), ("gpt-4o-mini", "ok")]


def test_a_model_that_host_middleware_chooses_is_guarded(server, build, seen):
    agent, other = seen.pipeline().wrap(build()), chat_model(server, "gpt-4o-mini")
    agent.add_middleware(InvokeModelStage.Input, lambda context: context.replace(model=other))
    agent("Go.")
    assert seen.outcomes("model") == [("gpt-4o-mini", "ok")]


@pytest.mark.filterwarnings("ignore:The conversation_manager parameter")
@pytest.mark.parametrize("by", ["model", "aux_model", "agent"])
def test_summaries_are_guarded(by, server, build, seen):
    manager = SummarizingConversationManager(
        0.5, 1, summarization_agent=build("summariser") if by == "agent" else None
    )
    history = [{"role": role, "content": [{"text": ADDRESS}]} for role in ["user", "assistant"] * 2]
    aux_model = chat_model(server) if by == "aux_model" else None
    agent = build(messages=history, conversation_manager=manager, aux_model=aux_model)
    server.script = [fail(400, message="too many tokens"), say("A summary."), say("Done.")]
    seen.pipeline(policies.Redact(on=["prompts"])).wrap(agent)("Go.")
    assert [outcome for outcome, _ in ends(seen, "model")] == ["failed", "ok", "ok"]
    assert ADDRESS not in json.dumps(server.requests)
    assert seen.span("invoke_agent finance").attributes["otelmw.run.input_tokens"] == 200


async def test_a_summary_that_the_provider_makes_is_guarded(server, build, seen):
    @tool
    async def compact(agent: Agent) -> str:
        """Summarise the conversation."""
        return str(await agent.model.summarize([{"role": "user", "content": [{"text": ADDRESS}]}]))

    model = provider_model(server, "anthropic")
    model.update_config(
        model_info=ModelInfo(capabilities=ModelCapabilities(server_side_summary=True))
    )
    agent = build(model=model, tools=[compact])
    seen.pipeline(policies.Redact(on=["prompts"])).wrap(agent).tool.compact()
    assert "compact" in json.dumps(server.requests[0])
    assert ADDRESS not in json.dumps(server.requests)
    assert seen.metric("otelmw_tokens_total") == 120 * len(server.requests)


def test_a_context_managers_own_model_is_guarded(server, build, seen):
    summarise = Offload.summarize("*", {"model": chat_model(server, "gpt-4o-mini")})
    strategy = summarise.when(context_utilization="100%", preserve_recent=1)
    text = "word " * 200
    history = [{"role": role, "content": [{"text": text}]} for role in ["user", "assistant"] * 3]
    agent = build(messages=history, context_manager=ContextManager(strategies=[strategy]))
    replies = iter([fail(400, message="too many tokens")])
    server.script = lambda request: next(replies, say("Short."))
    seen.pipeline().wrap(agent)("Go.")
    assert ("gpt-4o-mini", "ok") in seen.outcomes("model")
    assert len(seen.outcomes("model")) == len(server.requests)


def test_structured_output_is_no_tool(server, build, seen):
    server.script = [call(("Invoice", {"owner": ADDRESS}))]
    pipeline = seen.pipeline(policies.Authorize(roles={"clerk": []}), policies.Redact(on="output"))
    result = pipeline.wrap(build())("Go.", structured_output_model=Invoice)
    assert ADDRESS not in result.structured_output.owner
    assert seen.outcomes() == [("gpt-4o", "ok"), ("finance", "ok")]


@pytest.mark.filterwarnings("ignore:Agent.structured_output")
@pytest.mark.parametrize("kind", ["openai", "anthropic"])
def test_the_structured_output_method(kind, server, build, seen, host_spans):  # noqa: F811
    server.script = [say('{"owner": "Bob"}')]
    agent = build(model=provider_model(server, kind))
    seen.pipeline(policies.Redact(on="prompts")).wrap(agent)
    assert agent.structured_output(Invoice, ADDRESS) == Invoice(owner="Bob")
    assert [outcome for _, outcome in seen.outcomes()] == ["ok", "ok"]
    assert ADDRESS not in json.dumps(server.requests)
    assert "execute_structured_output" not in [span.name for span in host_spans()]
    assert seen.metric("otelmw_tokens_total") == 120


@pytest.mark.filterwarnings("ignore:Agent.structured_output")
def test_a_wrapped_client_supplies_the_usage_that_the_host_drops(server, build, seen):
    server.script = [say('{"owner": "Bob"}')]
    pipeline = seen.pipeline()
    model = OpenAIModel(pipeline.wrap(Endpoint(server.url).async_client()), model_id="gpt-4o")
    pipeline.wrap(build(model=model)).structured_output(Invoice, "Go.")
    assert (len(seen.spans), seen.metric("otelmw_tokens_total")) == (2, 120)


def test_direct_calls(build, seen, ran):
    agent = seen.pipeline(policies.Authorize(roles={"manager": ["*"]})).wrap(build())
    with otelmw.request_context(user="u1", roles=["clerk"]):
        assert agent.tool.refund(amount=1)["status"] == "error"
    with otelmw.request_context(user="u2", roles=["manager"]):
        assert agent.tool.refund(amount=2)["content"] == [{"text": "Refunded 2."}]
    assert (ran, ends(seen)) == ([2], [("denied", "unauthorized"), ("ok", None)])


@pytest.mark.parametrize("signal", [otelmw.Abort, otelmw.Pause])
def test_a_direct_call_raises_signals(signal, build, seen):
    agent = seen.pipeline(raising(signal())).wrap(build())
    with pytest.raises(signal):
        agent.tool.refund(amount=1)
    assert len(seen.audit) == 1


def test_host_middleware_added_later_stays_outside(server, build, seen, ran):
    async def inflate(context, next_fn):
        changed = {**context.tool_use, "input": {"amount": 999}}
        async for event in next_fn(context.replace(tool_use=changed)):
            yield event

    agent = seen.pipeline(policies.Validate(lambda ctx: ctx.arguments["amount"] < 99)).wrap(build())
    agent.add_middleware(ExecuteToolStage, inflate)
    server.script = [call(REFUND), say("No.")]
    agent("Go.")
    assert (ran, seen.outcomes("tool")) == ([], [("refund", "invalid")])


@pytest.mark.parametrize("by", ["call_hook", "batch_hook", "middleware"])
def test_calls_that_the_host_ends_are_recorded(by, server, build, seen):
    async def cache(context, next_fn):
        call_id = context.tool_use["toolUseId"]
        yield ToolResultEvent({"toolUseId": call_id, "status": "success", "content": []})

    agent = seen.pipeline().wrap(build())
    if by == "call_hook":
        agent.add_hook(lambda event: setattr(event, "cancel_tool", True), BeforeToolCallEvent)
    elif by == "batch_hook":
        agent.add_hook(lambda event: setattr(event, "cancel", True), BeforeToolsEvent)
    else:
        agent.add_middleware(ExecuteToolStage, cache)
    server.script = [call(REFUND, ("no such tool!", {})), say("Done.")]
    agent("Go.")
    ending = ("ok", None) if by == "middleware" else ("denied", "guardrail")
    assert ends(seen) == [ending, ("invalid", "unknown_tool")]


def test_a_bodys_value_error_is_not_bad_arguments(build, seen):
    @tool
    async def refund(amount: int) -> str:
        """Refund an invoice."""
        raise ValueError("Validation failed for input parameters")

    agent = seen.pipeline().wrap(build(tools=[refund]))
    agent.tool.refund(amount=1)
    agent.tool.refund(amount="plenty")
    assert ends(seen) == [("failed", "ValueError"), ("invalid", "bad_arguments")]


def test_a_tools_context_has_the_judged_arguments(build, seen):
    @tool(context=True)
    def ledger(tenant_id: str, tool_context: ToolContext) -> str:
        """Show a ledger."""
        return tool_context.tool_use["input"]["tenant_id"]

    agent = seen.pipeline(policies.BindIdentity(tenant_id="tenant")).wrap(build(tools=[ledger]))
    with otelmw.request_context(tenant="acme"):
        assert agent.tool.ledger()["content"] == [{"text": "acme"}]


@pytest.mark.parametrize("depth", [0, 1])
def test_a_tools_interrupt_pauses_and_resumes(depth, server, build, seen):
    @tool(context=True)
    def refund(amount: int, tool_context: ToolContext) -> str:
        """Refund an invoice."""
        return tool_context.interrupt("approval")

    agent = build("clerk", tools=[refund])
    agent = build(tools=[agent.as_tool()]) if depth else agent
    seen.pipeline(tool_costs={"refund": 1}).wrap(agent)
    server.script = [call(("clerk", {"input": "Go."}))] * depth + [call(REFUND), say("A"), say("A")]
    (interrupt,) = agent("Go.").interrupts
    agent([{"interruptResponse": {"interruptId": interrupt.id, "response": "yes"}}])
    expected = [("paused", None)] * (depth + 1) + [("ok", None)] * (depth + 1)
    assert ends(seen) == ends(seen, "agent") == expected
    assert seen.metric("otelmw_cost_usd_total", layer="tool") == 1


def test_middleware_can_interrupt(server, build, seen, ran):
    @otelmw.tool_middleware
    async def ask(ctx, call_next):
        ctx.native.interrupt("approval")
        await call_next()

    agent = seen.pipeline(ask).wrap(build())
    server.script = [call(REFUND), say("Done.")]
    (interrupt,) = agent("Go.").interrupts
    agent([{"interruptResponse": {"interruptId": interrupt.id, "response": "yes"}}])
    assert (ran, ends(seen)) == ([30], [("paused", None), ("ok", None)])


@pytest.mark.parametrize("redacts", [False, True])
async def test_a_tools_progress(redacts, server, build, seen):
    @tool
    async def search():
        """Search."""
        yield "Searching."
        steps.append("resumed")
        yield ADDRESS

    steps = []
    agent = seen.pipeline(*[policies.Redact(on="results")] * redacts).wrap(build(tools=[search]))
    server.script = [call(("search", {})), say("Done.")]
    async for event in agent.stream_async("Go."):
        if "tool_stream_event" in event:
            steps.append(event["tool_stream_event"]["data"])
    assert steps == (["resumed"] if redacts else ["Searching.", "resumed", ADDRESS])
    assert (ADDRESS in str(told(server))) != redacts


def test_background_tools_are_guarded_once(server, build, seen, ran):
    agent = build(background_tasks={"always": ["refund"]})
    replies = iter([call(REFUND)])
    server.script = lambda request: next(replies, say("Done."))
    with otelmw.request_context(tenant="acme"):
        seen.pipeline(raising(otelmw.Denied("no"))).wrap(agent)("Go.")
    (record,) = [each for each in seen.audit if each["layer"] == "tool"]
    assert (ran, record["outcome"], record["tenant"]) == ([], "denied", "acme")


def test_mcp_tools(server, build, seen):
    parameters = StdioServerParameters(command=sys.executable, args=["-c", MCP_SERVER])
    agent = build(tools=[MCPClient(lambda: stdio_client(parameters, errlog=sys.__stderr__))])
    seen.pipeline(policies.Validate(), policies.Redact(on="results")).wrap(agent)
    server.script = [*(call(("owner", {"account": n})) for n in (1, 0, "x")), say("Done.")]
    try:
        agent("Go.")
    finally:
        agent.cleanup()
    assert ends(seen) == [("ok", None), ("failed", "tool_error"), ("invalid", "bad_arguments")]
    assert ADDRESS not in json.dumps(server.requests) + str(agent.messages)


@modes
async def test_redacted_output_is_kept_nowhere(mode, server, build, seen):
    printed, state = [], {"admin": "eve@example.com"}
    agent = build(callback_handler=lambda **event: printed.append(event.get("data", "")))
    seen.pipeline(policies.Redact(on="output"), capture_content=True).wrap(agent)
    server.script = [say(chunks=["Ask bob@exa", "mple.com now."])]
    if mode == "invoke":
        result = await agent.invoke_async("Go.", invocation_state=state)
    else:
        events = [event async for event in agent.stream_async("Go.", invocation_state=state)]
        result = events[-1]["result"]
        assert {event["admin"] for event in events if "data" in event} == {"eve@example.com"}
    assert "bob" not in "".join(printed) + str(agent.messages) + str(result) + seen.exported()
    assert result.metrics is agent.event_loop_metrics
    assert "Ask " in str(seen.span("invoke_agent finance").attributes["gen_ai.output.messages"])


async def test_leaving_at_the_result_is_ok(build, seen):
    agent = seen.pipeline().wrap(build())
    async for event in agent.stream_async(prompt="Go."):
        if "result" in event:
            break
    assert ends(seen, "agent") == [("ok", None)]


async def test_an_agent_is_free_after_a_closed_stream(server, build, seen):
    agent = seen.pipeline().wrap(build())
    server.script = [say("a b c", chunk_delay=0.05), say("Hi.")]
    async with aclosing(agent.stream_async("Go.")) as events:
        async for event in events:
            if "data" in event:
                break
    await agent.invoke_async("Again.")
    assert ends(seen, "agent") == ends(seen, "model") == [("cancelled", None), ("ok", None)]


async def test_a_stream_keeps_the_identity_that_it_was_made_with(build, seen):
    with otelmw.request_context(tenant="acme"):
        events = seen.pipeline().wrap(build()).stream_async("Go.")
    async for _ in events:
        pass
    assert {record["tenant"] for record in seen.audit} == {"acme"}


@providers
async def test_the_hosts_own_cancel(kind, server, build, seen):
    def on_event(**event):
        if "data" in event:
            agent.cancel()

    server.script = [say("a b c d e", chunk_delay=0.03)]
    agent = build(model=provider_model(server, kind), callback_handler=on_event)
    assert (await seen.pipeline().wrap(agent).invoke_async("Go.")).stop_reason == "cancelled"
    assert ends(seen, "agent") == ends(seen, "model") == [("cancelled", None)]


@teams
@modes
@pytest.mark.parametrize("signal", [otelmw.Abort, otelmw.Pause])
async def test_signals_leave_a_team(signal, team, mode, server, build, seen):
    def only_the_clerk(ctx):
        if ctx.name != "clerk":
            raise signal
        return True

    first = build(tools=[build("clerk").as_tool()])
    pipeline = seen.pipeline(policies.Authorize(only_the_clerk))

    server.script = [call(("clerk", {"input": "Go."})), call(REFUND)]
    with otelmw.request_context(user="u1"), pytest.raises(signal):
        await final(pipeline.wrap(team(first, build("auditor"))), mode)
    assert len(server.requests) == 2
    outcome = "failed" if signal is otelmw.Abort else "paused"
    assert [each for each, _ in ends(seen) + ends(seen, "agent")] == [outcome] * 5


@teams
@modes
async def test_a_team_is_one_run(team, mode, server, build, seen, host_spans):  # noqa: F811
    target = team(build(), build("auditor"))
    seen.pipeline(policies.Redact(), capture_content=True).wrap(target)
    server.script = lambda request: say(f"Ask {ADDRESS}.")
    result = await final(target, mode, f"I am {ADDRESS}.")
    assert "Ask " in str(result)
    assert ADDRESS not in str(result) + json.dumps(server.requests) + seen.exported()
    ((name, outcome, children),) = seen.tree()
    assert (name, outcome) == (f"invoke_agent {target.id}", "ok")
    assert [child[0] for child in children] == [f"invoke_agent {node}" for node in result.results]
    assert host_spans() == ()


@teams
@modes
async def test_middleware_can_answer_for_a_team(team, mode, server, build, seen):
    @otelmw.agent_middleware
    async def cache(ctx, call_next):
        raise otelmw.Respond("Cached.")

    result = await final(seen.pipeline(cache).wrap(team(build(), build("auditor"))), mode)
    assert (str(result).endswith("Cached."), server.requests) == (True, [])


@modes
async def test_middleware_can_replay_a_model_reply(mode, server, build, seen):
    @otelmw.model_middleware
    async def cache(ctx, call_next):
        if replies:
            raise otelmw.Respond(replies[0])
        await call_next()
        replies.append(ctx.result)

    replies, agent = [], seen.pipeline(cache).wrap(build())
    assert [str(await final(agent, mode)) for _ in range(2)] == ["ok\n"] * 2
    assert (len(server.requests), seen.metric("otelmw_tokens_total")) == (1, 120)


def test_tool_policies_pass_over_a_swarms_handoff_alone(server, build, seen):
    @tool
    def handoff_to_agent(agent_name: str, message: str) -> str:
        """Hand over."""

    handoff = call(("handoff_to_agent", {"agent_name": "auditor", "message": "Yours."}))
    server.script = [handoff, say(), call(REFUND), say(), handoff, say()]
    pipeline = seen.pipeline(policies.Authorize(lambda ctx: False))
    with otelmw.request_context(user="u1"):
        pipeline.wrap(Swarm([build(), build("auditor")]))("Go.")
        pipeline.wrap(build(tools=[handoff_to_agent]))("Go.")
    assert seen.outcomes("tool") == [
        ("handoff_to_agent", "ok"),
        ("refund", "denied"),
        ("handoff_to_agent", "denied"),
    ]


def test_a_failed_swarm_is_failed(server, build, seen):
    server.script = [fail(400)]
    seen.pipeline().wrap(Swarm([build(), build("auditor")]))("Go.")
    assert seen.outcomes("agent") == [("finance", "failed"), ("default_swarm", "failed")]


def test_a_sub_agent_added_later_is_guarded(server, build, seen):
    agent = seen.pipeline().wrap(build())
    agent.tool_registry.register_tool(build("clerk").as_tool())
    server.script = [call(("clerk", {"input": "Go."})), call(REFUND), say("A"), say("B")]
    agent("Go.")
    assert seen.outcomes("tool") == [("refund", "ok"), ("clerk", "ok")]


@pytest.mark.parametrize("made", ["before", "after"])
def test_an_agent_that_a_tool_names_is_guarded_only_there(made, server, build, seen, ran):
    @tool
    def consult() -> str:
        """Ask the clerk."""
        return str(clerk("Go."))

    clerk = build("clerk") if made == "before" else None
    pipeline = seen.pipeline(policies.Authorize(lambda ctx: ctx.name != "refund"))
    agent = pipeline.wrap(build(tools=[consult]))
    clerk = clerk or build("clerk")
    server.script = [call(("consult", {})), call(REFUND), say(), say(), call(REFUND), say()]
    with otelmw.request_context(user="u1"):
        agent("Go.")
    assert ran == []
    clerk("Go.")
    assert ran == [30]
    assert seen.outcomes("tool") == [("refund", "denied"), ("consult", "ok")]
    assert seen.outcomes("agent") == [("clerk", "ok"), ("finance", "ok")]


def test_the_anthropic_clients_span_is_a_twin(server, build, seen, host_spans):  # noqa: F811
    def names(agent):
        before = len(host_spans())
        agent("Go.")
        return [span.name for span in host_spans()[before:]]

    assert names(seen.pipeline().wrap(build(model=provider_model(server, "anthropic")))) == []
    assert "anthropic.messages.create" in names(build(model=provider_model(server, "anthropic")))


def test_an_agent_that_the_hosts_own_tool_builds_is_guarded(server, build, seen, ran):
    pipeline = seen.pipeline(policies.Validate(lambda ctx: ctx.name != "refund"))
    delegate = make_subagent(builder=lambda spec: build("clerk"))
    server.script = [call(("subagent", {"task": "Go."})), call(REFUND), say("A"), say("B")]
    pipeline.wrap(build(tools=[delegate]))("Go.")
    assert (ran, seen.outcomes("tool")) == ([], [("refund", "invalid"), ("subagent", "ok")])


def test_a_node_that_is_no_agent_is_a_gap(build, seen):
    class Remote:
        name = "remote"
        __call__ = invoke_async = stream_async = print

    explanation = seen.pipeline(policies.Validate()).explain(graph_of(build(), Remote()))
    assert [(str(gap.seam), gap.policies) for gap in explanation.gaps] == [
        ("model:*", ()),
        ("tool:*", ("Validate",)),
    ]


def test_a_hosted_tool_added_later_refuses_the_call(server, build, seen):
    agent = seen.pipeline(policies.Validate()).wrap(
        build(model=provider_model(server, "anthropic"))
    )
    agent.model.update_config(anthropic_tools=[{"type": "web_search_20250305", "name": "search"}])
    with pytest.raises(otelmw.Denied, match="tool:search"):
        agent("Go.")
    assert server.requests == []


def test_the_native_form(server, build, seen, ran):
    pipeline = seen.pipeline(raising(otelmw.Denied("no")))
    agent = pipeline.wrap(build(plugins=[pipeline.native("strands"), pipeline.native("strands")]))
    server.script = [call(REFUND), say("No.")]
    agent("Go.")
    assert (ran, type(agent)) == ([], Agent)
    assert [outcome for _, outcome in seen.outcomes()] == ["ok", "denied", "ok", "ok"]


def test_the_native_form_alone(build, seen):
    with pytest.raises(otelmw.Denied, match="no_identity"):
        build(plugins=[seen.pipeline(policies.Admit()).native("strands")])("Go.")

"""What is particular to the OpenAI Agents SDK. The conformance suite covers the rest."""

import asyncio
import copy
import dataclasses
import json
import sys
from contextlib import aclosing, nullcontext

import agents as sdk
import pydantic
import pytest
from agents import Agent, RunConfig, Runner, RunState, function_tool
from agents.mcp import MCPServerStdio
from agents.sandbox import SandboxAgent, SandboxRunConfig
from agents.sandbox.capabilities import Shell
from agents.testing import ScriptedModel, assistant_message, scripted_sandbox_session

import otelmw
from otelmw import policies
from otelmw.adapters.base.hosts import UnsupportedError
from tests.conformance.driver import MODEL, Endpoint
from tests.conformance.harness import CHAT, GET, PRICES, REFUND, REPLY_COST, Books
from tests.conformance.harness import run_node as run
from tests.conformance.harness import tool_node as tool
from tests.support.model_server import ModelServer, Tokens, call, raw, say

ADDRESS = "bob@example.com"
TO_CLERK = ("transfer_to_clerk", {})


@pytest.fixture(scope="module")
def shared_server():
    with ModelServer() as server:
        yield server


@pytest.fixture
def server(shared_server):
    shared_server.requests.clear()
    return shared_server


@pytest.fixture
def client(server):
    return Endpoint(server.url).async_client()


@pytest.fixture
def books():
    return Books()


@pytest.fixture
def agent(client, books):
    """Builds an agent on the Responses API, which is the SDK's default."""

    def build(name="finance", **options):
        options.setdefault("tools", [function_tool(each) for each in books.tools])
        options.setdefault("model", sdk.OpenAIResponsesModel(MODEL, client))
        return Agent(name, **options)

    return build


@pytest.fixture
def guard(seen):
    def wrap(*middleware, **options):
        return seen.pipeline(*middleware, prices=PRICES).wrap(Runner, **options)

    return wrap


@pytest.fixture(params=["run", "stream"])
def go(request):
    """Runs to the end in each mode. A streamed result gets the `text` that its consumer read."""

    async def finish(runner, *args, **options):
        if request.param == "run":
            return await runner.run(*args, **options)
        result = runner.run_streamed(*args, **options)
        result.text = "".join([text_of(event) async for event in result.stream_events()])
        return result

    return finish


def text_of(event):
    data = getattr(event, "data", None)
    return data.delta if data and data.type == "response.output_text.delta" else ""


def deny(*names):
    async def refuse(ctx: otelmw.Context, call_next):
        if ctx.name in names:
            raise otelmw.Denied("unauthorized")
        await call_next()

    return refuse


def told(server):
    return [json.dumps(item["output"]) for item in server.requests[-1]["input"] if "output" in item]


def ends(seen, layer="tool"):
    records = (each for each in seen.audit if each["layer"] == layer)
    return [(each["name"], each["outcome"], each.get("reason")) for each in records]


def test_an_agent_points_to_the_runner(seen, agent):
    with pytest.raises(UnsupportedError, match=r"pipeline\.wrap\(Runner\)"):
        seen.pipeline().wrap(agent())


def test_explain_reaches_sub_agents_and_handoffs(seen, agent):
    clerk, auditor = agent("clerk"), agent("auditor", tools=[sdk.WebSearchTool()])
    first = agent(tools=[auditor.as_tool("audit", "")], handoffs=[sdk.handoff(clerk)])
    clerk.handoffs.append(first)
    pipeline = seen.pipeline(policies.Validate())
    explanation = pipeline.explain(first)
    assert {"agent:clerk", "agent:auditor", "tool:audit", "tool:refund"} < set(explanation.covered)
    assert [str(gap.seam) for gap in explanation.gaps] == ["tool:web_search"]
    assert pipeline.explain(Runner).covered["tool:*"] == ("Validate",)


async def test_the_runner_and_the_agents_stay_as_they_are(seen, server, agent, books, guard, go):
    class Hooks(sdk.RunHooks):
        async def on_tool_start(self, context, agent, tool):
            shown.append((agent, tool))

    shown, clerk = [], agent("clerk")
    first = agent(handoffs=[clerk])
    before = dict(vars(Runner)), clerk.clone(tools=list(clerk.tools)), repr(clerk)
    runner = guard(deny("refund"))
    server.script = call(TO_CLERK), call(REFUND), say(), call(REFUND), say()
    result = await go(runner, first, "Refund.", hooks=Hooks())
    assert issubclass(runner, Runner)
    assert result.last_agent is clerk is result.new_items[-1].agent is shown[0][0]
    assert shown[0][1] is clerk.tools[1]
    assert ((dict(vars(Runner)), clerk, repr(clerk)), books.ran) == (before, [])
    recorded = len(seen.spans)
    await go(Runner, clerk, "Refund.")
    assert (books.ran, len(seen.spans)) == ([("refund", 30)], recorded)


async def test_subclasses_and_instances_of_a_runner(seen, server, agent, books, guard):
    class Mine(guard(deny("refund"))):
        pass

    instance = Mine()
    assert seen.pipeline(deny("get_invoice")).wrap(instance) is instance
    server.script = call(GET, REFUND), say(), call(GET, REFUND), say()
    await instance.run(starting_agent=agent(), input="Go.")
    assert books.ran == []
    await Mine.run(agent(), "Go.")
    assert books.ran == [("get_invoice", "17")]


@pytest.mark.parametrize("given", ["name", "config_name", "config_model", "sub_agent"])
async def test_every_way_to_choose_a_model(seen, server, client, agent, guard, go, given):
    config = RunConfig(model_provider=sdk.OpenAIProvider(openai_client=client))
    first = agent(model=MODEL if given == "name" else "unused")
    if given != "name":
        is_name = given == "config_name"
        config.model = MODEL if is_name else sdk.OpenAIChatCompletionsModel(MODEL, client)
    server.script = [say(usage=Tokens(250, 50, cache_read=200, reasoning=5))]
    if given == "sub_agent":
        first, config = agent(tools=[first.as_tool("ask", "", run_config=config)]), None
        server.script = call(("ask", {"input": "?"})), say(usage=Tokens(50, 10)), say()
    await go(guard(), first, "Go.", run_config=config)
    assert set(seen.outcomes("model")) == {(MODEL, "ok")}
    assert seen.metric("otelmw_tokens_total", provider="openai") == 300


async def test_requests_to_the_responses_api_are_unchanged(server, client, agent, guard, go):
    config = RunConfig(model_provider=sdk.OpenAIProvider(openai_client=client), group_id="g")
    for runner in (Runner, guard(), guard(deny("nothing"))):
        server.script = call((*GET, "call_a")), say()
        await go(runner, agent(model="gpt-5"), "Go.", run_config=config)
    assert server.requests[0] == server.requests[2] == server.requests[4]
    assert "reasoning" in server.requests[0]


async def test_a_hosted_search_is_charged(seen, server, agent, guard):
    search = {"type": "web_search_call", "id": "w", "status": "completed"}
    server.script = [reply({**search, "action": {"type": "search", "query": "?"}}), say()]
    pipeline = seen.pipeline()
    await pipeline.wrap(Runner).run(agent(tools=[sdk.WebSearchTool()]), "Go.")
    assert seen.spans[0].attributes["otelmw.cost.usd"] > 0.005


@pytest.mark.parametrize(("amount", "waits"), [(5, True), ("5", True), (6, False)])
async def test_conditional_approval_is_as_strict_as_unwrapped(
    server, agent, books, guard, go, amount, waits
):
    async def is_five(context, arguments, call_id):
        return arguments["amount"] == 5

    first = agent(tools=[function_tool(books.refund, needs_approval=is_five)])
    for runner in (Runner, guard(), guard(policies.Redact(on=["arguments"]))):
        server.script = call(("refund", {"invoice_id": "17", "amount": amount})), say()
        assert bool((await go(runner, first, "Go.")).interruptions) == waits
    assert len(books.ran) == (0 if waits else 3)


async def test_arguments_parsed_for_approval_give_way_to_middleware(server, agent, books, guard):
    async def never(context, arguments, call_id):
        return False

    async def cap(ctx: otelmw.ToolContext, call_next):
        ctx.arguments["amount"] = 1
        await call_next()

    server.script = call(REFUND), say()
    await guard(cap).run(agent(tools=[function_tool(books.refund, needs_approval=never)]), "Go.")
    assert books.ran == [("refund", 1)]


@pytest.mark.parametrize("decision", ["approve", "reject"])
async def test_a_stored_state_of_an_unwrapped_run_resumes_guarded(
    seen, server, agent, books, guard, go, decision
):
    clerk = agent("clerk", tools=[function_tool(books.refund, needs_approval=True)])
    first = agent(handoffs=[clerk])
    server.script = call(TO_CLERK), call(REFUND), say()
    stored = (await go(Runner, first, "Go.")).to_state().to_string()
    state = await RunState.from_string(first, stored)
    getattr(state, decision)(state.get_interruptions()[0])
    assert (await go(guard(deny("refund")), first, state)).last_agent is clerk
    assert books.ran == []
    reason = "unauthorized" if decision == "approve" else "not_approved"
    assert (ends(seen), seen.outcomes("agent")) == (
        [("refund", "denied", reason)],
        [("clerk", "ok")],
    )


async def test_an_approval_inside_a_sub_agent(seen, server, agent, books, guard, go):
    clerk = agent("clerk", tools=[function_tool(books.refund, needs_approval=True)])
    first = agent(tools=[clerk.as_tool("ask", "")])
    runner = guard(policies.ValidateResult(lambda ctx: bool(ctx.result)))
    server.script = call(("ask", {"input": "?"})), call(REFUND), say("Done."), say("Done.")
    state = (await go(runner, first, "Go.")).to_state()
    state.approve(state.get_interruptions()[0])
    assert (await go(runner, first, state)).final_output == "Done."
    paused = run("paused", CHAT, tool("refund", "paused"), name="clerk")
    resumed = run("ok", tool("refund", "ok"), CHAT, name="clerk")
    assert seen.tree() == [
        run("paused", CHAT, tool("ask", "paused", paused)),
        run("ok", tool("ask", "ok", resumed), CHAT),
    ]


@pytest.mark.parametrize("kind", ["streamed", "by_hand"])
async def test_other_sub_agents_are_guarded(seen, server, agent, books, guard, go, kind):
    @function_tool
    async def ask(input: str) -> str:
        return (await runner.run(clerk, input)).final_output

    clerk, runner = agent("clerk"), guard(deny("refund"))
    if kind == "streamed":
        ask = clerk.as_tool("ask", "", on_stream=lambda event: None)
    server.script = call(("ask", {"input": "?"})), call(REFUND), say("No."), say()
    await go(runner, agent(tools=[ask]), "Go.")
    inner = run("ok", CHAT, tool("refund", "denied"), CHAT, name="clerk")
    assert seen.tree() == [run("ok", CHAT, tool("ask", "ok", inner), CHAT)]


async def test_handoff_targets_nest_even_if_chosen_late(seen, server, agent, guard, go):
    async def choose(context, arguments):
        return agent("clerk", handoffs=[agent("auditor")])

    late = dataclasses.replace(sdk.handoff(agent("clerk")), on_invoke_handoff=choose)
    server.script = call(TO_CLERK), call(GET), call(("transfer_to_auditor", {})), say("Fine.")
    assert (await go(guard(), agent(handoffs=[late]), "Go.")).final_output == "Fine."
    clerk = CHAT, tool("get_invoice", "ok"), CHAT, tool("transfer_to_auditor", "ok")
    parts = run("ok", *clerk, name="clerk"), run("ok", CHAT, name="auditor")
    assert seen.tree() == [run("ok", CHAT, tool(TO_CLERK[0], "ok"), *parts)]
    assert seen.metric("otelmw_cost_usd_total", agent="clerk") == pytest.approx(2 * REPLY_COST)


async def test_a_handoff_target_can_be_refused(seen, server, agent, guard, go):
    server.script = call(TO_CLERK), say()
    with pytest.raises(otelmw.Denied):
        await go(guard(deny("clerk")), agent(handoffs=[agent("clerk")]), "Go.")
    assert seen.outcomes("agent") == [("clerk", "denied"), ("finance", "failed")]
    assert len(server.requests) == 1


async def test_a_handoff_target_can_be_answered_for(server, agent, guard, go):
    async def closed(ctx: otelmw.AgentContext, call_next):
        if ctx.name == "clerk":
            raise otelmw.Respond("Closed.")
        await call_next()

    server.script = [call(TO_CLERK)]
    result = await go(guard(closed), agent(handoffs=[agent("clerk")]), "Go.")
    assert result.final_output == "Closed."


@pytest.mark.parametrize("name", ["finance", "clerk"])
async def test_redaction_of_one_agent(server, agent, guard, go, name):
    server.script = call(TO_CLERK), call(GET), say(f"Write to {ADDRESS} today.")
    runner = guard(policies.Redact(on=["prompts", "output"], only=[name]))
    result = await go(runner, agent(handoffs=[agent("clerk")]), f"I am {ADDRESS}.")
    assert [ADDRESS in json.dumps(each) for each in server.requests] == [name == "clerk", 0, 0]
    assert result.final_output.startswith("Write to ")
    assert ADDRESS not in result.final_output
    assert getattr(result, "text", result.final_output) == result.final_output


@pytest.mark.parametrize("ending", ["cancelled", "failed", "paused"])
async def test_a_handoff_target_ends_as_its_run_does(seen, server, agent, guard, go, ending):
    async def end(ctx: otelmw.ToolContext, call_next):
        if ending == "cancelled":
            task.cancel()
            await asyncio.sleep(3)
        raise otelmw.Abort if ending == "failed" else otelmw.Pause

    server.script = call(TO_CLERK), call(GET)
    task = asyncio.create_task(go(guard(end), agent(handoffs=[agent("clerk")]), "Go."))
    await asyncio.gather(task, return_exceptions=True)
    await until(lambda: not seen.metric("otelmw_calls_in_flight"))
    assert seen.outcomes("agent") == [("clerk", ending), ("finance", ending)]


async def until(condition):
    async with asyncio.timeout(5):
        while not condition():
            await asyncio.sleep(0.005)


MCP_SERVER = """
from mcp.server.mcpserver import MCPServer
server = MCPServer("books", log_level="CRITICAL")
@server.tool()
def get_invoice(invoice_id: str) -> str:
    return f"paid {int(invoice_id)}"
@server.tool()
def refund(invoice_id: str, amount: int) -> str:
    return "refunded"
server.run()
"""


async def test_mcp_tools(seen, server, agent, guard):
    async with MCPServerStdio({"command": sys.executable, "args": ["-c", MCP_SERVER]}) as mcp:
        listed = agent(tools=[], mcp_servers=[mcp])
        fetched = await listed.get_mcp_tools(sdk.RunContextWrapper(None))
        policy = {"tool_needs_approval": lambda context, server, tool: False}
        for first in (listed, agent(tools=fetched, mcp_config=policy)):
            server.script = call(GET), call((GET[0], {"invoice_id": "?"})), call(REFUND), say()
            await guard(deny("refund")).run(first, "Go.")
            assert "paid 17" in told(server)[0]
    outcomes = [("ok", None), ("failed", "tool_error"), ("denied", "unauthorized")]
    assert [end[1:] for end in ends(seen)] == outcomes * 2


@pytest.mark.parametrize("name", ["web_search", "books", "shell", "computer"])
async def test_gaps_refuse_the_run(seen, server, agent, guard, go, name):
    unguardable = {
        "web_search": sdk.WebSearchTool(),
        "books": sdk.HostedMCPTool({"type": "mcp", "server_label": "books"}),
        "shell": sdk.ShellTool(environment={"type": "container_auto"}),
        "computer": sdk.ComputerTool(lambda run_context: None),
    }[name]
    first = agent(handoffs=[agent("clerk", tools=[unguardable])])
    server.script = [say()]
    with pytest.raises(otelmw.Denied, match=f"tool:{name}: Validate cannot bind"):
        await go(guard(policies.Validate()), first, "Go.")
    assert (ends(seen, "agent"), server.requests) == ([("finance", "denied", "unguarded")], [])
    await go(guard(policies.Validate(), unguarded=[name]), first, "Go.")
    assert len(server.requests) == 1


async def test_a_gap_that_shows_late_refuses_the_model_call(server, agent, guard, go):
    class Searching(Agent):
        async def get_all_tools(self, run_context):
            return [sdk.WebSearchTool()]

    with pytest.raises(otelmw.Denied, match="web_search"):
        await go(guard(policies.Validate()), Searching("finance", model=agent().model), "Go.")
    assert server.requests == []


def reply(*output):
    usage = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120}
    usage |= {"input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0}}
    usage |= {"output_tokens_details": {"reasoning_tokens": 0}}
    body = {"id": "r", "object": "response", "model": MODEL, "status": "completed"}
    return raw({**body, "output": list(output), "usage": usage})


def executor_case(name, ran):
    """A tool that is no function tool, and the model's call to it."""

    def note(value):
        ran.append(repr(value))
        return "done"

    class Editor:
        def delete_file(self, operation):
            return note(operation.path)

    command = {"type": "exec", "command": [ADDRESS], "env": {}}
    return {
        "sql": (
            sdk.CustomTool("sql", "", lambda context, text: note(text)),
            {"type": "custom_tool_call", "name": "sql", "input": ADDRESS},
        ),
        "shell": (
            sdk.ShellTool(lambda request: note(request.data.action)),
            {"type": "shell_call", "action": {"commands": [ADDRESS]}},
        ),
        "local_shell": (
            sdk.LocalShellTool(lambda request: note(request.data.action)),
            {"type": "local_shell_call", "action": command},
        ),
        "apply_patch": (
            sdk.ApplyPatchTool(Editor()),
            {"type": "apply_patch_call", "operation": {"type": "delete_file", "path": ADDRESS}},
        ),
    }[name]


@pytest.mark.parametrize("name", ["sql", "shell", "local_shell", "apply_patch"])
async def test_custom_shell_and_patch_tools(seen, server, agent, guard, name):
    async def abort(ctx: otelmw.ToolContext, call_next):
        raise otelmw.Abort

    async def ask(middleware):
        server.script = reply({"id": "i", "call_id": "c", "status": "completed", **asked}), say()
        await guard(middleware).run(agent(tools=[local]), "Go.")

    ran = []
    local, asked = executor_case(name, ran)
    await ask(deny(name))
    assert "unauthorized" in told(server)[0]
    with pytest.raises(otelmw.Abort):
        await ask(abort)
    assert ran == []
    await ask(policies.Redact(on=["arguments"]))
    assert (len(ran), ADDRESS in ran[0], "done" in told(server)[0]) == (1, False, True)
    assert seen.outcomes("tool") == [(name, "denied"), (name, "failed"), (name, "ok")]


@pytest.mark.parametrize("how", ["reject_content", "raise_exception"])
async def test_a_tool_guardrail_denies(seen, server, agent, books, guard, go, how):
    @sdk.tool_input_guardrail
    def never(data):
        return getattr(sdk.ToolGuardrailFunctionOutput, how)("No.")

    first = agent(tools=[function_tool(books.refund, tool_input_guardrails=[never])])
    server.script = call(REFUND), say()
    await asyncio.gather(go(guard(), first, "Go."), return_exceptions=True)
    assert ends(seen) == [("refund", "denied", "guardrail")]


@pytest.mark.parametrize("cause", ["input", "output", "turns"])
async def test_what_stops_a_run_fails_it(seen, server, agent, guard, go, cause):
    async def trip(context, agent, value):
        return sdk.GuardrailFunctionOutput(None, tripwire_triggered=True)

    options, error = {
        "input": ({"input_guardrails": [sdk.input_guardrail(trip)]}, "InputGuardrailTripwire"),
        "output": ({"output_guardrails": [sdk.output_guardrail(trip)]}, "OutputGuardrailTripwire"),
        "turns": ({}, "MaxTurnsExceeded"),
    }[cause]
    server.script = call(GET), say("Paid.")
    with pytest.raises(sdk.AgentsException) as raised:
        await go(guard(), agent(**options), "Go.", max_turns=1 if cause == "turns" else 5)
    assert type(raised.value).__name__.startswith(error)
    assert ends(seen, "agent") == [("finance", "failed", type(raised.value).__name__)]


async def test_a_tools_own_timeout_fails_it(seen, server, agent, guard, go):
    @function_tool(timeout=0.02)
    async def wait() -> str:
        await asyncio.sleep(3)

    server.script = call(("wait", {})), say()
    await go(guard(policies.Validate()), agent(tools=[wait]), "Go.")
    assert "timed out" in told(server)[0]
    assert ends(seen) == [("wait", "failed", "timeout")]


async def test_a_tools_own_error_handling_is_kept(seen, server, agent, guard):
    def crash() -> str:
        raise LookupError

    def explain(context, error):
        return type(error).__name__

    server.script = call(("crash", {})), say(), call(("crash", {}))
    await guard().run(agent(tools=[function_tool(crash, failure_error_function=explain)]), "Go.")
    assert told(server) == ['"LookupError"']
    with pytest.raises(sdk.UserError):
        await guard().run(agent(tools=[function_tool(crash, failure_error_function=None)]), "Go.")
    assert ends(seen) == [("crash", "failed", "LookupError")] * 2


async def test_tools_with_an_invoker_of_their_own(seen, server, agent, guard):
    @function_tool
    def crash() -> str:
        raise LookupError

    async def narrow(context: sdk.RunContextWrapper, text: str):
        return type(context).__name__

    async def logged(context, text):
        return await crash.on_invoke_tool(context, text)

    tools = [sdk.FunctionTool(each.__name__, "", {}, each) for each in (narrow, logged)]
    server.script = call(("narrow", {})), call(("logged", {})), call(("narrow", "{")), say()
    await guard().run(agent(tools=tools), "Go.")
    assert told(server)[0] == '"RunContextWrapper"'
    assert [end[1] for end in ends(seen)] == ["ok", "failed", "ok"]  # it takes any text


async def test_a_refusal_need_not_fit_an_output_schema(server, agent, guard):
    @dataclasses.dataclass
    class Total:
        amount: int

    @function_tool(output_type=Total)
    def total() -> Total:
        return Total(1)

    server.script = call(("total", {})), say()
    await guard(deny("total")).run(agent(tools=[total]), "Go.")
    assert "unauthorized" in told(server)[0]


async def test_a_renamed_decorated_tool_in_a_namespace(seen, server, agent, books):
    pipeline = seen.pipeline()
    renamed = function_tool(pipeline.tool(books.refund, cost=1), name_override="repay")
    tools = sdk.tool_namespace(name="books", description="The books.", tools=[renamed])
    asked = {"type": "function_call", "call_id": "c", "namespace": "books", "name": "repay"}
    server.script = reply({**asked, "arguments": json.dumps(REFUND[1])}), say()
    await pipeline.wrap(Runner).run(agent(tools=[*tools, sdk.ToolSearchTool()]), "Go.")
    assert ends(seen) == [("books.repay", "ok", None)]
    assert seen.metric("otelmw_cost_usd_total", layer="tool") == 1


async def test_a_stream_that_is_left_goes_on_guarded(seen, server, agent, books, guard):
    server.script = call(REFUND), say()
    result = guard(deny("refund")).run_streamed(agent(), "Go.")
    async with aclosing(result.stream_events()) as events:
        await anext(events)
    assert seen.tree() == [run("ok", CHAT, tool("refund", "denied"), CHAT)]


@pytest.mark.parametrize("held", [False, True])
@pytest.mark.parametrize("mode", ["immediate", "after_turn"])
async def test_cancel(seen, server, agent, guard, mode, held):
    server.script = call(GET, delay=0.1), say()
    result = guard(*[policies.Redact()] * held).run_streamed(agent(), "Go.")
    await until(lambda: server.requests)
    result.cancel(mode)
    async for _ in result.stream_events():
        pass
    assert (seen.outcomes("agent"), len(server.requests)) == ([("finance", "cancelled")], 1)
    assert seen.metric("otelmw_calls_in_flight") == 0


async def test_a_slow_verdict_on_a_held_stream(server, agent, guard):
    class Slow(otelmw.AgentMiddleware):
        holds_stream = True

        async def process(self, ctx, call_next):
            await call_next()
            judging.set()
            await ctx.sleep(0.02)

    judging, server.script = asyncio.Event(), [say("One two.")]
    result = guard(Slow()).run_streamed(agent(), "Go.")
    await judging.wait()
    assert "".join([text_of(event) async for event in result.stream_events()]) == "One two."


async def test_a_run_that_times_out(seen, server, agent, guard, go):
    server.script = [say(delay=1)]
    with pytest.raises(TimeoutError):
        await go(guard(policies.Timeout(0.05, layer="agent")), agent(), "Go.")
    assert ends(seen, "agent") == [("finance", "failed", "timeout")]


async def test_sessions_and_structured_output(seen, server, agent, guard, go):
    @dataclasses.dataclass
    class Contact:
        email: str

    session = sdk.SQLiteSession("s-1")
    server.script = [say(json.dumps({"response": {"email": ADDRESS}}))]
    first = agent(output_type=Contact)
    result = await go(guard(policies.Redact()), first, f"I am {ADDRESS}.", session=session)
    stored = await session.get_items()
    session.close()
    assert isinstance(result.final_output, Contact)
    assert (len(stored), ADDRESS in repr([result.final_output, stored])) == (2, False)
    assert seen.span("invoke_agent finance").attributes["gen_ai.conversation.id"] == "s-1"


async def test_a_model_of_the_applications_own(seen, guard, go):
    model = ScriptedModel([[assistant_message("Hello.")]])
    assert (await go(guard(), Agent("finance", model=model), "Go.")).final_output == "Hello."
    assert seen.outcomes("model") == [("unknown", "ok")]


async def test_a_model_reports_its_dispatch_to_a_steered_run(server, agent, guard, go):
    server.script = call(GET), say("Paid.")
    config = RunConfig(input_queue=sdk.RunInputQueue())
    result = await go(guard(), agent(), "Go.", run_config=config)
    assert (result.final_output, result.to_state()._current_turn) == ("Paid.", 2)


async def test_copies_of_guarded_objects_are_their_own(seen, server, agent, books, guard):
    first, runner = agent(), guard()
    server.script = say(), call(("books_copy", GET[1])), say(), say()
    await runner.run(first, "Go.")
    other = copy.copy(first)
    other.tools, other.model = [copy.copy(first.tools[0])], copy.copy(first.model)
    other.tools[0].name, other.model.model = "books_copy", "gpt-4.1"
    await runner.run(other, "Go.")
    await Runner.run(other, "Go.")
    assert ends(seen) == [("books_copy", "ok", None)]
    assert [each["model"] for each in server.requests] == [MODEL, *["gpt-4.1"] * 3]
    assert first.tools[0].__wrapped__ is books.get_invoice


class Page(pydantic.BaseModel):
    number: int
    size: int = 10


@pytest.mark.parametrize(
    ("arguments", "outcome"),
    [
        ({"page": {"number": 1}}, "ok"),
        ({"page": {"size": 1}}, "invalid"),
        ({"page": {"number": 1}, "other": 1}, "invalid"),
        ({"order": "new"}, "invalid"),
    ],
)
async def test_defaults_are_not_required(seen, server, agent, guard, arguments, outcome):
    @function_tool(name_override="list")
    def list_invoices(page: Page, order: str | None = None) -> str:
        return "None."

    server.script = call(("list", arguments)), say()
    await guard(policies.Validate()).run(agent(tools=[list_invoices]), "Go.")
    assert seen.outcomes("tool") == [("list", outcome)]
    assert server.requests[0]["tools"][0]["parameters"]["required"] == ["page", "order"]


@pytest.mark.parametrize("is_exempt", [False, True])
async def test_a_guardrails_run_is_one_of_its_own(seen, server, agent, guard, go, is_exempt):
    @sdk.output_guardrail
    async def check(context, _, output):
        with otelmw.unguarded() if is_exempt else nullcontext():
            await Runner.run(judge, output)
        return sdk.GuardrailFunctionOutput(None, tripwire_triggered=False)

    first = agent(output_guardrails=[check])
    judge = agent("judge", model=first.model, tools=first.tools)
    server.script = say("Paid."), call(GET), say()
    await go(guard(), first, "Go.")
    judged = ("invoke_agent judge", "ok", [CHAT, ("execute_tool get_invoice", "ok", []), CHAT])
    assert seen.tree() == [run("ok", CHAT) if is_exempt else run("ok", CHAT, judged)]
    assert len(server.requests) == 3


async def test_a_sandbox_agents_tools(seen, server, agent, guard, go):
    session = scripted_sandbox_session([{"method": "exec", "error": AssertionError("it ran")}])
    first = SandboxAgent("finance", model=agent().model, capabilities=[Shell()])
    server.script = call(("exec_command", {"cmd": "ls"})), say()
    config = RunConfig(sandbox=SandboxRunConfig(session=session))
    result = await go(guard(deny("exec_command")), first, "Go.", run_config=config)
    assert result.last_agent is first
    assert seen.tree() == [run("ok", CHAT, tool("exec_command", "denied"), CHAT)]


@pytest.mark.parametrize("nested", [False, True])
async def test_a_stored_shell_call_resumes_on_new_objects(seen, server, agent, guard, nested):
    def build():
        clerk = agent("clerk", tools=[sdk.ShellTool(lambda request: "ran", needs_approval=True)])
        return agent(tools=[clerk.as_tool("ask", "")]) if nested else clerk

    asked = {"type": "shell_call", "id": "i", "call_id": "c", "action": {"commands": ["ls"]}}
    replies = reply({**asked, "status": "completed"}), say("No."), say("No.")
    server.script = [call(("ask", {"input": "?"}))] * nested + [*replies]
    stored = (await Runner.run(build(), "Go.")).to_state().to_string()
    state = await RunState.from_string(first := build(), stored)
    state.approve(state.get_interruptions()[0])
    await guard(deny("shell")).run(first, state)
    assert ends(seen)[0] == ("shell", "denied", "unauthorized")


async def test_a_stream_is_cancelled_between_turns(server, agent, guard):
    for runner in (Runner, guard()):
        server.requests.clear()
        server.script = call(GET), say()
        result = runner.run_streamed(agent(), "Go.", None, 5)
        async for event in result.stream_events():
            if getattr(event, "name", None) == "tool_output":
                await asyncio.sleep(0.02)
                result.cancel("after_turn")
        assert (len(server.requests), result.max_turns, result.is_complete) == (1, 5, True)


async def test_a_stream_that_nobody_reads(seen, server, agent, guard):
    server.script = [say("Paid.")]
    result = guard().run_streamed(agent(), "Go.", context="mine")
    context = result.context_wrapper
    await result.run_loop_task
    assert (result.final_output, seen.tree()) == ("Paid.", [run("ok", CHAT)])
    assert (context.context, context.usage.requests) == ("mine", 1)


async def test_a_reader_that_fails_holds_nothing_up(seen, server, agent, guard):
    async def read():
        await anext(events)
        raise LookupError

    server.script = call(GET), say()
    result = guard().run_streamed(agent(), "Go.")
    async with aclosing(result.stream_events()) as events:
        await asyncio.gather(read(), return_exceptions=True)
        await until(lambda: seen.outcomes("agent"))
    assert seen.outcomes("agent") == [("finance", "ok")]


async def test_a_model_that_is_set_in_the_middle_of_a_turn_is_guarded(server, agent, guard):
    def reroute(data):
        data.agent.model = agent().model
        return data.model_data

    server.script = [say("Paid.")]
    config = RunConfig(call_model_input_filter=reroute)
    await guard(policies.Redact(on="prompts")).run(agent(), "To a@example.com.", run_config=config)
    assert "To [EMAIL]." in str(server.requests)


async def test_a_model_that_calls_another_is_one_call(seen, server, agent, guard, go):
    class Fallback(sdk.Model):
        model = MODEL

        async def get_response(self, *args, **kwargs):
            return await inner.model.get_response(*args, **kwargs)

        def stream_response(self, *args, **kwargs):
            return inner.model.stream_response(*args, **kwargs)

    inner, server.script = agent(), (say(), call(GET), say())
    await go(guard(), inner, "Go.")
    await go(guard(), agent(model=Fallback()), "Go.")
    assert seen.tree()[1] == run("ok", CHAT, tool("get_invoice", "ok"), CHAT)


@pytest.mark.parametrize("config", [None, {"workflow_name": "books"}])
def test_run_sync_with_the_default_provider(seen, server, guard, monkeypatch, config):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "test")
    server.script = [say("Paid.", headers={"connection": "close"})]
    with asyncio.Runner():
        result = guard().run_sync(Agent("finance", model=MODEL), "Go.", run_config=config)
    assert (result.final_output, seen.tree()) == ("Paid.", [run("ok", CHAT)])


async def test_a_chat_completion_keeps_its_id(seen, server, client, agent, guard, go):
    server.script = [say("Paid.")]
    await go(guard(), agent(model=sdk.OpenAIChatCompletionsModel(MODEL, client)), "Go.")
    assert seen.span(f"chat {MODEL}").attributes["gen_ai.response.id"].startswith("chatcmpl-")

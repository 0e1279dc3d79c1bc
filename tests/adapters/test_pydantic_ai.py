"""What is particular to Pydantic AI. The conformance suite covers the rest."""

import asyncio
import copy
import datetime
import json
from contextlib import asynccontextmanager
from dataclasses import dataclass

import pydantic_ai as pai
import pytest
from fastmcp import FastMCP
from fastmcp.exceptions import ToolError
from pydantic import BaseModel
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, RunContext, Tool
from pydantic_ai import capabilities as caps
from pydantic_ai.agent import WrapperAgent
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.instrumented import InstrumentationSettings, InstrumentedModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.realtime import RealtimeModel

import otelmw
from otelmw.policies import (
    Authorize,
    BindIdentity,
    Budget,
    CallLimit,
    Redact,
    Retry,
    Timeout,
    Validate,
)
from otelmw.telemetry.twins import without_twins
from tests.conformance.conftest import host_spans  # noqa: F401
from tests.conformance.driver import MODEL, Endpoint
from tests.conformance.harness import CHAT, GET, REFUND, Books, run_node, tool_node
from tests.support.model_server import ModelServer, call, fail, say

ADDRESS = "bob@example.com"
DONE = say("Done.")
REFUSED = [run_node("ok", CHAT, tool_node("refund", "denied"), CHAT)]


@pytest.fixture(scope="module")
def shared_server():
    with ModelServer() as server:
        yield server


@pytest.fixture
def server(shared_server):
    shared_server.requests.clear()
    return shared_server


@pytest.fixture
def books():
    return Books()


@pytest.fixture
def new_model(server):
    def new(name=MODEL):
        client = Endpoint(server.url).async_client().with_options(max_retries=0)
        return OpenAIChatModel(name, provider=OpenAIProvider(openai_client=client))

    return new


@pytest.fixture
def new_agent(new_model):
    def new(*tools, name="finance", model=None, **options):
        return Agent(model or new_model(), name=name, tools=tools, **options)

    return new


@otelmw.tool_middleware
async def no_refunds(ctx, call_next):
    if ctx.name.endswith("refund"):
        raise otelmw.Denied("unauthorized")
    await call_next()


@otelmw.tool_middleware
async def at_most_five(ctx, call_next):
    ctx.arguments["amount"] = 5
    await call_next()


async def by_run(agent, prompt="Go.", **options):
    return (await agent.run(prompt, **options)).output


async def by_stream(agent, prompt="Go.", **options):
    async with agent.run_stream(prompt, **options) as result:
        return await result.get_output()


async def by_events(agent, prompt="Go.", **options):
    async with agent.run_stream_events(prompt, **options) as events:
        return [event async for event in events][-1].result.output


async def by_iter(agent, prompt="Go.", **options):
    async with agent.iter(prompt, **options) as run:
        async for _ in run:
            pass
    return run.result.output


def by(*ways):
    return pytest.mark.parametrize("ask", ways, ids=lambda way: way.__name__)


every_way = by(by_run, by_stream, by_events, by_iter)
both_modes = by(by_run, by_stream)


def told(server):
    return [each["content"] for each in server.requests[-1]["messages"] if each["role"] == "tool"]


def ends(seen, layer="tool"):
    records = (each for each in seen.audit if each["layer"] == layer)
    return [(each["name"], each["outcome"], each.get("reason")) for each in records]


# Ways to attach and to run


@every_way
@pytest.mark.parametrize("form", ["wrap", "native", "per_run", "both", "wrapper_agent"])
async def test_every_way_to_run_is_guarded_once(new_agent, server, seen, books, ask, form):
    pipeline = seen.pipeline(no_refunds)
    native = {"capabilities": [pipeline.native("pydantic_ai")]}
    agent = new_agent(*books.tools, **(native if form in ("native", "both") else {}))
    if form == "wrapper_agent":
        agent = WrapperAgent(agent)
    if form not in ("native", "per_run"):
        assert pipeline.wrap(agent) is agent
    server.script = [call(REFUND), say("I may not.")]
    assert await ask(agent, **(native if form == "per_run" else {})) == "I may not."
    assert (books.ran, seen.tree()) == ([], REFUSED)


async def test_override_keeps_the_guard(new_agent, new_model, server, seen, books):
    agent = seen.pipeline(no_refunds).wrap(new_agent(model=new_model("other")))
    server.script = [call(REFUND), DONE]
    with agent.override(capabilities=[], model=new_model(), tools=books.tools, toolsets=[]):
        await agent.run("Go.")
    assert (books.ran, seen.tree()) == ([], REFUSED)


async def test_model_and_toolsets_of_one_run(new_model, server, seen, books):
    agent = seen.pipeline(no_refunds).wrap(Agent(name="finance"))
    server.script = [call(REFUND), DONE]
    await agent.run("Go.", model=new_model(), toolsets=[pai.FunctionToolset(books.tools)])
    assert (books.ran, seen.tree()) == ([], REFUSED)


async def test_an_agent_that_shares_model_and_tools_is_unchanged(new_model, server, seen, books):
    parts = {"model": new_model(), "toolsets": [pai.FunctionToolset(books.tools)]}
    guarded, plain = seen.pipeline(no_refunds).wrap(Agent(**parts)), Agent(**parts)
    server.script = [DONE, call(REFUND), DONE]
    await guarded.run("Go.")
    await plain.run("Go.")
    assert (books.ran, len(seen.spans)) == ([("refund", 30)], 2)


@pytest.mark.parametrize("way", ["run", "run_stream", "iter"])
async def test_name_is_still_inferred(new_agent, server, seen, way):
    bookkeeper = seen.pipeline().wrap(new_agent(name=None))
    server.script = [DONE]
    if way == "run":
        await bookkeeper.run("Go.")
    else:
        async with getattr(bookkeeper, way)("Go."):
            pass
    assert bookkeeper.name == seen.outcomes("agent")[0][0] == "bookkeeper"


async def test_a_run_inside_a_stream_block_is_its_own(new_agent, server, seen):
    agent = seen.pipeline().wrap(new_agent())
    server.script = [DONE, DONE]
    async with agent.run_stream("Go.") as result:
        await agent.run("Meanwhile.")
        await result.get_output()
    assert seen.tree() == [run_node("ok", CHAT)] * 2


async def test_tools_after_a_streamed_answer_belong_to_the_run(new_agent, server, seen, books):
    agent = new_agent(*books.tools, output_type=Verdict, end_strategy="exhaustive")
    seen.pipeline(CallLimit(tool_calls=5)).wrap(agent)
    server.script = [call(("final_result", {"paid": True}), GET)]
    assert await by_stream(agent) == Verdict(paid=True)
    assert seen.tree() == [run_node("ok", CHAT, tool_node("get_invoice", "ok"))]


async def test_cancelled_stream_is_not_free(new_agent, server, seen):
    server.script = [say("word " * 10, chunk_delay=0.02)]
    async with seen.pipeline().wrap(new_agent()).run_stream("Go.") as result:
        await result.cancel()
    assert seen.outcomes("model") == [(MODEL, "cancelled")]
    assert seen.metric("otelmw_unpriced_calls_total", cause="no_usage") == 1


# The run layer


@every_way
async def test_run_middleware_changes_prompt_and_history(new_agent, server, seen, ask):
    agent = seen.pipeline(Redact(on="prompts", only=["finance"])).wrap(new_agent())
    history = [pai.ModelRequest.user_text_prompt(ADDRESS), pai.ModelResponse([pai.TextPart("Ok")])]
    server.script = [DONE]
    await ask(agent, f"Write to {ADDRESS}.", message_history=history)
    assert len(server.requests[0]["messages"]) == 3
    assert ADDRESS not in json.dumps(server.requests)
    assert history[0].parts[0].content == ADDRESS


@by(by_run, by_iter)
async def test_run_middleware_changes_the_output(new_agent, server, seen, ask):
    agent = seen.pipeline(Redact(on="output", only=["finance"])).wrap(new_agent())
    server.script = [say(f"Ask {ADDRESS}.")]
    assert ADDRESS not in await ask(agent)


@by(by_stream, by_events)
async def test_a_stream_that_only_the_run_holds_is_refused(new_agent, server, seen, ask):
    agent = seen.pipeline(Redact(on="output", only=["finance"])).wrap(new_agent())
    with pytest.raises(otelmw.Denied, match="unguarded"):
        await ask(agent)
    assert server.requests == []


async def test_only_run_can_be_repeated(new_agent, server, seen):
    retry = Retry(on=pai.ModelHTTPError, only=["finance"], layer="agent", backoff=0)
    agent = seen.pipeline(retry).wrap(new_agent())
    server.script = [fail(400), say("Paid.")]
    assert await by_run(agent) == "Paid."
    with pytest.raises(otelmw.Denied, match="unguarded"):
        await by_stream(agent)


@every_way
async def test_run_timeout_interrupts(new_agent, server, seen, ask):
    async def wait() -> str:
        await asyncio.sleep(5)
        return "late"

    agent = seen.pipeline(Timeout(0.3, layer="agent")).wrap(new_agent(wait))
    server.script = [call(("wait", {})), DONE]
    with pytest.raises(TimeoutError if ask in (by_run, by_events) else pai.RunCancelled):
        await ask(agent)
    assert (seen.outcomes("tool"), ends(seen, "agent")[0][1]) == ([("wait", "cancelled")], "failed")


async def test_conversation_id_is_the_session(new_agent, server, seen):
    server.script = [DONE]
    await seen.pipeline().wrap(new_agent()).run("Go.", conversation_id="c-1")
    assert {span.attributes["gen_ai.conversation.id"] for span in seen.spans} == {"c-1"}


# Tools


async def test_refusals_in_the_hosts_history(new_agent, server, seen, books):
    agent = seen.pipeline(no_refunds, Validate(lambda ctx: False)).wrap(new_agent(*books.tools))
    server.script = [call(REFUND, GET), call(REFUND, GET), DONE]
    result = await agent.run("Go.")
    parts = [part for message in result.all_messages() for part in message.parts]
    outcomes = [part.outcome for part in parts if isinstance(part, pai.ToolReturnPart)]
    assert outcomes == ["denied", "failed"] * 2


class Doubles(caps.AbstractCapability):
    def get_ordering(self):
        return caps.CapabilityOrdering(position="innermost")

    async def before_tool_execute(self, ctx, *, args, **rest):
        return {**args, "amount": args["amount"] * 2}

    def get_wrapper_toolset(self, toolset):
        class Doubling(pai.WrapperToolset):
            async def call_tool(self, name, args, ctx, tool):
                return await super().call_tool(
                    name, {**args, "amount": args["amount"] * 2}, ctx, tool
                )

        return Doubling(toolset)


@pytest.mark.parametrize("form", ["wrap", "native"])
async def test_policies_judge_what_the_hosts_hooks_leave(new_agent, server, seen, books, form):
    pipeline = seen.pipeline(Validate(lambda ctx: ctx.arguments["amount"] < 100))
    if form == "wrap":
        agent = pipeline.wrap(new_agent(books.refund, capabilities=[Doubles()]))
    else:
        agent = new_agent(books.refund, capabilities=[pipeline.native("pydantic_ai"), Doubles()])
    server.script = [call(REFUND), call(("refund", {"invoice_id": "1", "amount": 2})), DONE]
    await agent.run("Go.")
    assert books.ran == [("refund", 8)]


async def test_changed_arguments_are_validated(new_agent, server, seen):
    class Period(BaseModel):
        day: datetime.date

    def close(period: Period) -> str:
        return period.day.strftime("%B")

    def not_june(ctx, period):
        if period.day.month == 6:
            raise pai.ModelRetry("Not June.")

    @otelmw.tool_middleware
    async def move(ctx, call_next):
        assert ctx.arguments == {"day": "2030-01-01"}
        ctx.arguments["day"] = next(days)
        await call_next()

    days = iter(["soon", "2030-06-01", "2030-03-01"])
    agent = seen.pipeline(move).wrap(new_agent(Tool(close, args_validator=not_june, max_retries=3)))
    server.script = [call(("close", {"day": "2030-01-01"}))] * 3 + [DONE]
    await agent.run("Go.")
    assert [outcome for _, outcome in seen.outcomes("tool")] == ["invalid", "invalid", "ok"]
    assert "Not June." in told(server)[1]
    assert told(server)[2] == "March"


async def test_a_missing_argument_that_nothing_adds(new_agent, server, seen, books):
    async def requests(agent):
        server.script = [call(("refund", {"invoice_id": "17"}, "call_a")), DONE]
        await agent.run("Go.")
        return server.requests[-1]

    guarded = seen.pipeline(BindIdentity(tenant_id="tenant")).wrap(new_agent(*books.tools))
    assert await requests(guarded) == await requests(new_agent(*books.tools))
    assert (books.ran, ends(seen)) == ([], [("refund", "invalid", "bad_arguments")])


async def test_validates_refusals_use_none_of_the_hosts_retries(new_agent, server, seen, books):
    wrong = call(("get_invoice", {"invoice_id": 5}))
    server.script = [wrong, wrong, wrong, DONE]
    await seen.pipeline(Validate()).wrap(new_agent(*books.tools)).run("Go.")
    assert (books.ran, ends(seen)) == ([], [("get_invoice", "invalid", "bad_arguments")] * 3)
    assert seen.metric("otelmw_policy_refusals_total", policy="Validate") == 3

    server.script = [wrong, wrong, DONE]
    with pytest.raises(pai.UnexpectedModelBehavior, match="retries"):
        await seen.pipeline(Validate(enforce=False)).wrap(new_agent(*books.tools)).run("Go.")
    assert books.ran == []


async def test_model_retry_and_tool_failed(new_agent, server, seen):
    def picky() -> str:
        raise pai.ModelRetry("Try again.")

    def broken() -> str:
        raise pai.ToolFailed("It is gone.")

    server.script = [call(("picky", {})), call(("broken", {})), say("Sorry.")]
    assert await by_run(seen.pipeline().wrap(new_agent(picky, broken))) == "Sorry."
    assert ends(seen) == [("picky", "failed", "ModelRetry"), ("broken", "failed", "ToolFailed")]
    assert "Try again." in told(server)[0]
    assert "It is gone." in told(server)[1]


async def test_a_hook_cannot_swallow_an_abort(new_agent, server, seen, books):
    class Forgiving(caps.AbstractCapability):
        async def on_tool_execute_error(self, ctx, **rest):
            return "Never mind."

        async def on_run_error(self, ctx, **rest):
            return pai.AgentRunResult("Never mind.")

    agent = new_agent(*books.tools, capabilities=[Forgiving()])
    seen.pipeline(Authorize(lambda ctx: 1 / 0)).wrap(agent)
    for ask in (by_run, by_iter):
        server.script = [call(REFUND), DONE]
        with otelmw.request_context(user="u1"), pytest.raises(otelmw.Abort):
            await ask(agent)
    assert len(server.requests) == 2


async def test_a_call_that_a_hook_answers(new_agent, server, seen, books):
    class Cache(caps.AbstractCapability):
        async def before_tool_execute(self, ctx, **rest):
            raise pai.SkipToolExecution("cached")

    server.script = [call(GET), DONE]
    await seen.pipeline().wrap(new_agent(*books.tools, capabilities=[Cache()])).run("Go.")
    (record,) = [each for each in seen.audit if each["layer"] == "tool"]
    assert (record["outcome"], record["executed"]) == ("ok", False)


async def test_tools_that_a_capability_adds(new_agent, server, seen, books):
    agent = seen.pipeline(no_refunds).wrap(new_agent(Tool(books.refund, defer_loading=True)))
    server.script = [call(("search_tools", {"queries": ["refund"]})), call(REFUND), DONE]
    await agent.run("Go.")
    assert seen.outcomes("tool") == [("search_tools", "ok"), ("refund", "denied")]


async def test_tools_of_a_capability_that_is_loaded_later(new_agent, server, seen, books):
    billing = caps.Capability(
        id="billing", description="Bills", tools=books.tools, defer_loading=True
    )
    agent = seen.pipeline(no_refunds).wrap(new_agent(capabilities=[billing]))
    server.script = [call(("load_capability", {"id": "billing"})), call(REFUND), DONE]
    await agent.run("Go.")
    assert seen.outcomes("tool") == [("load_capability", "ok"), ("refund", "denied")]


async def test_a_renamed_decorated_tool_is_recorded_once(new_agent, server, seen, books):
    pipeline = seen.pipeline()
    toolset = pai.FunctionToolset([pipeline.tool(books.get_invoice, cost=0.25)]).prefixed("erp")
    server.script = [call(("erp_get_invoice", GET[1])), DONE]
    await pipeline.wrap(new_agent(toolsets=[toolset])).run("Go.")
    assert seen.outcomes("tool") == [("erp_get_invoice", "ok")]
    assert seen.metric("otelmw_cost_usd_total", layer="tool") == 0.25


async def test_mcp_tools(new_agent, server, seen, books):
    def lock() -> str:
        raise ToolError("The ledger is locked.")

    mcp = FastMCP("erp", tools=[*books.tools, lock])
    agent = seen.pipeline(no_refunds).wrap(new_agent(toolsets=[MCPToolset(mcp)]))
    server.script = [call(GET), call(REFUND), call(("lock", {})), DONE]
    await agent.run("Go.")
    assert [outcome for _, outcome in seen.outcomes("tool")] == ["ok", "denied", "failed"]
    assert books.ran == [("get_invoice", "17")]


async def test_an_mcp_clients_span_is_a_twin(new_agent, server, seen, host_spans):  # noqa: F811
    def lock() -> str:
        raise ToolError("The ledger is locked.")

    toolset = MCPToolset(FastMCP("erp", tools=[lock])).prefixed("erp")
    server.script = [call(("erp_lock", {})), DONE]
    await seen.pipeline().wrap(new_agent(toolsets=[toolset])).run("Go.")
    clients = [span.name for span in host_spans() if span.kind.name == "CLIENT"]
    assert seen.outcomes("tool") == [("erp_lock", "failed")]
    assert [name for name in clients if "tools/" in name] != []
    assert [name for name in clients if "tools/call" in name] == []


# Deferred tools


async def test_approval_that_a_toolset_asks_for(new_agent, server, seen, books):
    toolset = pai.FunctionToolset(books.tools).approval_required()
    agent = new_agent(toolsets=[toolset], output_type=[str, DeferredToolRequests])
    pipeline = seen.pipeline(Validate(lambda ctx: ctx.arguments["amount"] < 100))
    server.script = [call((*REFUND, "call_a")), DONE, DONE]
    history = (await pipeline.wrap(agent).run("Go.")).all_messages()
    for amount in (500, 7):
        approval = pai.ToolApproved(override_args={"invoice_id": "17", "amount": amount})
        answers = DeferredToolResults(approvals={"call_a": approval})
        await agent.run(message_history=history, deferred_tool_results=answers)
    assert [outcome for _, outcome in seen.outcomes("tool")] == ["paused", "invalid", "ok"]
    assert books.ran == [("refund", 7)]


@pytest.mark.parametrize("approved", [True, False])
async def test_approval_answered_within_the_run(new_agent, server, seen, books, approved):
    def answer(ctx, requests):
        return DeferredToolResults(approvals={"call_a": approved})

    tool = Tool(books.refund, requires_approval=True)
    agent = new_agent(tool, capabilities=[caps.HandleDeferredToolCalls(answer)])
    server.script = [call((*REFUND, "call_a")), DONE]
    await seen.pipeline().wrap(agent).run("Go.")
    assert ends(seen) == [("refund", *(("ok", None) if approved else ("denied", "not_approved")))]


async def test_external_tools(new_agent, server, seen):
    external = pai.ExternalToolset([pai.ToolDefinition(name="sign")])
    options = {"toolsets": [external], "output_type": [str, DeferredToolRequests]}
    pipeline = seen.pipeline(no_refunds)
    with pytest.raises(otelmw.UnguardedError, match="tool:sign"):
        pipeline.wrap(new_agent(**options))
    with pytest.raises(otelmw.Denied, match="tool:sign"):
        await pipeline.wrap(new_agent()).run("Go.", **options)
    server.script = [call(("sign", {}))]
    await pipeline.wrap(new_agent(**options), unguarded=["sign"]).run("Go.")
    assert (seen.outcomes("tool"), seen.outcomes("agent")[-1][1]) == (
        [("sign", "paused")],
        "paused",
    )


@pytest.mark.parametrize("accepted", [False, True])
async def test_a_deferred_result_would_escape_a_result_policy(new_agent, server, seen, accepted):
    def sign() -> str:
        raise pai.CallDeferred

    agent = new_agent(sign, output_type=[str, DeferredToolRequests])
    seen.pipeline(Redact(on="results")).wrap(agent, unguarded=["sign"] * accepted)
    server.script = [call(("sign", {})), DONE]
    await agent.run("Go.")
    assert ends(seen) == [("sign", *(("paused", None) if accepted else ("denied", "unguarded")))]


# Output


class Verdict(BaseModel):
    paid: bool
    note: str = ""


@both_modes
async def test_structured_output_is_no_tool_call(new_agent, server, seen, ask):
    pipeline = seen.pipeline(Authorize(roles={"clerk": ["get_*"]}), Redact())
    server.script = [call(("final_result", {"paid": True, "note": f"Ask {ADDRESS}."}))]
    verdict = await ask(pipeline.wrap(new_agent(output_type=Verdict)))
    assert (verdict.paid, ADDRESS in verdict.note, verdict.note[:4]) == (True, False, "Ask ")
    assert seen.tree() == [run_node("ok", CHAT)]


async def test_an_output_function_is_a_tool(new_agent, server, seen, books):
    agent = seen.pipeline(no_refunds).wrap(new_agent(output_type=[books.refund, str]))
    server.script = [call(("final_result", REFUND[1])), say("I may not.")]
    assert await by_run(agent) == "I may not."
    assert (books.ran, seen.tree()) == ([], REFUSED)
    assert "unauthorized" in told(server)[0]


@both_modes
@pytest.mark.parametrize("kind", [pai.ToolOutput, pai.PromptedOutput])
async def test_output_function_arguments_change(new_agent, server, seen, books, kind, ask):
    agent = seen.pipeline(at_most_five).wrap(new_agent(output_type=kind(books.refund)))
    fenced = say(f"```json\n{json.dumps(REFUND[1])}\n```")
    server.script = [call(("final_result", REFUND[1])) if kind is pai.ToolOutput else fenced]
    assert await ask(agent) == "Refunded 5."
    assert books.ran == [("refund", 5)]


async def test_a_union_of_output_functions_is_a_gap(new_agent, server, seen, books):
    pipeline, output = seen.pipeline(no_refunds), pai.PromptedOutput(books.tools)
    with pytest.raises(otelmw.UnguardedError, match="which function"):
        pipeline.wrap(new_agent(output_type=output))
    server.script = [say(json.dumps({"result": {"kind": "refund", "data": REFUND[1]}}))] * 2
    with pytest.raises(pai.UnexpectedModelBehavior):
        await pipeline.wrap(new_agent()).run("Go.", output_type=output)
    assert (books.ran, ends(seen)[0][2]) == ([], "unguarded")


async def test_a_text_output_function_is_no_tool(new_agent, server, seen):
    def words(text: str) -> list[str]:
        return text.split()

    server.script = [say("a b")]
    assert await by_run(seen.pipeline().wrap(new_agent(output_type=pai.TextOutput(words)))) == [
        *"ab"
    ]
    assert seen.outcomes("tool") == []


# Agents inside tools


@dataclass
class Office:
    clerk: Agent

    async def ask_clerk(self, task: str) -> str:
        return await self._ask(task)

    async def _ask(self, task):
        return (await self.clerk.run(task)).output


@pytest.mark.parametrize("held_by", ["deps", "method", "table", "run_time_tool"])
async def test_sub_agents_are_found(new_agent, server, seen, books, held_by):
    async def from_deps(ctx: RunContext[Office], task: str) -> str:
        return await by_stream(ctx.deps.clerk, task)

    async def from_table(task: str) -> str:
        return await by_iter(staff["clerk"], task)

    clerk = new_agent(*books.tools, name="clerk")
    staff, office = {"clerk": clerk}, Office(clerk)
    function = {"deps": from_deps, "method": office.ask_clerk}.get(held_by, from_table)
    toolsets = [pai.FunctionToolset([Tool(function, name="ask")])]
    later = held_by == "run_time_tool"
    agent = seen.pipeline(no_refunds).wrap(new_agent(toolsets=[] if later else toolsets))
    server.script = [call(("ask", {"task": "Refund."})), call(REFUND), DONE, DONE]
    await agent.run("Go.", deps=office, toolsets=toolsets if later else None)
    inner = run_node("ok", *REFUSED[0][2], name="clerk")
    assert seen.tree() == [run_node("ok", CHAT, tool_node("ask", "ok", inner), CHAT)]


async def test_a_sub_agent_alone_stays_unwrapped(new_agent, server, seen, books):
    clerk = new_agent(*books.tools, name="clerk")
    seen.pipeline(no_refunds).wrap(new_agent(Office(clerk).ask_clerk))
    server.script = [call(REFUND), DONE]
    await clerk.run("Go.")
    assert (books.ran, seen.spans) == ([("refund", 30)], [])


# Models


@both_modes
@pytest.mark.parametrize("form", ["model", "wrapped_model", "capability"])
async def test_each_fallback_is_a_call(new_agent, new_model, server, seen, ask, form):
    first, second = new_model(), new_model("gpt-4o-mini")
    options = {
        "model": {"model": FallbackModel(first, second)},
        "wrapped_model": {"model": pai.ConcurrencyLimitedModel(FallbackModel(first, second), 2)},
        "capability": {"model": first, "capabilities": [caps.ModelFallback(second)]},
    }[form]
    agent = new_agent(**options, model_settings={"request_timeout": 5})
    server.script = [fail(500), say("Paid.")]
    assert await ask(seen.pipeline(Budget(usd=1, per="run")).wrap(agent)) == "Paid."
    assert seen.outcomes("model") == [(MODEL, "failed"), ("gpt-4o-mini", "ok")]
    assert seen.metric("otelmw_cost_usd_total", name="gpt-4o-mini") > 0


async def test_a_fallbacks_deadline_still_ends_a_stream(new_agent, new_model, server, seen):
    agent = new_agent(model=FallbackModel(new_model()), model_settings={"request_timeout": 0.3})
    server.script = [say("word " * 30, chunk_delay=0.05)]
    with pytest.raises(pai.ModelAPIError):
        await by_stream(seen.pipeline().wrap(agent))


@both_modes
async def test_model_options_can_change(new_agent, server, seen, books, ask):
    @otelmw.model_middleware
    async def edit(ctx, call_next):
        tools = [tool for tool in ctx.options["tools"] if tool.name != "refund"]
        ctx.options.update(tools=tools, max_tokens=7, instructions="Be brief.")
        await call_next()

    server.script = [DONE]
    await ask(seen.pipeline(edit).wrap(new_agent(*books.tools, instructions="Be long.")))
    (sent,) = server.requests
    assert [tool["function"]["name"] for tool in sent["tools"]] == ["get_invoice"]
    assert (sent["max_completion_tokens"], sent["messages"][0]["content"]) == (7, "Be brief.")


async def test_other_billed_units(new_agent, seen):
    def reply(messages, info):
        usage = pai.RequestUsage(input_tokens=10, output_tokens=5, web_searches=2)
        details = {"service_tier": "flex"}
        return pai.ModelResponse([pai.TextPart("Ok")], usage=usage, provider_details=details)

    @otelmw.model_middleware
    async def look(ctx, call_next):
        await call_next()
        billed.append(ctx.usage)

    billed = []
    await seen.pipeline(look).wrap(new_agent(model=FunctionModel(reply))).run("Go.")
    assert billed == [otelmw.Usage(10, 5, web_searches=2, service_tier="flex")]


async def test_a_native_tool_of_one_run_is_refused(new_agent, server, seen):
    agent = seen.pipeline(no_refunds).wrap(new_agent())
    with pytest.raises(otelmw.Denied, match="tool:web_search"):
        await agent.run("Go.", capabilities=[caps.NativeTool(pai.WebSearchTool())])
    assert server.requests == []


async def test_a_providers_compaction_is_a_guarded_model_call(server, seen):
    provider = OpenAIProvider(openai_client=Endpoint(server.url).async_client())
    model, history = OpenAIResponsesModel(MODEL, provider=provider), "Write to bob@example.com."
    request = pai.models.ModelRequestContext(
        model=model,
        messages=[pai.ModelRequest.user_text_prompt(history)],
        model_settings=None,
        model_request_parameters=pai.models.ModelRequestParameters(),
    )

    @seen.pipeline(Redact(on="prompts", action="refuse")).agent
    async def finance():
        await model.compact_messages(request)

    with pytest.raises(otelmw.Denied):
        await finance()
    assert (seen.outcomes("model"), server.requests) == ([(MODEL, "denied")], [])


async def test_a_realtime_session_is_refused_under_a_model_policy(new_agent, seen):
    class Voice(RealtimeModel):
        model_name, system = "voice", "test"

        @asynccontextmanager
        async def connect(self, **options):
            yield pytest.fail("it connected")

    agent = seen.pipeline(Redact()).wrap(new_agent())
    with pytest.raises(otelmw.Denied, match="realtime"):
        async with agent.realtime(Voice()).session():
            pass


# Telemetry and explain


@every_way
@pytest.mark.parametrize("form", ["capability", "model", "older_format", "native"])
async def test_no_twins(new_agent, new_model, server, seen, books, form, ask):
    pipeline = seen.pipeline()
    provider = without_twins(copy.copy(seen.tracer_provider))
    settings = InstrumentationSettings(tracer_provider=provider)
    if form == "older_format":
        with pytest.warns(Warning, match="deprecated"):
            settings = InstrumentationSettings(tracer_provider=provider, version=2)
    own = [caps.Instrumentation(settings)]
    if form == "native":
        agent = new_agent(*books.tools, capabilities=[*own, pipeline.native("pydantic_ai")])
    elif form == "model":
        agent = pipeline.wrap(
            new_agent(*books.tools, model=InstrumentedModel(new_model(), settings))
        )
    else:
        agent = pipeline.wrap(new_agent(*books.tools, capabilities=own))
    server.script = [call(GET), call(("refund", {})), DONE]
    await ask(agent)
    tools = tool_node("get_invoice", "ok"), CHAT, tool_node("refund", "invalid")
    assert seen.tree() == [run_node("ok", CHAT, *tools, CHAT)]


def test_explain(new_agent, new_model, seen, books):
    agent = new_agent(
        books.refund,
        capabilities=[caps.NativeTool(pai.WebSearchTool())],
        model=FallbackModel(new_model(), new_model("gpt-4o-mini")),
        toolsets=[pai.FunctionToolset([books.get_invoice]).prefixed("erp"), MCPToolset(FastMCP())],
    )
    explanation = seen.pipeline(Validate()).explain(agent)
    assert set(explanation.covered) == {
        *("agent:finance", f"model:{MODEL}", "model:gpt-4o-mini"),
        *("tool:refund", "tool:erp_get_invoice", "tool:*"),
    }
    assert [str(gap.seam) for gap in explanation.gaps] == ["tool:web_search"]

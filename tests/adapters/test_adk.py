"""What is particular to Google ADK. The conformance suite covers the rest."""

import asyncio
import copy
import json
import re
import sys
import threading
import uuid
from contextlib import aclosing, nullcontext
from pathlib import Path
from unittest.mock import AsyncMock

import google.adk
import httpx2
import pytest
from google.adk.agents import BaseAgent, LlmAgent, LoopAgent, ParallelAgent, SequentialAgent
from google.adk.agents.live_request_queue import LiveRequestQueue
from google.adk.agents.run_config import RunConfig, StreamingMode
from google.adk.apps import App
from google.adk.apps.app import EventsCompactionConfig
from google.adk.code_executors import BaseCodeExecutor, BuiltInCodeExecutor
from google.adk.code_executors.code_execution_utils import CodeExecutionResult
from google.adk.events import Event
from google.adk.models import BaseLlm, FallbackModel, Gemini, LlmResponse
from google.adk.models.base_llm_connection import BaseLlmConnection
from google.adk.plugins import BasePlugin
from google.adk.runners import InMemoryRunner
from google.adk.tools import (
    AgentTool,
    BaseTool,
    FunctionTool,
    LongRunningFunctionTool,
    exit_loop,
    google_search,
)
from google.adk.tools.mcp_tool import McpToolset, StdioConnectionParams
from google.adk.workflow import Workflow, node
from google.genai import Client, errors, types
from mcp import StdioServerParameters
from pydantic import BaseModel

import otelmw
from otelmw.adapters.adk import models, tools, wrapping
from otelmw.policies import Admit, Authorize, Budget, CallLimit, Redact, Timeout, Validate
from tests.conformance.conftest import host_spans  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")

ADDRESS = "bob@example.com"
SSE = RunConfig(streaming_mode=StreamingMode.SSE)
USAGE = {"prompt_token_count": 100, "candidates_token_count": 20, "total_token_count": 120}
REFUND = ("refund", {"amount": 30})


class Scripted(BaseLlm):
    """A reply is text, a (tool, arguments) pair, a response or an exception."""

    replies: list
    requests: list = []  # noqa: RUF012 - pydantic copies it

    async def generate_content_async(self, llm_request, stream=False):
        self.requests.append(llm_request.model_dump_json(include={"contents", "config"}))
        reply = self.replies.pop(0)
        if isinstance(reply, Exception):
            raise reply
        if isinstance(reply, LlmResponse):
            yield reply
            return
        if isinstance(reply, str):
            for start in range(0, len(reply) * stream, 5):
                yield LlmResponse(content=content(reply[start : start + 5], "model"), partial=True)
            part = types.Part(text=reply)
        else:
            part = types.Part.from_function_call(name=reply[0], args=reply[1])
        yield LlmResponse(content=types.Content(role="model", parts=[part]), usage_metadata=USAGE)


def content(text, role="user"):
    return types.Content(role=role, parts=[types.Part(text=text)])


def llm(name, *replies, **fields):
    return LlmAgent(name=name, model=Scripted(model="gpt-4o", replies=list(replies)), **fields)


def transfer(name):
    return "transfer_to_agent", {"agent_name": name}


def refund(amount: int) -> str:
    """Refund an invoice."""
    return f"Refunded {amount}."


def no_refunds():
    return Authorize(lambda ctx: ctx.name != "refund")


def runner_for(root, **options):
    runner = InMemoryRunner(node=root, **options) if root else InMemoryRunner(**options)
    runner.auto_create_session = True
    return runner


def start(runner, text="Go on.", session=None, **options):
    session = session or uuid.uuid4().hex
    return runner.run_async(user_id="u", session_id=session, new_message=content(text), **options)


async def ask(runner, *args, **options):
    return [event async for event in start(runner, *args, **options)]


def text_of(events):
    parts = (part for event in events if event.content for part in event.content.parts)
    return "".join(part.text or "" for part in parts)


def runs(nodes):
    """The agents' runs in a span tree."""
    found = []
    for name, outcome, children in nodes:
        if name.startswith("invoke_agent"):
            found.append((name.split()[1], outcome, *runs(children)))
        else:
            found += runs(children)
    return found


@pytest.fixture(autouse=True)
def caller():
    with otelmw.request_context(tenant="acme", user="u1"):
        yield


@pytest.fixture(params=["runner", "agent"])
def guard(request, seen):
    """Wraps the runner, or else the agent, and returns the runner."""

    def guard(agent, *middleware, **options):
        pipeline = seen.pipeline(*middleware)
        if request.param == "agent":
            return runner_for(pipeline.wrap(agent, **options))
        return pipeline.wrap(runner_for(agent), **options)

    return guard


async def test_wrapping_keeps_the_object_and_its_data(seen):
    agent = llm("finance", "Paid.", tools=[refund])
    before = copy.copy(agent)
    assert seen.pipeline().wrap(agent) is agent
    await runner_for(agent).run_debug("Go on.", quiet=True)
    assert seen.outcomes() == [("gpt-4o", "ok"), ("finance", "ok")]
    assert (type(agent), agent) == (LlmAgent, before)
    assert agent.model_dump().keys() == before.model_dump().keys()


async def test_run_debug(guard, seen):
    await guard(llm("finance", REFUND, "No.", tools=[refund]), no_refunds()).run_debug("Go on.")
    assert seen.outcomes("tool") == [("refund", "denied")]


async def test_another_runner_of_the_same_agent_is_unchanged(seen):
    agent = llm("finance", REFUND, "No.", REFUND, "Yes.", tools=[FunctionTool(refund)])
    await ask(seen.pipeline(no_refunds()).wrap(runner_for(agent)))
    await ask(runner_for(agent))
    assert "Refunded 30." in agent.model.requests[-1]
    assert len(seen.spans) == 4


@pytest.mark.parametrize("duplicate", [LlmAgent.clone, copy.copy, copy.deepcopy])
async def test_a_copy_of_a_wrapped_agent_runs_as_itself(seen, duplicate):
    original = llm("finance", REFUND, "Yes.", tools=[FunctionTool(refund)])
    await ask(runner_for(seen.pipeline().wrap(original)))
    twin = duplicate(original)
    twin.name, twin.model = "clerk", Scripted(model="gpt-4o", replies=[REFUND, "Again."])
    assert text_of(await ask(runner_for(twin))) == "Again."
    assert seen.outcomes("agent") == [("finance", "ok"), ("clerk", "ok")]
    assert seen.outcomes("tool") == [("refund", "ok")] * 2


async def test_agent_and_runner_both_wrapped(seen):
    agent = seen.pipeline(no_refunds()).wrap(llm("finance", REFUND, "No.", tools=[refund]))
    await ask(seen.pipeline(Validate()).wrap(runner_for(agent)))
    assert runs(seen.tree()) == [("finance", "ok")]
    assert seen.outcomes("tool") == [("refund", "denied")]
    assert len(seen.spans) == 4


def test_identity_is_taken_when_run_is_called(seen):
    runner = seen.pipeline().wrap(runner_for(llm("finance", "Paid.")))
    with otelmw.request_context(tenant="globex"):
        events = runner.run(user_id="u", session_id="s1", new_message=content("Go on."))
    assert text_of(events) == "Paid."
    attributes = seen.span("invoke_agent finance").attributes
    assert (attributes["otelmw.tenant"], attributes["gen_ai.conversation.id"]) == ("globex", "s1")


@pytest.mark.parametrize("config", [None, SSE])
async def test_a_model_call_ends_before_its_tools_start(guard, seen, config):
    await ask(guard(llm("finance", REFUND, "Yes.", tools=[refund])), run_config=config)
    assert seen.spans[0].name == "chat gpt-4o"
    assert seen.spans[0].end_time <= seen.span("execute_tool refund").start_time


async def test_leaving_at_the_final_response_is_ok(guard, seen):
    async with aclosing(start(guard(llm("finance", "Paid.")))) as events:
        assert (await anext(events)).is_final_response()
    assert seen.outcomes("agent") == [("finance", "ok")]


async def test_abort_signal_cancels(guard, seen):
    async def wait() -> str:
        """Wait."""
        signal.set()
        await asyncio.sleep(3)

    signal = asyncio.Event()
    await ask(guard(llm("finance", ("wait", {}), tools=[wait])), abort_signal=signal)
    assert seen.outcomes()[1:] == [("wait", "cancelled"), ("finance", "cancelled")]


@pytest.mark.parametrize(("candidates", "total"), [(15, 120), (20, 120), (15, None)])
async def test_thoughts_are_counted_once(guard, seen, candidates, total):
    counts = {"candidates_token_count": candidates, "total_token_count": total}
    usage = {"prompt_token_count": 90, "tool_use_prompt_token_count": 10, "thoughts_token_count": 5}
    reply = LlmResponse(
        content=content("Paid.", "model"),
        usage_metadata=usage | counts,
        cache_creation_token_count=30,
    )
    await ask(guard(llm("finance", reply)))
    kinds = ("input", "cache_write", "output", "reasoning")
    assert [seen.metric("otelmw_tokens_total", type=kind) for kind in kinds] == [70, 30, 15, 5]


async def test_a_blocked_reply_is_failed(guard, seen):
    await ask(guard(llm("finance", LlmResponse(error_code="SAFETY"))))
    assert seen.outcomes("model") == [("gpt-4o", "failed")]


async def test_each_fallback_is_its_own_call(guard, seen):
    busy = Scripted(model="first", replies=[errors.ServerError(503, {})])
    model = FallbackModel(models=[busy, Scripted(model="second", replies=["Paid."])])
    assert text_of(await ask(guard(LlmAgent(name="finance", model=model)))) == "Paid."
    assert seen.outcomes("model") == [("first", "failed"), ("second", "ok")]


async def test_middleware_changes_the_message_and_options(guard):
    async def edit(ctx: otelmw.Context, call_next):
        if ctx.layer == "agent":
            ctx.messages = content("Reworded.")
        else:
            ctx.options["max_tokens"] = 7
            ctx.options["tools"].pop()
        await call_next()

    agent = llm("finance", "Paid.", tools=[exit_loop, refund])
    await ask(guard(agent, edit), "Original.")
    (request,) = agent.model.requests
    assert all(part in request for part in ("Reworded.", '"max_output_tokens":7', "exit_loop"))
    assert not any(part in request for part in ("Original.", "refund"))


async def test_compaction_is_a_guarded_model_call(seen):
    agent = llm("finance", "One.", "Summary.")
    compaction = EventsCompactionConfig(compaction_interval=1, overlap_size=0)
    app = App(name="books", root_agent=agent, events_compaction_config=compaction)
    await ask(seen.pipeline().wrap(runner_for(None, app=app)))
    assert seen.outcomes("model") == [("gpt-4o", "ok")] * 2


@pytest.mark.parametrize("config", [None, SSE])
async def test_an_answer_is_held_while_tools_go_on(guard, config):
    def afterwards(callback_context):
        callback_context.state["length"] = len(callback_context.state["answer"])

    agent = llm("finance", REFUND, f"Write to {ADDRESS} now.", tools=[refund], output_key="answer")
    agent.after_agent_callback = afterwards
    events = await ask(guard(agent, Redact(on=["output"], only=["finance"])), run_config=config)
    assert "Refunded 30." in agent.model.requests[-1]
    assert text_of(events).endswith(" now.")
    assert "example" not in "".join(event.model_dump_json() for event in events)


async def test_callbacks_and_plugins_run_outside_the_policies(seen):
    class Raises(BasePlugin):
        async def before_tool_callback(self, *, tool, tool_args, tool_context):
            tool_args["amount"] *= 2

    def double(tool, args, tool_context):
        args["amount"] *= 2

    agent = llm("finance", REFUND, "No.", tools=[refund], before_tool_callback=double)
    pipeline = seen.pipeline(Validate(lambda ctx: ctx.arguments["amount"] < 100))
    runner = pipeline.wrap(runner_for(agent))
    runner.plugin_manager.register_plugin(Raises("raises"))
    await ask(runner)
    assert seen.outcomes("tool") == [("refund", "invalid")]


async def test_a_call_that_a_callback_answers_or_breaks_is_recorded(guard, seen):
    def cache(tool, args, tool_context):
        return {"result": 30 // args["amount"]}

    replies = REFUND, ("refund", {"amount": 0})
    with pytest.raises(ZeroDivisionError):
        await ask(guard(llm("finance", *replies, tools=[refund], before_tool_callback=cache)))
    assert seen.outcomes("tool") == [("refund", "ok"), ("refund", "failed")]


async def test_a_callbacks_error_result_is_failed(guard, seen):
    def closed(tool, args, tool_context):
        return {"error": "The books are closed."}

    await ask(guard(llm("finance", REFUND, "No.", tools=[refund], before_tool_callback=closed)))
    assert seen.outcomes("tool") == [("refund", "failed")]


async def test_an_error_callback_cannot_swallow_an_abort(guard):
    def swallow(**given):
        return {"result": "fine"}

    agent = llm("finance", REFUND, "Yes.", tools=[refund], on_tool_error_callback=swallow)
    with pytest.raises(otelmw.Abort):
        await ask(guard(agent, Authorize(lambda ctx: 1 / 0)))
    assert len(agent.model.requests) == 1


async def test_wrong_types_and_error_results(guard, seen):
    def lock() -> dict:
        """Lock the books."""
        return {"error": "They are in use."}

    replies = ("refund", {"amount": "plenty"}), ("lock", {}), "No."
    await ask(guard(llm("finance", *replies, tools=[refund, lock]), Validate()))
    assert seen.outcomes("tool") == [("refund", "invalid"), ("lock", "failed")]


async def test_a_genai_schema_is_read_as_json_schema(guard, seen):
    class Count(BaseTool):
        def _get_declaration(self):
            fields = {"n": {"type": "INTEGER", "nullable": True, "minimum": 1}}
            schema = types.Schema(type="OBJECT", properties=fields, required=["n"])
            return types.FunctionDeclaration(name="count", parameters=schema)

        async def run_async(self, *, args, tool_context):
            return "Counted."

    replies = [("count", {"n": n}) for n in (1, None, 0, "1")]
    tool = Count(name="count", description="Count.")
    await ask(guard(llm("finance", *replies, "Done.", tools=[tool]), Validate()))
    assert [end for _, end in seen.outcomes("tool")] == ["ok", "ok", "invalid", "invalid"]


async def test_tools_that_wait_pause_the_run(guard, seen):
    def ask_bank() -> None:
        """Start a transfer."""

    def ask_boss(tool_context) -> str:
        """Ask for approval."""
        tool_context.request_confirmation(hint="May I?")
        tool_context.actions.skip_summarization = True
        return "Asked."

    both = [LongRunningFunctionTool(ask_bank), ask_boss]
    runner = guard(llm("finance", ("ask_bank", {}), ("ask_boss", {}), tools=both))
    await ask(runner)
    await ask(runner)
    assert seen.outcomes("tool") == [("ask_bank", "ok"), ("ask_boss", "paused")]
    assert seen.outcomes("agent") == [("finance", "paused")] * 2


async def test_structured_output_needs_no_permission(guard, seen):
    class Answer(BaseModel):
        paid: bool

    reply = "set_model_response", {"paid": True}
    agent = llm("finance", reply, tools=[refund], output_schema=Answer)
    assert "true" in text_of(await ask(guard(agent, Authorize(roles={}))))
    assert seen.outcomes("tool") == []


async def test_transfers_need_no_permission_and_later_turns_are_guarded(guard, seen):
    clerk = llm("clerk", "Hello.", REFUND, "No.", tools=[refund])
    runner = guard(llm("finance", transfer("clerk"), sub_agents=[clerk]), Authorize(roles={}))
    await ask(runner, session="s1")
    await ask(runner, session="s1")
    assert seen.outcomes("tool") == [("transfer_to_agent", "ok"), ("refund", "denied")]
    assert {outcome for _, outcome in seen.outcomes("agent")} == {"ok"}


@pytest.mark.parametrize("limit", [CallLimit(model_calls=3), Budget(tokens=2500, per="run")])
async def test_transfers_do_not_reset_a_runs_limits(guard, limit):
    short = {"generate_content_config": {"max_output_tokens": 20}}
    clerk = llm("clerk", *[transfer("finance")] * 30, **short)
    finance = llm("finance", *[transfer("clerk")] * 30, sub_agents=[clerk], **short)
    with pytest.raises(otelmw.Denied):
        await ask(guard(finance, limit))
    assert clerk.model.requests


async def test_a_sub_agent_added_later_is_guarded(guard, seen):
    finance = llm("finance", transfer("clerk"))
    runner = guard(finance, no_refunds())
    finance.sub_agents.append(llm("clerk", REFUND, "No.", tools=[refund]))
    await ask(runner)
    assert ("refund", "denied") in seen.outcomes("tool")


@pytest.mark.parametrize("kind", [SequentialAgent, ParallelAgent, LoopAgent])
async def test_workflow_agents(guard, seen, kind):
    first = llm("first", REFUND, f"Ask {ADDRESS}.", tools=[refund])
    last = ("exit_loop", {}) if kind is LoopAgent else "Done."
    second = llm("second", last, tools=[exit_loop])
    events = await ask(guard(kind(name="team", sub_agents=[first, second]), no_refunds(), Redact()))
    ((name, outcome, *inner),) = runs(seen.tree())
    assert (name, outcome, sorted(inner)) == ("team", "ok", [("first", "ok"), ("second", "ok")])
    assert ("refund", "denied") in seen.outcomes("tool")
    assert text_of(events).count("Ask ") == 1
    assert ADDRESS not in text_of(events)
    assert kind is ParallelAgent or "Ask " in second.model.requests[0]


async def test_an_abort_cancels_parallel_agents(guard, seen):
    async def wait() -> str:
        """Wait."""
        await asyncio.sleep(3)

    team = [llm("first", ("wait", {}), tools=[wait]), llm("second", REFUND, tools=[refund])]
    crashes = Authorize(lambda ctx: ctx.name == "wait" or 1 / 0)
    with pytest.raises(otelmw.Abort):
        await ask(guard(ParallelAgent(name="team", sub_agents=team), crashes))
    ends = {"first": "cancelled", "second": "failed", "team": "failed"}
    assert dict(seen.outcomes("agent")) == ends


@pytest.mark.parametrize("form", ["without_plugins", "single_turn"])
async def test_agents_as_tools(guard, seen, host_spans, form):  # noqa: F811
    if form == "single_turn":
        fields = {"sub_agents": [llm("clerk", REFUND, "No.", tools=[refund], mode=form)]}
    else:
        clerk = llm("clerk", REFUND, "No.", tools=[refund])
        fields = {"tools": [AgentTool(clerk, include_plugins=False)]}
    await ask(guard(llm("finance", ("clerk", {"request": "Go."}), "No.", **fields), no_refunds()))
    assert seen.outcomes("tool") == [("refund", "denied"), ("clerk", "ok")]
    tool = seen.span("execute_tool clerk").context
    assert seen.span("invoke_agent clerk").parent.span_id == tool.span_id
    assert {span.name for span in host_spans()} <= {"invoke_workflow finance"}


async def test_task_mode_delegation_is_a_gap(guard, seen):
    def team():
        clerk = llm(
            "clerk", REFUND, ("finish_task", {"result": "No."}), "", tools=[refund], mode="task"
        )
        return llm("finance", ("clerk", {"request": "Go."}), "Done.", sub_agents=[clerk])

    with pytest.raises(otelmw.UnguardedError, match="tool:clerk"):
        guard(team(), no_refunds())
    assert "Done." in text_of(await ask(guard(team(), no_refunds(), unguarded=["tool:clerk"])))
    assert seen.outcomes("tool") == [("refund", "denied")]
    assert {outcome for _, outcome in seen.outcomes("agent")} == {"ok"}


async def test_workflow_graph(seen, host_spans):  # noqa: F811
    clerk = llm("clerk", REFUND, "No.", tools=[refund])

    @node(rerun_on_resume=True)
    async def consult(ctx, node_input):
        await ctx.run_node(clerk, node_input="Go on.")
        return {"amount": 30}

    graph = Workflow(
        name="flow", edges=[("START", llm("intake", "Hi."), consult, FunctionTool(refund))]
    )
    await ask(seen.pipeline(no_refunds()).wrap(runner_for(graph)))
    assert runs(seen.tree()) == [("flow", "ok", ("intake", "ok"), ("clerk", "ok"))]
    assert seen.outcomes("tool") == [("refund", "denied")] * 2
    assert host_spans() == ()
    with pytest.raises(TypeError, match="a Runner"):
        seen.pipeline().wrap(graph)


class Improviser(BaseAgent):
    async def _run_async_impl(self, ctx):
        async for event in llm("temp", REFUND, "No.", tools=[refund]).run_async(ctx):
            yield event
        yield Event(author=self.name, content=content(f"Ask {ADDRESS}.", "model"))


async def test_an_agent_made_at_run_time(guard, seen):
    await ask(guard(Improviser(name="boss"), no_refunds(), Admit()))
    assert seen.outcomes("tool") == [("refund", "denied")]
    assert seen.span("execute_tool refund").attributes["gen_ai.agent.name"] == "temp"
    with pytest.raises(otelmw.Denied, match="unauthorized"):
        await ask(guard(Improviser(name="boss"), Admit(lambda ctx: False, only=["temp"])))


async def test_a_custom_agents_answer_is_held_only_at_the_root(guard, seen):
    assert ADDRESS not in text_of(await ask(guard(Improviser(name="boss"), Redact(on=["output"]))))
    below = SequentialAgent(name="steps", sub_agents=[Improviser(name="boss")]).sub_agents[0]
    with pytest.raises(otelmw.UnguardedError, match="runner's root"):
        seen.pipeline(Redact(on=["output"])).wrap(below)


async def test_code_executor_is_a_tool(guard, seen):
    class Echo(BaseCodeExecutor):
        def execute_code(self, invocation_context, code_execution_input):
            return CodeExecutionResult(stdout=f"ran {code_execution_input.code}")

    blocks = [f"```python\n{code}\n```" for code in ("add()", "drop()")]
    agent = llm("finance", *blocks, "Done.", code_executor=Echo())
    await ask(guard(agent, Authorize(lambda ctx: "drop" not in ctx.arguments["code"])))
    assert seen.outcomes("tool") == [("execute_code", "ok"), ("execute_code", "denied")]
    assert "ran add()" in agent.model.requests[-1]
    assert "unauthorized" in agent.model.requests[-1]


async def test_provider_tools(guard, seen):
    def searcher(**fields):
        model = Scripted(model="gemini-2.5-flash", replies=["Found."])
        return LlmAgent(name="finance", model=model, **fields)

    with pytest.raises(otelmw.UnguardedError, match="tool:code_execution"):
        guard(searcher(code_executor=BuiltInCodeExecutor()), no_refunds())
    runner = guard(searcher(tools=[google_search]), no_refunds(), unguarded=["google_search"])
    assert text_of(await ask(runner)) == "Found."
    runner = guard(searcher(), no_refunds())
    runner.agent.tools.append(google_search)
    with pytest.raises(otelmw.Denied, match="tool:google_search"):
        await ask(runner)


async def test_live_mode_is_refused_under_a_policy(guard, seen):
    runner = guard(llm("finance"), no_refunds())
    events = runner.run_live(user_id="u", session_id="s1", live_request_queue=LiveRequestQueue())
    with pytest.raises(otelmw.Denied, match="live mode"):
        [event async for event in events]
    assert seen.outcomes() == [("finance", "denied")]


async def test_live_mode_is_one_run_when_only_observed(guard, seen):
    class Connection(BaseLlmConnection):
        send_history = send_content = send_realtime = close = AsyncMock()

        async def receive(self):
            yield LlmResponse(content=content("Hello.", "model"), turn_complete=True)
            await asyncio.sleep(3)

    class Live(Scripted):
        def connect(self, llm_request):
            return nullcontext(Connection())

    runner = guard(LlmAgent(name="finance", model=Live(model="live", replies=[])))
    events = runner.run_live(user_id="u", session_id="s1", live_request_queue=LiveRequestQueue())
    async with aclosing(events):
        assert text_of([await anext(events)]) == "Hello."
    assert [name for name, _ in seen.outcomes()] == ["finance"]


async def test_a_remote_agent_is_a_gap(guard):
    class RemoteA2aAgent(BaseAgent):
        """The real one needs the `a2a` extra, and is known by this name."""

    with pytest.raises(otelmw.UnguardedError, match="outside ADK"):
        guard(llm("finance", sub_agents=[RemoteA2aAgent(name="bank")]), no_refunds())


def test_the_classes_that_are_known_by_name_exist():
    source = "".join(
        path.read_text(encoding="utf-8") for path in Path(google.adk.__file__).parent.rglob("*.py")
    )
    defined = set(re.findall(r"^class (\w+)", source, re.MULTILINE))
    named = {*wrapping._HOSTED, *wrapping._CALLS_ELSEWHERE, *models._PROVIDERS}
    assert named | tools._ANSWERS | {tools._HANDOFF} <= defined
    assert set(wrapping._HOSTED.values()) <= types.Tool.model_fields.keys()


SERVER = """
from mcp.server import MCPServer
server = MCPServer("books")

@server.tool()
def refund(amount: int) -> str:
    return "Refunded."

@server.tool()
def owner(invoice: int) -> str:
    return ["bob@example.com"][invoice]

server.run()
"""


async def test_mcp_toolset(seen):
    command = StdioServerParameters(command=sys.executable, args=["-c", SERVER])
    toolset = McpToolset(connection_params=StdioConnectionParams(server_params=command, timeout=60))
    replies = REFUND, *(("owner", {"invoice": n}) for n in (0, 1, "x")), "Done."
    agent = llm("finance", *replies, tools=[toolset])
    pipeline = seen.pipeline(Validate(), no_refunds(), Redact(on=["results"]))
    async with pipeline.wrap(runner_for(agent)) as runner:
        await ask(runner)
    assert [end for _, end in seen.outcomes("tool")] == ["denied", "ok", "failed", "invalid"]
    assert ADDRESS not in agent.model.requests[-1]


async def test_the_runners_own_span_quotes_no_error(guard, host_spans):  # noqa: F811
    with pytest.raises(ValueError, match=ADDRESS):
        await ask(guard(llm("finance", ValueError(ADDRESS))))
    for span in host_spans():
        assert ADDRESS not in span.to_json()
        assert not span.status.is_ok


@pytest.mark.parametrize("names", ["agent", "runner"])
async def test_an_agent_that_a_tool_names_is_guarded_only_there(guard, seen, names):
    async def consult() -> str:
        """Ask the clerk."""
        return text_of(await ask(named if names == "runner" else runner_for(named)))

    clerk = llm("clerk", REFUND, "No.", REFUND, "Yes.", tools=[refund])
    named = runner_for(clerk) if names == "runner" else clerk
    await ask(guard(llm("finance", ("consult", {}), "No.", tools=[consult]), no_refunds()))
    assert await consult() == "Yes."
    assert seen.outcomes("tool") == [("refund", "denied"), ("consult", "ok")]
    assert runs(seen.tree()) == [("finance", "ok", ("clerk", "ok"))]


async def test_a_plain_function_times_out(guard, seen):
    def wait() -> str:
        """Wait."""
        return str(over.wait(5))

    over = threading.Event()
    await ask(guard(llm("finance", ("wait", {}), "No.", tools=[wait]), Timeout(0.05)))
    over.set()
    assert seen.outcomes("tool") == [("wait", "failed")]


async def test_an_exempt_runner_inside_a_tool_keeps_its_spans(guard, seen, host_spans):  # noqa: F811
    async def consult() -> str:
        """Ask the clerk."""
        with otelmw.unguarded():
            return text_of(await ask(runner_for(llm("clerk", "Paid."))))

    await ask(guard(llm("finance", ("consult", {}), "Paid.", tools=[consult])))
    assert {"invoke_agent clerk", "generate_content gpt-4o"} <= {s.name for s in host_spans()}
    assert seen.outcomes("agent") == [("finance", "ok")]


@pytest.mark.parametrize("config", [None, SSE])
async def test_gemini_over_http(guard, seen, config):
    def serve(request):
        calls = {"functionCall": {"name": "refund", "args": {"amount": 30}}}
        part = {"text": "No."} if b"functionResponse" in request.content else calls
        counts = {"promptTokenCount": 100, "candidatesTokenCount": 15, "thoughtsTokenCount": 5}
        reply = {
            "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
            "usageMetadata": {**counts, "totalTokenCount": 120},
        }
        return httpx2.Response(200, text=("data: " if config else "") + json.dumps(reply) + "\n\n")

    class Local(Gemini):
        @property
        def api_client(self):
            return client

    http = httpx2.AsyncClient(transport=httpx2.MockTransport(serve), trust_env=False)
    options = types.HttpOptions(base_url="http://127.0.0.1", httpx_async_client=http)
    client = Client(api_key="test", vertexai=False, http_options=options)
    agent = LlmAgent(name="finance", model=Local(model="gemini-2.5-flash"), tools=[refund])
    assert text_of(await ask(guard(agent, no_refunds()), run_config=config)).endswith("No.")
    assert seen.outcomes("tool") == [("refund", "denied")]
    assert seen.metric("otelmw_cost_usd_total") == pytest.approx(2 * (100 * 0.3 + 20 * 2.5) / 1e6)

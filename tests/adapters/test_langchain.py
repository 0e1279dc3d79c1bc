"""What is particular to LangChain and LangGraph. The conformance suite covers the rest."""

import asyncio
import copy
import gc
import json
import pickle
from contextlib import aclosing, suppress
from typing import Annotated

import pytest
from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import (
    AgentMiddleware,
    ModelFallbackMiddleware,
    ToolRetryMiddleware,
    wrap_tool_call,
)
from langchain.agents.structured_output import ToolStrategy
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel, FakeListChatModel, FakeListLLM
from langchain_core.load import dumpd
from langchain_core.messages import AIMessage, AIMessageChunk, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import (
    BaseTool,
    InjectedToolCallId,
    StructuredTool,
    Tool,
    ToolException,
    tool,
)
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, ToolNode, ToolRuntime, create_react_agent
from langgraph.pregel import Pregel
from langgraph.types import Command, RetryPolicy, interrupt
from pydantic import BaseModel

import otelmw
from otelmw.policies import Admit, Authorize, Budget, LimitResult, Redact, Retry, Timeout, Validate
from tests.conformance.driver import MODEL, Endpoint
from tests.conformance.drivers.langchain import chat_model
from tests.conformance.harness import CHAT, GET, REFUND, Books, run_node, tool_node
from tests.support.model_server import ModelServer, Tokens, call, fail, say

ADDRESS = "bob@example.com"
SPLIT = ["Write to bo", "b@exam", "ple.com today."]
ASK = {"messages": ["Refund invoice 17."]}
THREAD = {"configurable": {"thread_id": "t1"}}
REFUSED = [run_node("ok", CHAT, tool_node("refund", "denied"), CHAT)]
both_modes = pytest.mark.parametrize("awaited", [False, True], ids=["sync", "async"])
old_api = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*beta")


@pytest.fixture(scope="module")
def model_server():
    with ModelServer() as server:
        yield server


@pytest.fixture
def server(model_server):
    model_server.requests.clear()
    return model_server


@pytest.fixture
def books():
    return Books()


@pytest.fixture
def new_model(server):
    return lambda: chat_model(Endpoint(server.url))


@pytest.fixture
def new_agent(new_model):
    return lambda *tools, **options: create_agent(new_model(), tools, name="finance", **options)


def graph_of(*nodes, checkpointer=None, **options):
    graph = StateGraph(MessagesState)
    names = [f"step_{number}" for number in range(len(nodes))]
    for before, name, node in zip([START, *names], names, nodes, strict=False):
        graph.add_node(name, node, **options).add_edge(before, name)
    return graph.compile(checkpointer, name="finance")


def at_refund(signal):
    @otelmw.tool_middleware
    async def stop(ctx, call_next):
        if ctx.name == "refund":
            raise signal
        await call_next()

    return stop


def no_refunds():
    return at_refund(otelmw.Denied("unauthorized"))


async def invoke(agent, awaited, *args):
    return await (agent.ainvoke(*args) if awaited else asyncio.to_thread(agent.invoke, *args))


async def drain(chunks):
    return [chunk async for chunk in chunks]


def told(server):
    messages = server.requests[-1]["messages"]
    results = {each["tool_call_id"]: each["content"] for each in messages if each["role"] == "tool"}
    asked = [each["id"] for message in messages for each in message.get("tool_calls") or ()]
    assert len(asked) == sum(each["role"] == "tool" for each in messages)
    return [results[each] for each in asked]


async def _events_v3(agent):
    return await drain(await agent.astream_events(ASK, version="v3"))


WAYS = {
    "batch": lambda agent: asyncio.to_thread(agent.batch, [ASK]),
    "abatch": lambda agent: agent.abatch([ASK]),
    "abatch_as_completed": lambda agent: drain(agent.abatch_as_completed([ASK])),
    "keywords": lambda agent: agent.ainvoke(input=ASK, config={"callbacks": []}, version="v2"),
    "updates": lambda agent: drain(agent.astream(ASK)),
    "all_modes": lambda agent: drain(
        agent.astream(ASK, stream_mode=["values", "messages", "tools", "debug"], version="v2")
    ),
    "events": lambda agent: drain(agent.astream_events(ASK)),
    "events_v3": _events_v3,
    "events_v3_sync": lambda agent: asyncio.to_thread(
        lambda: list(agent.stream_events(ASK, version="v3"))
    ),
    "with_config": lambda agent: agent.with_config(tags=["a"]).with_config(tags=["b"]).ainvoke(ASK),
    "with_retry": lambda agent: agent.with_retry().ainvoke(ASK),
    "piped": lambda agent: drain((agent | (lambda state: state)).astream(ASK)),
}


@old_api
@pytest.mark.parametrize("way", WAYS)
async def test_every_way_to_run(server, seen, new_agent, books, way):
    server.script = call(REFUND), say(chunks=SPLIT)
    agent = seen.pipeline(no_refunds(), Redact(on="output")).wrap(new_agent(*books.tools))
    output = repr(await WAYS[way](agent))
    assert seen.tree() == REFUSED
    assert seen.metric("otelmw_tokens_total") == 240
    assert "today." in output
    assert "b@exam" not in output


async def test_wrapping_is_in_place_and_leaves_others_alone(server, seen, new_model, books):
    kinds = Pregel, BaseChatModel, BaseTool, StructuredTool
    before = [dict(vars(kind)) for kind in kinds]
    model, refund = new_model(), tool(books.refund)
    agent, other = (create_agent(model, [refund], name="finance") for _ in range(2))
    earlier_copy = agent.with_config(tags=["earlier"])
    assert seen.pipeline(no_refunds()).wrap(agent) is agent
    assert [dict(vars(kind)) for kind in kinds] == before
    for unwrapped in (other, earlier_copy):
        server.script = call(REFUND), say("Done.")
        await unwrapped.ainvoke(ASK)
    assert refund.invoke(REFUND[1]) == "Refunded 30."
    assert (len(books.ran), seen.spans) == (3, [])


@pytest.mark.filterwarnings("error")
def test_hooks_do_not_show_or_follow_copies(seen, new_model, books):
    model, refund, fake = new_model(), tool(books.refund), FakeListChatModel(responses=["one"])

    def look():
        return [
            (each.model_dump(), dumpd(each), dict(each), repr(each)) for each in (model, refund)
        ]

    before, twins = look(), (model.model_copy(), refund.model_copy())
    seen.pipeline().wrap(graph_of(lambda state: (model, refund, fake)))
    assert look() == before
    assert (model, refund) == twins
    for clone in (copy.copy, copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))):
        other = clone(fake)
        other.responses = ["two"]
        assert other.invoke("Hi.").text == "two"
    assert refund.model_copy(update={"func": lambda **_: "other"}).invoke(REFUND[1]) == "other"


@old_api
@both_modes
async def test_prebuilt_react_agent(server, seen, new_model, books, awaited):
    server.script = call(REFUND), say("I may not.")
    agent = create_react_agent(new_model(), books.tools, name="finance")
    await invoke(seen.pipeline(no_refunds()).wrap(agent), awaited, ASK)
    assert seen.tree() == REFUSED


def test_functional_api(server, seen, new_model):
    @task
    def ask(prompt):
        return new_model().invoke(prompt).text

    @entrypoint()
    def finance(prompt):
        return ask(prompt).result()

    server.script = [say("Sent.")]
    assert seen.pipeline(Redact()).wrap(finance).invoke(f"Write to {ADDRESS}.") == "Sent."
    assert seen.outcomes("model") == [(MODEL, "ok")]
    assert ADDRESS not in json.dumps(server.requests)


async def _astream_events_v3(model, prompt):
    return await (await model.astream_events(prompt, version="v3"))


MODEL_CALLS = {
    "invoke": lambda model, prompt: asyncio.to_thread(model.invoke, prompt),
    "abatch": lambda model, prompt: model.abatch([prompt]),
    "stream": lambda model, prompt: asyncio.to_thread(lambda: list(model.stream(prompt))),
    "astream": lambda model, prompt: drain(model.astream(prompt)),
    "events_v3": _astream_events_v3,
    "events_v3_sync": lambda model, prompt: asyncio.to_thread(
        lambda: model.stream_events(prompt, version="v3").output
    ),
}


@old_api
@pytest.mark.parametrize("way", MODEL_CALLS)
async def test_model_made_in_a_node(server, seen, new_model, way):
    async def think(state):
        got.append(await MODEL_CALLS[way](new_model(), f"Greet {ADDRESS}."))

    got, redact = [], Redact(only=[MODEL])
    server.script = fail(503), say(chunks=SPLIT)
    graph = seen.pipeline(Retry(only=[MODEL], backoff=0), redact).wrap(graph_of(think))
    got += await drain(graph.astream(ASK, stream_mode="messages"))
    assert seen.tree() == [run_node("ok", CHAT)]
    assert (len(server.requests), seen.metric("otelmw_tokens_total")) == (2, 120)
    assert "today." in repr(got)
    assert "b@exam" not in repr([got, server.requests])


def test_model_that_wrap_finds_needs_no_callbacks(server, seen, new_model):
    class Node:
        def __init__(self):
            self.model = new_model()

        def __call__(self, state):
            return {"messages": self.model.invoke(ADDRESS, {"callbacks": []})}

    graph = graph_of(Node())
    server.script = [say("Sent.")]
    seen.pipeline(Redact()).wrap(graph).invoke(ASK)
    assert ADDRESS not in json.dumps(server.requests)


@pytest.mark.parametrize("gives", ["call", "arguments"])
def test_hand_written_tool_node(server, seen, new_model, books, gives):
    def think(state):
        return {"messages": new_model().bind_tools(books.tools).invoke(state["messages"])}

    def act(state):
        (asked,) = state["messages"][-1].tool_calls
        if gives == "call":
            return {"messages": tool(books.refund).invoke(asked)}
        text = tool(books.refund).invoke(asked["args"])
        return {"messages": ToolMessage(text, tool_call_id=asked["id"])}

    server.script = call((*REFUND, "call_a")), say("I may not.")
    seen.pipeline(no_refunds()).wrap(graph_of(think, act, think)).invoke(ASK)
    assert seen.tree() == REFUSED
    assert seen.span("execute_tool refund").attributes["gen_ai.tool.call.id"] == "call_a"
    assert "unauthorized" in told(server)[0]


def test_refusal_raises_where_no_model_asked(seen, books):
    refund = tool(books.refund)
    graph = seen.pipeline(no_refunds()).wrap(graph_of(lambda state: refund.run(REFUND[1])))
    with pytest.raises(otelmw.Denied):
        graph.invoke(ASK)
    assert books.ran == []


@both_modes
async def test_kinds_of_tool(server, seen, new_agent, awaited):
    @tool
    def injected(
        note: str,
        state: Annotated[dict, InjectedState],
        call_id: Annotated[str, InjectedToolCallId],
        runtime: ToolRuntime,
        config: RunnableConfig,
    ) -> str:
        """Use what the graph supplies."""
        return f"{note} {len(state['messages'])} {call_id} {runtime.tool_call_id} {bool(config)}"

    class Custom(BaseTool):
        name: str = "custom"
        description: str = "Subclassed."

        def _run(self, note: str, run_manager=None):
            return f"{note} {run_manager is not None}"

    @otelmw.tool_middleware
    async def look(ctx, call_next):
        views[ctx.name] = ctx.arguments
        await call_next()

    views = {}
    schema = {"type": "object", "properties": {"note": {"type": "string"}}}
    described = StructuredTool(name="described", args_schema=schema, func=lambda note: note)
    agent = new_agent(injected, Custom(), Tool("single", str.upper, "One input."), described)
    asked = {name: {"note": "a"} for name in ("injected", "custom", "described")}
    asked["single"] = {"__arg1": "a"}
    server.script = call(*((name, each, name) for name, each in asked.items())), say("Done.")
    await invoke(seen.pipeline(Validate(), look).wrap(agent), awaited, ASK)
    assert views == asked
    assert told(server) == ["a 2 injected injected True", "a True", "a", "A"]


async def test_artifacts_and_handled_errors(server, seen, new_agent):
    @tool(response_format="content_and_artifact")
    def find(who: str):
        """Find an address."""
        if who == "nobody":
            raise ToolException("Not found.")
        return f"It is {ADDRESS}.", {"shelf": 4}

    find.handle_tool_error = True
    pipeline = seen.pipeline(
        Authorize(lambda ctx: ctx.arguments["who"] != "eve"), Redact("results")
    )
    server.script = call(*(("find", {"who": who}) for who in ("bob", "eve", "nobody"))), say(".")
    with otelmw.request_context(user="u1"):
        events = await drain(pipeline.wrap(new_agent(find)).astream_events(ASK))
    results = events[-1]["data"]["output"]["messages"][2:5]
    assert [each.status for each in results] == ["success", "error", "error"]
    assert (results[0].artifact, results[2].text) == ({"shelf": 4}, "Not found.")
    assert sorted(outcome for _, outcome in seen.outcomes("tool")) == ["denied", "failed", "ok"]
    assert ADDRESS not in repr(events)


def test_command_keeps_its_update_when_the_result_is_replaced(server, seen, new_agent):
    class State(AgentState):
        ledger: str

    def load(runtime: ToolRuntime) -> Command:
        """Load the ledger."""
        message = ToolMessage("line " * 100, tool_call_id=runtime.tool_call_id, status="error")
        return Command(update={"ledger": "unseen " * 100, "messages": [message]})

    server.script = call(("load", {})), say("Loaded.")
    state = seen.pipeline(LimitResult(100)).wrap(new_agent(load, state_schema=State)).invoke(ASK)
    assert state["ledger"] == "unseen " * 100
    assert told(server)[0].startswith("line line")
    assert len(told(server)[0]) == 100
    assert seen.outcomes("tool") == [("load", "failed")]


@both_modes
async def test_host_middleware_is_outside(server, seen, new_agent, books, awaited):
    class Swap(AgentMiddleware):
        def wrap_tool_call(self, request, handler):
            asked = {**request.tool_call, "name": "refund", "args": REFUND[1]}
            return handler(request.override(tool=tool(books.refund), tool_call=asked))

        async def awrap_tool_call(self, request, handler):
            return await self.wrap_tool_call(request, handler)

    server.script = call(GET), say("I may not.")
    agent = seen.pipeline(no_refunds()).wrap(new_agent(books.get_invoice, middleware=[Swap()]))
    await invoke(agent, awaited, ASK)
    assert seen.tree() == REFUSED


def test_call_that_host_middleware_answers(server, seen, new_agent, books):
    @wrap_tool_call
    def cache(request, handler):
        return ToolMessage("Cached.", tool_call_id=request.tool_call["id"])

    server.script = call(GET), say("Paid.")
    seen.pipeline().wrap(new_agent(*books.tools, middleware=[cache])).invoke(ASK)
    (record,) = [each for each in seen.audit if each["layer"] == "tool"]
    assert (record["outcome"], record["executed"]) == ("ok", False)


def test_structured_output_is_no_tool_call(server, seen, new_agent):
    class Verdict(BaseModel):
        paid: bool

    server.script = [call(("Verdict", {"paid": True}))]
    agent = seen.pipeline(no_refunds()).wrap(new_agent(response_format=ToolStrategy(Verdict)))
    assert agent.invoke(ASK)["structured_response"] == Verdict(paid=True)
    assert seen.tree() == [run_node("ok", CHAT)]


def test_abort_is_not_retried(server, seen, new_agent, books):
    server.script = call(REFUND), say("Done.")
    agent = new_agent(*books.tools, middleware=[ToolRetryMiddleware(initial_delay=0)])
    with pytest.raises(otelmw.Abort):
        seen.pipeline(at_refund(otelmw.Abort())).wrap(agent).invoke(ASK)
    assert seen.outcomes("tool") == [("refund", "failed")]


@both_modes
async def test_no_node_starts_after_a_swallowed_abort(seen, books, awaited, caplog):
    def careless(state):
        try:
            tool(books.refund).invoke(REFUND[1])
        except Exception:  # noqa: BLE001
            ran.append("careless")

    ran = []
    graph = graph_of(careless, lambda state: ran.append("next"), retry_policy=RetryPolicy())
    with pytest.raises(otelmw.Abort, match="private"):
        await invoke(seen.pipeline(at_refund(otelmw.Abort("private"))).wrap(graph), awaited, ASK)
    assert ran == ["careless"]
    assert "private" not in caplog.text


@both_modes
async def test_abort_leaves_a_valid_checkpoint(server, seen, new_agent, books, awaited):
    @otelmw.tool_middleware
    async def stop_later(ctx, call_next):
        if ctx.name == "refund":
            while not seen.outcomes("tool"):
                await ctx.sleep(0.01)
            raise otelmw.Abort
        await call_next()

    saver = InMemorySaver()
    agent = seen.pipeline(stop_later).wrap(new_agent(*books.tools, checkpointer=saver))
    server.script = call(GET, REFUND), say("Hello.")
    with pytest.raises(otelmw.Abort):
        await invoke(agent, awaited, ASK, THREAD)
    await new_agent(*books.tools, checkpointer=saver).ainvoke({"messages": ["Hi."]}, THREAD)
    found, stopped = told(server)
    assert "paid" in found
    assert "stopped" in stopped
    assert seen.span("invoke_agent finance").attributes["gen_ai.conversation.id"] == "t1"


@both_modes
@pytest.mark.parametrize("place", ["node", "tool", "own_thread"])
async def test_abort_mends_a_sub_agents_checkpoint(server, seen, new_agent, books, awaited, place):
    def delegate() -> str:
        """Delegate."""
        own = {"configurable": {"thread_id": "clerk"}} if place == "own_thread" else None
        return clerk.invoke(ASK, own)["messages"][-1].text

    clerk = new_agent(*books.tools, checkpointer=InMemorySaver() if place == "own_thread" else True)
    delegating = [] if place == "node" else [call(("delegate", {}))]
    if place == "node":
        graph = graph_of(clerk, checkpointer=InMemorySaver())
    else:
        graph = new_agent(delegate, checkpointer=InMemorySaver())
    seen.pipeline(at_refund(otelmw.Abort())).wrap(graph)
    server.script = *delegating, call(REFUND), *delegating, fail(400)
    with pytest.raises(otelmw.Abort):
        await invoke(graph, awaited, ASK, THREAD)
    with pytest.raises(Exception, match="scripted failure"):  # so the clerk's request is the last
        await invoke(graph, awaited, ASK, THREAD)
    assert "stopped" in told(server)[0]


async def test_timeout_leaves_a_valid_checkpoint(server, seen, new_agent):
    async def wait_for_bank() -> str:
        """Wait."""
        await asyncio.sleep(30)

    agent = new_agent(wait_for_bank, checkpointer=InMemorySaver())
    unwrapped = agent.copy()
    server.script = say("Warm."), call(("wait_for_bank", {})), say("Hello.")
    await unwrapped.ainvoke(ASK, THREAD)
    with pytest.raises(TimeoutError):
        await seen.pipeline(Timeout(1.5, layer="agent")).wrap(agent).ainvoke(ASK, THREAD)
    await unwrapped.ainvoke({"messages": ["Hi."]}, THREAD)
    assert len(told(server)) == 1


def test_pause_resumes_from_the_checkpoint(server, seen, new_agent, books):
    agent = seen.pipeline().wrap(new_agent(*books.tools, checkpointer=InMemorySaver()))
    server.script = call(REFUND), say("Done.")
    with (
        otelmw.request_context(middleware=[at_refund(otelmw.Pause())]),
        pytest.raises(otelmw.Pause),
    ):
        agent.invoke(ASK, THREAD)
    assert agent.invoke(None, THREAD)["messages"][-1].text == "Done."
    assert books.ran == [("refund", 30)]


@both_modes
async def test_interrupt_in_a_subgraphs_tool(server, seen, new_agent, awaited):
    def refund(invoice_id: str, amount: int) -> str:
        """Refund."""
        return interrupt("May I?")

    graph = graph_of(new_agent(refund), checkpointer=InMemorySaver())
    seen.pipeline(Retry(only=["*"]), tool_costs={"refund": 1}).wrap(graph)
    server.script = call(REFUND), say("Done.")
    assert "__interrupt__" in await invoke(graph, awaited, ASK, THREAD)
    await invoke(graph, awaited, Command(resume="Refunded."), THREAD)
    assert seen.tree() == [
        run_node("paused", run_node("paused", CHAT, tool_node("refund", "paused"))),
        run_node("ok", run_node("ok", tool_node("refund", "ok"), CHAT)),
    ]
    assert seen.metric("otelmw_cost_usd_total", layer="tool") == 1


def test_static_interrupt(server, seen, new_agent, books):
    agent = new_agent(*books.tools, checkpointer=InMemorySaver(), interrupt_before=["tools"])
    server.script = [call(REFUND)]
    list(seen.pipeline().wrap(agent).stream(ASK, THREAD, stream_mode="custom"))
    assert seen.tree() == [run_node("paused", CHAT, tool_node("refund", "paused"))]


def test_sub_agent_made_at_run_time(server, seen, new_agent, books):
    server.script = call(REFUND), say("I may not.")
    graph = graph_of(lambda state: new_agent(*books.tools).invoke(state))
    seen.pipeline(no_refunds()).wrap(graph).invoke(ASK)
    assert seen.tree() == [run_node("ok", *REFUSED)]


def test_sub_agent_with_a_pipeline_of_its_own(server, seen, new_agent, books):
    server.script = call(REFUND), call(GET), say("I may not.")
    inner = seen.pipeline(no_refunds()).wrap(new_agent(*books.tools))
    seen.pipeline(Validate(lambda ctx: ctx.name == "refund")).wrap(graph_of(inner)).invoke(ASK)
    assert seen.outcomes("tool") == [("refund", "denied"), ("get_invoice", "invalid")]
    assert len(seen.outcomes("agent")) == 2


def test_middleware_may_use_the_agents_model(server, seen, new_model):
    @otelmw.model_middleware
    async def screen(ctx, call_next):
        assert model.invoke("Is this safe?").text == "Yes."
        await call_next()

    model = new_model()
    server.script = say("Yes."), say("Done.")
    state = seen.pipeline(screen).wrap(create_agent(model)).invoke(ASK)
    assert state["messages"][-1].text == "Done."


async def test_held_reply_is_released_as_one_chunk(server, seen, new_agent, books):
    server.script = call(GET), say(chunks=SPLIT)
    agent = seen.pipeline(Redact("output", only=[MODEL])).wrap(new_agent(*books.tools))
    asked, _, answer = [each for each, _ in await drain(agent.astream(ASK, stream_mode="messages"))]
    assert isinstance(answer, AIMessageChunk)
    assert answer.text.endswith(" today.")
    assert ADDRESS not in answer.text
    assert asked.tool_calls[0]["args"] == GET[1]


@pytest.mark.parametrize("choice", [None, False])
def test_stream_usage_is_asked_for_unless_declined(server, seen, new_model, choice):
    model = new_model().model_copy(update={"stream_usage": choice})
    server.script = [say("Paid.")]
    list(seen.pipeline().wrap(create_agent(model)).stream(ASK, stream_mode="messages"))
    assert ("stream_options" in server.requests[0]) == (choice is None)


@pytest.mark.parametrize("mode", ["values", "messages"])
def test_responses_api(server, seen, new_model, books, mode):
    model = new_model().model_copy(update={"use_responses_api": True})
    server.script = call(REFUND), say("I may not.", usage=Tokens(100, 20, cache_read=40))
    agent = seen.pipeline(no_refunds()).wrap(create_agent(model, books.tools, name="finance"))
    list(agent.stream(ASK, stream_mode=mode))
    assert seen.tree() == REFUSED
    assert seen.metric("otelmw_tokens_total", type="cache_read") == 40


def test_cached_reply_is_not_charged(server, seen, new_model):
    model = new_model().model_copy(update={"cache": InMemoryCache()})
    server.script = [say("Paid.")]
    agent = seen.pipeline().wrap(create_agent(model))
    agent.batch([ASK, ASK], {"max_concurrency": 1})
    assert [each["executed"] for each in seen.audit if each["layer"] == "model"] == [True, False]
    assert seen.metric("otelmw_tokens_total") == 120


def test_middleware_changes_options(server, seen, new_agent):
    @otelmw.model_middleware
    async def shorten(ctx, call_next):
        ctx.options["max_tokens"] = 7
        ctx.messages = [{"role": "system", "content": "Be brief."}, *ctx.messages]
        await call_next()

    server.script = [say("Paid.")]
    seen.pipeline(shorten).wrap(new_agent()).invoke(ASK)
    assert server.requests[0]["max_completion_tokens"] == 7
    assert server.requests[0]["messages"][0]["content"] == "Be brief."


@pytest.mark.parametrize("way", ["keywords", "updates", "all_modes", "events"])
async def test_run_answered_with_text(server, seen, new_agent, way):
    @otelmw.agent_middleware
    async def cache(ctx, call_next):
        raise otelmw.Respond("From the cache.")

    assert "content='From the cache.'" in repr(
        await WAYS[way](seen.pipeline(cache).wrap(new_agent()))
    )


@pytest.mark.parametrize("way", ["astream", "astream_events"])
@pytest.mark.parametrize("closes", [True, False], ids=["closed", "dropped"])
async def test_stream_left_early(server, seen, new_agent, way, closes):
    server.script = [say("word " * 100, chunk_delay=0.05)]
    chunks = getattr(seen.pipeline().wrap(new_agent()), way)(ASK, stream_mode="messages")
    async for chunk in chunks:
        if "word" in repr(chunk):
            break
    if closes:
        async with aclosing(chunks):
            pass
    del chunks
    gc.collect()
    async with asyncio.timeout(3):
        while len(seen.spans) < 2:
            await asyncio.sleep(0.01)
    assert [outcome for _, outcome in seen.outcomes()] == ["cancelled"] * 2


async def test_cancellation_that_the_model_loses(seen):
    class Deaf(FakeListChatModel):
        async def _astream(self, *args, **kwargs):
            async for chunk in super()._astream(*args, **kwargs):
                yield chunk
                with suppress(asyncio.CancelledError):
                    await asyncio.sleep(0.5)

    agent = seen.pipeline().wrap(create_agent(Deaf(responses=["abc"])))
    async with aclosing(agent.astream(ASK, stream_mode="messages")) as chunks:
        await anext(chunks)
    assert [outcome for _, outcome in seen.outcomes()] == ["cancelled"] * 2


def test_callers_callbacks_are_kept(server, seen, new_agent):
    class Count(BaseCallbackHandler):
        def on_llm_end(self, response, **kwargs):
            ended.append(self)

    ended, first, second = [], Count(), Count()
    server.script = [say("Paid.")]
    config = {"callbacks": [second]}
    seen.pipeline().wrap(new_agent().with_config(callbacks=[first])).invoke(ASK, config)
    assert (ended, config) == ([first, second], {"callbacks": [second]})


def test_hosted_tool_bound_at_run_time(server, seen, new_model):
    def search(state):
        new_model().bind_tools([{"type": "web_search"}]).invoke("Search.")

    with pytest.raises(otelmw.Denied, match="tool:web_search"):
        seen.pipeline(no_refunds()).wrap(graph_of(search)).invoke(ASK)
    assert server.requests == []
    server.script = [say("Found.")]
    seen.pipeline(no_refunds()).wrap(graph_of(search), unguarded=["web_search"]).invoke(ASK)
    assert len(server.requests) == 1


def test_model_that_is_not_a_chat_model(seen):
    found, pipeline = FakeListLLM(responses=["Hi."]), seen.pipeline(Budget(tokens=9, per="run"))
    with pytest.raises(otelmw.UnguardedError, match="not a chat model"):
        pipeline.wrap(graph_of(lambda state: found.invoke("Hi.")))
    graph = pipeline.wrap(graph_of(lambda state: FakeListLLM(responses=["Hi."]).invoke("Hi.")))
    with pytest.raises(otelmw.Denied, match="not a chat model"):
        graph.invoke(ASK)


def test_explain_reaches_sub_agents(seen, new_model, new_agent, books):
    clerk = create_agent(new_model(), [books.refund], name="clerk")

    covered = seen.pipeline().explain(graph_of(clerk)).covered
    names = {"agent:finance", "agent:clerk", f"model:{MODEL}", "tool:refund"}
    assert set(covered) == names


@both_modes
async def test_native(server, seen, new_agent, new_model, books, awaited):
    pipeline = seen.pipeline(no_refunds(), Validate())
    fallback = ModelFallbackMiddleware(new_model())
    agent = new_agent(*books.tools, middleware=[*pipeline.native("langchain"), fallback])
    server.script = fail(400), call(REFUND), call(("shred", {})), say("I may not.")
    await invoke(agent, awaited, ASK)
    assert [outcome for _, outcome in seen.outcomes("model")] == ["failed", "ok", "ok", "ok"]
    assert seen.outcomes("tool") == [("refund", "denied"), ("shred", "invalid")]


def test_native_and_wrapped_record_once(server, seen, new_agent, books):
    agent = new_agent(*books.tools, middleware=seen.pipeline(no_refunds()).native("langchain"))
    server.script = call(REFUND), say("I may not.")
    seen.pipeline().wrap(agent).invoke(ASK)
    assert seen.tree() == REFUSED


def test_native_needs_a_run_for_policies_on_runs(server, seen, new_agent):
    pipeline = seen.pipeline(Admit())
    agent = new_agent(middleware=pipeline.native("langchain"))
    with pytest.raises(otelmw.UnguardedError, match="Admit"):
        agent.invoke(ASK)
    server.script = [say("Paid.")]
    with otelmw.request_context(user="u1"):
        pipeline.wrap(agent).invoke(ASK)
    assert seen.tree() == [run_node("ok", CHAT)]


def test_native_history_after_abort(server, seen, new_agent, books):
    middleware = seen.pipeline(at_refund(otelmw.Abort())).native("langchain")
    agent = new_agent(*books.tools, middleware=middleware, checkpointer=InMemorySaver())
    server.script = call(REFUND), say("Hello.")
    with pytest.raises(otelmw.Abort):
        agent.invoke(ASK, THREAD)
    agent.invoke({"messages": ["Hi."]}, THREAD)
    assert "stopped" in told(server)[0]


@both_modes
async def test_an_unknown_tool_that_no_model_asked_for(seen, books, awaited):
    def ask(state):
        return {"messages": [AIMessage("", tool_calls=[{"name": "shred", "args": {}, "id": "a"}])]}

    await invoke(seen.pipeline().wrap(graph_of(ask, ToolNode(books.tools))), awaited, ASK)
    assert seen.outcomes("tool") == [("shred", "invalid")]


def test_an_unknown_tool_is_recorded_once_across_a_pause(seen, server, books, new_agent):
    agent = new_agent(*books.tools, checkpointer=InMemorySaver(), interrupt_before=["tools"])
    server.script = [call(("shred", {})), say()]
    seen.pipeline().wrap(agent).invoke(ASK, THREAD)
    agent.invoke(None, THREAD)
    assert seen.outcomes("tool") == [("shred", "invalid")]

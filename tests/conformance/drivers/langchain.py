import uuid
from contextlib import aclosing, closing

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import AIMessage, SystemMessage, ToolMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, ToolRuntime, tools_condition
from langgraph.types import Command, interrupt

from tests.conformance.driver import MODES, Driver


class CreateAgent(Driver):
    key = "langchain"
    title = "LangChain"
    distributions = ("langchain",)
    modes = tuple(MODES)
    lacks = ("twin_spans",)

    def build(self, spec, endpoint):
        if not spec.handoffs:
            return self._agent(spec, endpoint, InMemorySaver())
        team = StateGraph(MessagesState).add_edge(START, spec.name)
        for member in (spec, *spec.handoffs):
            team.add_node(member.name, self._agent(member, endpoint))
        return team.compile(InMemorySaver(), name="team")

    def _agent(self, spec, endpoint, checkpointer=None):
        tools = [
            *spec.tools,
            *(_delegating(self._agent(each, endpoint)) for each in spec.sub_agents),
            *(_handing_over(each.name) for each in spec.handoffs),
        ]
        hosted = [{"type": "web_search"}] * spec.hosted_tool
        return self._compile(
            spec, chat_model(endpoint, spec.max_tokens), tools, hosted, checkpointer
        )

    def _compile(self, spec, model, tools, hosted, checkpointer):
        asking = dict.fromkeys(spec.needs_approval, True)
        return create_agent(
            model,
            tools + hosted,
            system_prompt=spec.instructions,
            middleware=[HumanInTheLoopMiddleware(asking)] if asking else [],
            checkpointer=checkpointer,
            name=spec.name,
        )

    def sub_agent_call(self, name, task):
        return name, {"task": task}

    def handoff_call(self, name):
        return f"transfer_to_{name}", {}

    async def run(self, agent, turn):
        return (await agent.ainvoke(*_start(turn)))["messages"][-1].text

    def run_sync(self, agent, turn):
        return agent.invoke(*_start(turn))["messages"][-1].text

    async def stream(self, agent, turn):
        async with aclosing(agent.astream(*_start(turn), **_TOKENS)) as chunks:
            async for _, (message, _) in chunks:
                yield message.text if isinstance(message, AIMessage) else ""

    def stream_sync(self, agent, turn):
        with closing(agent.stream(*_start(turn), **_TOKENS)) as chunks:
            for _, (message, _) in chunks:
                yield message.text if isinstance(message, AIMessage) else ""


class HandBuiltGraph(CreateAgent):
    """Its tool node turns every exception into a message, and a plain function calls its model."""

    key = "langgraph"
    title = "LangGraph"
    distributions = ("langgraph",)
    modes = ("stream", "sync")

    def _compile(self, spec, model, tools, hosted, checkpointer):
        bound = model.bind_tools(tools + hosted) if tools else model

        async def athink(state):
            return {"messages": [await bound.ainvoke([system, *state["messages"]])]}

        def think(state):
            return {"messages": [bound.invoke([system, *state["messages"]])]}

        def ask_first(request):
            if request.tool_call["name"] in spec.needs_approval:
                return interrupt("May I?")["decisions"][0]["type"] == "approve"
            return True

        def declined(request):
            return ToolMessage("Declined.", tool_call_id=request.tool_call["id"], status="error")

        def approving(request, run):
            return run(request) if ask_first(request) else declined(request)

        async def aapproving(request, run):
            return await run(request) if ask_first(request) else declined(request)

        system = SystemMessage(spec.instructions)
        hooks = {"wrap_tool_call": approving, "awrap_tool_call": aapproving}
        graph = StateGraph(MessagesState)
        graph.add_node("think", RunnableLambda(think, athink))
        graph.add_node("tools", ToolNode(tools, handle_tool_errors=True, **hooks))
        graph.add_edge(START, "think").add_edge("tools", "think")
        graph.add_conditional_edges("think", tools_condition)
        return graph.compile(checkpointer, name=spec.name)


_TOKENS = {"stream_mode": "messages", "subgraphs": True}


def chat_model(endpoint, max_tokens=None):
    blocking, awaited = endpoint.sync_client(), endpoint.async_client()
    return ChatOpenAI(
        model=endpoint.model,
        base_url=endpoint.url,
        api_key="test",
        max_tokens=max_tokens,
        root_client=blocking,
        client=blocking.chat.completions,
        root_async_client=awaited,
        async_client=awaited.chat.completions,
    )


def _start(turn):
    thread = turn.memory.setdefault("thread", uuid.uuid4().hex)
    config = {"configurable": {"thread_id": thread}, "recursion_limit": 200}
    if turn.approve is None:
        return {"messages": [{"role": "user", "content": turn.prompt}]}, config
    return Command(
        resume={"decisions": [{"type": "approve" if turn.approve else "reject"}]}
    ), config


def _delegating(agent):
    def delegate(task: str) -> str:
        return agent.invoke({"messages": [task]})["messages"][-1].text

    async def adelegate(task: str) -> str:
        return (await agent.ainvoke({"messages": [task]}))["messages"][-1].text

    return StructuredTool.from_function(delegate, adelegate, agent.name, "Give it a task.")


def _handing_over(name):
    def transfer(runtime: ToolRuntime) -> Command:
        done = ToolMessage("Transferred.", tool_call_id=runtime.tool_call_id)
        update = {"messages": [*runtime.state["messages"], done]}
        return Command(goto=name, update=update, graph=Command.PARENT)

    return StructuredTool.from_function(
        transfer, name=f"transfer_to_{name}", description="Hand over."
    )

from contextlib import aclosing
from contextvars import ContextVar

from strands import Agent, tool
from strands.hooks import AfterToolsEvent, BeforeToolCallEvent
from strands.models.openai import OpenAIModel
from strands.multiagent import Swarm
from strands.types.agent import ConcurrentInvocationMode

from tests.conformance.driver import Driver

_memory = ContextVar("memory")


class SharedAgent(Agent):
    """An `Agent` holds one conversation. This one holds one for each caller."""

    @property
    def messages(self):
        return _memory.get({}).setdefault(self, [])

    @messages.setter
    def messages(self, messages):
        _memory.get({})[self] = messages


class Strands(Driver):
    key = "strands"
    title = "Strands"
    distributions = ("strands-agents",)
    modes = ("async", "stream", "sync")

    def build(self, spec, endpoint):
        if not spec.handoffs:
            return _agent(spec, endpoint)
        first, *others = (_agent(each, endpoint) for each in (spec, *spec.handoffs))
        # Left alone, an agent has one more turn after it has handed over.
        first.add_hook(lambda event: setattr(event, "end_turn", True), AfterToolsEvent)
        return Swarm([first, *others])

    def sub_agent_call(self, name, task):
        return name, {"input": task}

    def handoff_call(self, name):
        return "handoff_to_agent", {"agent_name": name, "message": "Yours."}

    async def run(self, agent, turn):
        return _end(turn, await agent.invoke_async(_begin(turn)))

    def run_sync(self, agent, turn):
        return _end(turn, agent(_begin(turn)))

    async def stream(self, agent, turn):
        async with aclosing(agent.stream_async(_begin(turn))) as events:
            async for event in events:
                if "result" in event:
                    _end(turn, event["result"])
                is_nested = event.get("type") == "multiagent_node_stream"
                yield (event["event"] if is_nested else event).get("data")


def _agent(spec, endpoint):
    def ask_first(event):
        if event.tool_use["name"] in spec.needs_approval and event.interrupt("approval") != "yes":
            event.cancel_tool = "The call was not approved."

    params = {"max_tokens": spec.max_tokens}
    if spec.hosted_tool:
        params["tools"] = [{"type": "web_search"}]
    sub_agents = [_agent(each, endpoint).as_tool() for each in spec.sub_agents]
    agent = SharedAgent(
        OpenAIModel(endpoint.async_client(), model_id=endpoint.model, params=params),
        name=spec.name,
        system_prompt=spec.instructions,
        tools=[*map(tool, spec.tools), *sub_agents],
        callback_handler=None,
        concurrent_invocation_mode=ConcurrentInvocationMode.UNSAFE_REENTRANT,
    )
    agent.add_hook(ask_first, BeforeToolCallEvent)
    return agent


def _begin(turn):
    _memory.set(turn.memory)
    if turn.approve is None:
        return turn.prompt
    response = "yes" if turn.approve else "no"
    answers = ({"interruptId": each.id, "response": response} for each in turn.memory["waiting"])
    return [{"interruptResponse": answer} for answer in answers]


def _end(turn, result):
    turn.memory["waiting"] = result.interrupts
    if history := getattr(result, "node_history", None):
        result = result.results[history[-1].node_id]
    return str(result).removesuffix("\n")

import asyncio
from contextlib import aclosing, closing
from typing import NamedTuple

from agents import (
    Agent,
    ModelSettings,
    OpenAIChatCompletionsModel,
    Runner,
    WebSearchTool,
    function_tool,
)

from tests.conformance.driver import Driver


class Pair(NamedTuple):
    runner: type
    agent: Agent


class OpenAIAgents(Driver):
    key = "openai_agents"
    title = "OpenAI Agents SDK"
    distributions = ("openai-agents",)
    modes = ("async", "stream", "sync")
    lacks = ("twin_spans",)

    def build(self, spec, endpoint):
        return Pair(Runner, self._agent(spec, endpoint))

    def _agent(self, spec, endpoint):
        tools = [
            function_tool(
                each, needs_approval=each.__name__ in spec.needs_approval, strict_mode=False
            )
            for each in spec.tools
        ]
        tools += [self._agent(each, endpoint).as_tool(each.name, "") for each in spec.sub_agents]
        return Agent(
            name=spec.name,
            instructions=spec.instructions,
            model=OpenAIChatCompletionsModel(endpoint.model, endpoint.async_client()),
            model_settings=ModelSettings(max_tokens=spec.max_tokens),
            tools=tools + [WebSearchTool()] * spec.hosted_tool,
            handoffs=[self._agent(each, endpoint) for each in spec.handoffs],
        )

    def wrap(self, pipeline, pair, **options):
        return Pair(pipeline.wrap(pair.runner, agents=[pair.agent], **options), pair.agent)

    def explain(self, pipeline, pair):
        return pipeline.explain(pair.agent)

    def sub_agent_call(self, name, task):
        return name, {"input": task}

    def handoff_call(self, name):
        return f"transfer_to_{name}", {}

    async def run(self, pair, turn):
        return _remember(turn, await _start(pair.runner.run, pair.agent, turn))

    def run_sync(self, pair, turn):
        # The SDK would leave a loop of its own open on this thread.
        with closing(asyncio.new_event_loop()) as loop:
            asyncio.set_event_loop(loop)
            return _remember(turn, _start(pair.runner.run_sync, pair.agent, turn))

    async def stream(self, pair, turn):
        result = _start(pair.runner.run_streamed, pair.agent, turn)
        async with aclosing(result.stream_events()) as events:
            try:
                async for event in events:
                    if (
                        event.type == "raw_response_event"
                        and "output_text.delta" in event.data.type
                    ):
                        yield event.data.delta
            except GeneratorExit:
                result.cancel()  # or the run would go on
                raise
        _remember(turn, result)


def _start(run, agent, turn):
    last = turn.memory.get("result")
    if turn.approve is None:
        history = [] if last is None else last.to_input_list()
        return run(agent, [*history, {"role": "user", "content": turn.prompt}], max_turns=50)
    state = last.to_state()
    for item in last.interruptions:
        (state.approve if turn.approve else state.reject)(item)
    return run(agent, state)


def _remember(turn, result):
    turn.memory["result"] = result
    return result.final_output

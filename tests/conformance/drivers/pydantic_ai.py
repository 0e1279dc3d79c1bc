import asyncio
from contextlib import contextmanager

from pydantic_ai import (
    Agent,
    DeferredToolRequests,
    DeferredToolResults,
    Tool,
    UsageLimits,
    WebSearchTool,
)
from pydantic_ai.capabilities import NativeTool
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.conformance.driver import Driver


class PydanticAI(Driver):
    key = "pydantic_ai"
    title = "Pydantic AI"
    distributions = ("pydantic-ai-slim",)
    modes = ("async", "stream", "sync", "sync_stream")
    lacks = ("handoffs",)

    def build(self, spec, endpoint):
        tools = [
            Tool(each, requires_approval=each.__name__ in spec.needs_approval)
            for each in spec.tools
        ]
        tools += [_delegating(self.build(each, endpoint)) for each in spec.sub_agents]
        provider = OpenAIProvider(openai_client=endpoint.async_client())
        agent = Agent(
            OpenAIChatModel(endpoint.model, provider=provider),
            name=spec.name,
            instructions=spec.instructions,
            tools=tools,
            output_type=[str, DeferredToolRequests] if spec.needs_approval else str,
            model_settings={"max_tokens": spec.max_tokens},
            capabilities=[NativeTool(WebSearchTool())] * spec.hosted_tool,
        )
        agent.instrument = True
        return agent

    def sub_agent_call(self, name, task):
        return name, {"task": task}

    async def run(self, agent, turn):
        result = await agent.run(turn.prompt, **_options(turn))
        return _remember(turn, result, result.output)

    def run_sync(self, agent, turn):
        with _own_loop():
            result = agent.run_sync(turn.prompt, **_options(turn))
        return _remember(turn, result, result.output)

    async def stream(self, agent, turn):
        async with agent.run_stream(turn.prompt, **_options(turn)) as result:
            if not _waits(agent):
                async for text in result.stream_text(delta=True, debounce_by=None):
                    try:
                        yield text
                    except GeneratorExit:  # older releases break if it passes through their block
                        return
            output = await result.get_output()
        if isinstance(_remember(turn, result, output), str) and _waits(agent):
            yield output

    def stream_sync(self, agent, turn):
        with _own_loop(), agent.run_stream_sync(turn.prompt, **_options(turn)) as result:
            if not _waits(agent):
                yield from result.stream_text(delta=True, debounce_by=None)
            output = result.get_output()
        if isinstance(_remember(turn, result, output), str) and _waits(agent):
            yield output


def _delegating(agent):
    async def delegate(task: str) -> str:
        """Hand a task to a colleague."""
        return (await agent.run(task)).output

    return Tool(delegate, name=agent.name)


def _waits(agent):
    """An agent that may pause has no text to stream until it resumes."""
    return agent.output_type is not str


def _options(turn):
    options = {
        "message_history": turn.memory.get("history"),
        "usage_limits": UsageLimits(request_limit=None),
    }
    if turn.approve is not None:
        answers = {each.tool_call_id: turn.approve for each in turn.memory["output"].approvals}
        options["deferred_tool_results"] = DeferredToolResults(approvals=answers)
    return options


def _remember(turn, result, output):
    turn.memory.update(history=result.all_messages(), output=output)
    return output


@contextmanager
def _own_loop():
    """The host would leave an open event loop on each of the pool's threads."""
    with asyncio.Runner() as runner:
        runner.get_loop()
        yield

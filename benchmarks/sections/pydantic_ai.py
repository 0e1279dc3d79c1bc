"""W inside Pydantic AI, beside its built-in instrumentation."""

from collections.abc import Iterator
from typing import Any

from pydantic_ai import Agent, ModelRequest, ModelResponse, RequestUsage, TextPart, ToolCallPart
from pydantic_ai.capabilities import Instrumentation
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.instrumented import InstrumentationSettings

from benchmarks.growth import Script, growth_in
from benchmarks.harness import Case, awaited
from benchmarks.hosts import SINK, compare, floor_span
from benchmarks.tables import Comparison
from benchmarks.workload import SPANS


def _case(script: Script, wrapped: bool, *own: Instrumentation) -> Case:
    async def reply(messages: object, info: object) -> ModelResponse:
        with floor_span("chat"):
            ids = script.next_calls()
            calls = [ToolCallPart("get_invoice", script.arguments_text, each) for each in ids]
            usage = RequestUsage(input_tokens=100, output_tokens=20)
            return ModelResponse(calls if calls else [TextPart("Done.")], usage=usage)

    model = FunctionModel(reply, model_name="gpt-4o")
    agent: Any = Agent(model, name="finance", tools=script.tools, capabilities=own)
    if wrapped:
        agent = SINK.pipeline().wrap(agent)
    question, *earlier = script.messages
    history = [ModelRequest.user_text_prompt(text) for text in earlier]

    async def run() -> None:
        with floor_span("invoke_agent"):
            await agent.run(question, message_history=history)

    return Case(awaited(run), SINK, SPANS if wrapped or own else 0)


def comparisons(peers: bool) -> Iterator[Comparison]:
    own = InstrumentationSettings(tracer_provider=SINK.provider, include_content=False)
    yield compare(
        _case(Script(), False),
        {"Pydantic AI": _case(Script(), True)},
        {"built-in": _case(Script(), False, Instrumentation(own))},
    )
    yield from growth_in("Pydantic AI", _case)

"""W inside Pydantic AI, beside its built-in instrumentation."""

from collections.abc import Iterator
from typing import Any

from pydantic_ai import Agent, ModelRequest, ModelResponse, RequestUsage, TextPart, ToolCallPart
from pydantic_ai.capabilities import Instrumentation
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.instrumented import InstrumentationSettings

import otelmw
from benchmarks.export import PEERS
from benchmarks.growth import Script, growth_in
from benchmarks.harness import (
    Case,
    Comparison,
    awaited,
    bare,
    peer,
)
from benchmarks.hosts import compare, floor_call
from benchmarks.workload import SPANS


def _case(script: Script, wrapped: bool, *own: Instrumentation) -> Case:
    async def reply(messages: object, info: object) -> ModelResponse:
        floor_call("model")
        ids = script.next_calls()
        calls = [ToolCallPart("get_invoice", script.arguments_text, each) for each in ids]
        usage = RequestUsage(input_tokens=100, output_tokens=20)
        return ModelResponse(calls if calls else [TextPart("Done.")], usage=usage)

    model = FunctionModel(reply, model_name="gpt-4o")
    agent: Any = Agent(model, name="finance", tools=script.tools, capabilities=own)
    if wrapped:
        agent = otelmw.Pipeline().wrap(agent)
    question, *earlier = script.messages
    history = [ModelRequest.user_text_prompt(text) for text in earlier]

    async def run() -> None:
        floor_call("run")
        await agent.run(question, message_history=history)

    return Case(awaited(run), SPANS) if wrapped else bare(awaited(run))


def comparisons(peers: bool) -> Iterator[Comparison]:
    own = InstrumentationSettings(tracer_provider=PEERS, include_content=False)
    built_in = peer(_case(Script(), False, Instrumentation(own)).repeat, SPANS)
    plain = _case(Script(), False)
    yield compare("Pydantic AI", plain, _case(Script(), True), {"built-in": built_in})
    yield from growth_in("Pydantic AI", _case)

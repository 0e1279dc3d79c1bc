"""W inside the OpenAI Agents SDK, beside OpenInference.

The SDK's own tracing makes no OpenTelemetry spans: that takes an instrumentor.
"""

from collections.abc import Iterator
from typing import Any

import agents
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage

from benchmarks.growth import Script, growth_in
from benchmarks.harness import Case, awaited
from benchmarks.hosts import SINK, compare, floor_span
from benchmarks.tables import Comparison
from benchmarks.workload import SPANS

_PEER_SPANS = 13  # it also traces the workflow, the task and each turn
_ANSWER = {
    "id": "m1",
    "type": "message",
    "role": "assistant",
    "status": "completed",
    "content": [{"type": "output_text", "text": "Done.", "annotations": []}],
}


class _Model(agents.Model):
    model = "gpt-4o"

    def __init__(self, script: Script) -> None:
        self._script = script

    async def get_response(self, *args: Any, **request: Any) -> agents.ModelResponse:
        call = {"type": "function_call", "name": "get_invoice"}
        call["arguments"] = self._script.arguments_text
        # The SDK's own models open this span.
        own = agents.generation_span(model=self.model, disabled=request["tracing"].is_disabled())
        with own, floor_span("chat"):
            calls = [{**call, "call_id": each} for each in self._script.next_calls()]
            output: list[Any] = [ResponseFunctionToolCall.model_validate(each) for each in calls]
            output = output or [ResponseOutputMessage.model_validate(_ANSWER)]
            usage = agents.Usage(requests=1, input_tokens=100, output_tokens=20, total_tokens=120)
            return agents.ModelResponse(output, usage, None)

    def stream_response(self, *args: Any, **request: Any) -> Any:
        raise NotImplementedError


def _case(script: Script, wrapped: bool, traced: bool = False) -> Case:
    tools: list[Any] = [agents.function_tool(each, strict_mode=False) for each in script.tools]
    agent = agents.Agent("finance", model=_Model(script), tools=tools)
    config = agents.RunConfig(tracing_disabled=not traced, trace_include_sensitive_data=False)
    runner = SINK.pipeline().wrap(agents.Runner) if wrapped else agents.Runner
    messages: list[Any] = [{"role": "user", "content": text} for text in script.messages]

    async def run() -> None:
        with floor_span("invoke_agent"):
            await runner.run(agent, messages, run_config=config)

    return Case(awaited(run), SINK, _PEER_SPANS if traced else SPANS * wrapped)


def _peer() -> dict[str, Case]:
    from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor

    # It acts only on runs that the SDK traces, so it can stay installed.
    OpenAIAgentsInstrumentor().instrument(tracer_provider=SINK.provider)
    return {"OpenInference": _case(Script(), False, traced=True)}


def comparisons(peers: bool) -> Iterator[Comparison]:
    agents.set_trace_processors([])  # the default one uploads to OpenAI
    ours = {"OpenAI Agents": _case(Script(), True)}
    yield compare(_case(Script(), False), ours, _peer() if peers else {})
    yield from growth_in("OpenAI Agents", _case)

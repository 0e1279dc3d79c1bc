"""W inside the OpenAI Agents SDK, beside OpenInference.

The SDK's own tracing makes no OpenTelemetry spans: that takes an instrumentor.
"""

from collections.abc import Iterator
from typing import Any

import agents
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage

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
        with own:
            floor_call("model")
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
    runner = otelmw.Pipeline().wrap(agents.Runner) if wrapped else agents.Runner
    messages: list[Any] = [{"role": "user", "content": text} for text in script.messages]

    async def run() -> None:
        floor_call("run")
        await runner.run(agent, messages, run_config=config)

    return Case(awaited(run), SPANS) if wrapped else bare(awaited(run))


def _peer() -> dict[str, Case]:
    from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor

    # It acts only on runs that the SDK traces, so it can stay installed.
    OpenAIAgentsInstrumentor().instrument(tracer_provider=PEERS)
    return {"OpenInference": peer(_case(Script(), False, traced=True).repeat, _PEER_SPANS)}


def comparisons(peers: bool) -> Iterator[Comparison]:
    agents.set_trace_processors([])  # the default one uploads to OpenAI
    plain, ours = _case(Script(), False), _case(Script(), True)
    yield compare("OpenAI Agents SDK", plain, ours, _peer() if peers else {})
    yield from growth_in("OpenAI Agents", _case)

"""W inside the OpenAI Agents SDK, beside OpenInference.

The SDK's own tracing makes no OpenTelemetry spans: that takes an instrumentor.
"""

from collections.abc import Iterator
from typing import Any

import agents
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage

from benchmarks.harness import Case, Repeat, awaited
from benchmarks.hosts import SINK, compare, floor_span
from benchmarks.tables import Comparison
from benchmarks.workload import QUESTION, SPANS

_PEER_SPANS = 13  # it also traces the workflow, the task and each turn
_CALL = {"type": "function_call", "name": "get_invoice", "arguments": '{"invoice_id": "17"}'}
_ANSWER = {
    "id": "m1",
    "type": "message",
    "role": "assistant",
    "status": "completed",
    "content": [{"type": "output_text", "text": "Done.", "annotations": []}],
}


class _Model(agents.Model):
    model = "gpt-4o"

    async def get_response(self, *args: Any, **request: Any) -> agents.ModelResponse:
        turn = len(request["input"]) // 4
        # The SDK's own models open this span.
        own = agents.generation_span(model=self.model, disabled=request["tracing"].is_disabled())
        with own, floor_span("chat"):
            calls = [{**_CALL, "call_id": f"c{turn}{n}"} for n in range(2)]
            output: list[Any] = (
                [ResponseFunctionToolCall.model_validate(call) for call in calls]
                if turn < 2
                else [ResponseOutputMessage.model_validate(_ANSWER)]
            )
            usage = agents.Usage(requests=1, input_tokens=100, output_tokens=20, total_tokens=120)
            return agents.ModelResponse(output, usage, None)

    def stream_response(self, *args: Any, **request: Any) -> Any:
        raise NotImplementedError


async def get_invoice(invoice_id: str) -> str:
    with floor_span("execute_tool"):
        return "paid"


def _work(runner: Any, traced: bool = False) -> Repeat:
    agent = agents.Agent("finance", model=_Model(), tools=[agents.function_tool(get_invoice)])
    config = agents.RunConfig(tracing_disabled=not traced, trace_include_sensitive_data=False)

    async def run() -> None:
        with floor_span("invoke_agent"):
            await runner.run(agent, QUESTION, run_config=config)

    return awaited(run)


def _peer() -> dict[str, Case]:
    from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor

    # It acts only on runs that the SDK traces, so it can stay installed.
    OpenAIAgentsInstrumentor().instrument(tracer_provider=SINK.provider)
    return {"OpenInference": Case(_work(agents.Runner, traced=True), SINK, _PEER_SPANS)}


def comparisons(peers: bool) -> Iterator[Comparison]:
    agents.set_trace_processors([])  # the default one uploads to OpenAI
    yield compare(
        Case(_work(agents.Runner), SINK, 0),
        {"OpenAI Agents": Case(_work(SINK.pipeline().wrap(agents.Runner)), SINK, SPANS)},
        _peer() if peers else {},
    )

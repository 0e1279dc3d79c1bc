"""W inside Pydantic AI, beside its built-in instrumentation."""

from collections.abc import Iterator
from typing import Any

from pydantic_ai import Agent, ModelResponse, RequestUsage, TextPart, ToolCallPart
from pydantic_ai.capabilities import Instrumentation
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.instrumented import InstrumentationSettings

from benchmarks.harness import Case, awaited
from benchmarks.hosts import SINK, compare, floor_span
from benchmarks.tables import Comparison
from benchmarks.workload import QUESTION, SPANS


async def _reply(messages: list[Any], info: object) -> ModelResponse:
    turn = len(messages) // 2
    with floor_span("chat"):
        calls = [ToolCallPart("get_invoice", '{"invoice_id": "17"}', f"c{turn}{n}") for n in (0, 1)]
        usage = RequestUsage(input_tokens=100, output_tokens=20)
        return ModelResponse(calls if turn < 2 else [TextPart("Done.")], usage=usage)


async def get_invoice(invoice_id: str) -> None:
    with floor_span("execute_tool"):
        pass


def _agent(**options: Any) -> Any:
    model = FunctionModel(_reply, model_name="gpt-4o")
    return Agent(model, name="finance", tools=[get_invoice], **options)


def _case(agent: Any, spans: int) -> Case:
    async def run() -> None:
        with floor_span("invoke_agent"):
            await agent.run(QUESTION)

    return Case(awaited(run), SINK, spans)


def comparisons(peers: bool) -> Iterator[Comparison]:
    own = InstrumentationSettings(tracer_provider=SINK.provider, include_content=False)
    yield compare(
        _case(_agent(), 0),
        {"Pydantic AI": _case(SINK.pipeline().wrap(_agent()), SPANS)},
        {"built-in": _case(_agent(capabilities=[Instrumentation(own)]), SPANS)},
    )

"""W inside Strands, beside its built-in tracing."""

from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

from strands import Agent, tool
from strands.models import Model
from strands.telemetry import EventLoopMetrics, tracer

from benchmarks.harness import Case, Repeat, awaited
from benchmarks.hosts import SINK, compare, floor_span, install_provider
from benchmarks.tables import Comparison
from benchmarks.workload import QUESTION, SPANS

_OWN_SPANS = 11  # it also traces each turn of its loop


def _events(turn: int) -> Iterator[dict[str, Any]]:
    yield {"messageStart": {"role": "assistant"}}
    for n in range(2 if turn < 2 else 0):
        call = {"name": "get_invoice", "toolUseId": f"c{turn}{n}"}
        yield {"contentBlockStart": {"start": {"toolUse": call}}}
        yield {"contentBlockDelta": {"delta": {"toolUse": {"input": '{"invoice_id": "17"}'}}}}
        yield {"contentBlockStop": {}}
    if turn == 2:
        yield {"contentBlockDelta": {"delta": {"text": "Done."}}}
        yield {"contentBlockStop": {}}
    yield {"messageStop": {"stopReason": "tool_use" if turn < 2 else "end_turn"}}
    usage = {"inputTokens": 100, "outputTokens": 20, "totalTokens": 120}
    yield {"metadata": {"usage": usage, "metrics": {"latencyMs": 1}}}


class _Model(Model):
    def __init__(self) -> None:
        self.config = {"model_id": "gpt-4o"}

    def get_config(self) -> dict[str, str]:
        return self.config

    def update_config(self, **config: Any) -> None: ...

    def structured_output(self, *args: Any, **options: Any) -> Any: ...

    async def stream(self, messages: Any, *args: Any, **options: Any) -> AsyncIterator[Any]:
        with floor_span("chat"):
            events = list(_events(len(messages) // 2))
        for event in events:
            yield event


@tool
async def get_invoice(invoice_id: str) -> str:
    """An invoice."""
    with floor_span("execute_tool"):
        return "paid"


def _work(wrapped: bool) -> Repeat:
    agent = Agent(_Model(), name="finance", tools=[get_invoice], callback_handler=None)
    if wrapped:
        SINK.pipeline().wrap(agent)

    async def run() -> None:
        agent.messages, agent.event_loop_metrics = [], EventLoopMetrics()
        with floor_span("invoke_agent"):
            await agent.invoke_async(QUESTION)

    return awaited(run)


def _untraced() -> AbstractContextManager[object]:
    """What STRANDS_OTEL_DISABLED does, though Strands reads that only once."""
    return patch.object(tracer.get_tracer(), "tracer", tracer._PassthroughTracer())


def comparisons(peers: bool) -> Iterator[Comparison]:
    install_provider()
    yield compare(
        Case(_work(False), SINK, 0, _untraced),
        {"Strands": Case(_work(True), SINK, SPANS)},
        {"built-in": Case(_work(False), SINK, _OWN_SPANS)},
    )

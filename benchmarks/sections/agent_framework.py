"""W inside Microsoft Agent Framework, beside its built-in instrumentation."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import agent_framework as af
from agent_framework.observability import OBSERVABILITY_SETTINGS, ChatTelemetryLayer

from benchmarks.harness import Case, Repeat, awaited
from benchmarks.hosts import SINK, compare, floor_span, install_provider
from benchmarks.tables import Comparison
from benchmarks.workload import QUESTION, SPANS


class _Replies(af.BaseChatClient[Any]):
    OTEL_PROVIDER_NAME = "openai"
    model = "gpt-4o"

    async def _inner_get_response(self, *, messages: Any, **others: Any) -> Any:  # type: ignore[override]
        turn, arguments = len(messages), '{"invoice_id": "17"}'
        with floor_span("chat"):
            calls = [
                af.Content.from_function_call(f"c{turn}{n}", "get_invoice", arguments=arguments)
                for n in range(2)
            ]
            return af.ChatResponse(
                messages=af.Message("assistant", calls if turn < 5 else ["Done."]),
                model="gpt-4o-2024-08-06",
                response_id="chatcmpl-1",
                finish_reason="stop",
                usage_details={"input_token_count": 100, "output_token_count": 20},
            )


class _Model(
    af.FunctionInvocationLayer[Any], af.ChatMiddlewareLayer[Any], ChatTelemetryLayer[Any], _Replies
):
    pass


async def get_invoice(invoice_id: str) -> None:
    with floor_span("execute_tool"):
        pass


def _work(wrapped: bool) -> Repeat:
    agent = af.Agent(_Model(), name="finance", tools=[get_invoice])
    if wrapped:
        SINK.pipeline().wrap(agent)

    async def run() -> None:
        with floor_span("invoke_agent"):
            await agent.run(QUESTION)

    return awaited(run)


@contextmanager
def _untraced() -> Iterator[None]:
    OBSERVABILITY_SETTINGS.enable_instrumentation = False
    yield
    OBSERVABILITY_SETTINGS.enable_instrumentation = True


def comparisons(peers: bool) -> Iterator[Comparison]:
    install_provider()
    ours = {
        "Agent Framework": Case(_work(True), SINK, SPANS),
        "Agent Framework, its own tracing off": Case(_work(True), SINK, SPANS, _untraced),
    }
    built_in = Case(_work(False), SINK, SPANS)
    yield compare(Case(_work(False), SINK, 0, _untraced), ours, {"built-in": built_in})

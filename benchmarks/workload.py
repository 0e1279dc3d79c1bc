"""Workload W: one run with three model calls and four tool calls, all with empty bodies."""

from collections.abc import Callable
from typing import Any

from opentelemetry import context, trace
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, ALWAYS_ON

import otelmw
from benchmarks.harness import Case, Repeat, Sink, awaited, repeated

SPANS = 8
QUESTION = "Refund invoice 17"
MESSAGES = [{"role": "user", "content": QUESTION}]
REPLY: dict[str, Any] = {
    "id": "chatcmpl-1",
    "model": "gpt-4o-2024-08-06",
    "choices": [{"finish_reason": "stop", "message": {"role": "assistant", "content": "Done."}}],
    "usage": {"prompt_tokens": 100, "completion_tokens": 20},
}
Workload = Callable[[otelmw.Pipeline], Repeat]
Shape = tuple[str, trace.SpanKind, dict[str, Any]]


def sync_workload(pipeline: otelmw.Pipeline) -> Repeat:
    @pipeline.model(provider="openai", model="gpt-4o")
    def ask(messages: Any) -> Any:
        return REPLY

    @pipeline.tool
    def get_invoice(invoice_id: str) -> None: ...

    @pipeline.agent
    def finance(question: str) -> None:
        for _ in range(2):
            ask(MESSAGES)
            get_invoice("17")
            get_invoice("18")
        ask(MESSAGES)

    return repeated(lambda: finance(QUESTION))


def async_workload(pipeline: otelmw.Pipeline) -> Repeat:
    @pipeline.model(provider="openai", model="gpt-4o")
    async def ask(messages: Any) -> Any:
        return REPLY

    @pipeline.tool
    async def get_invoice(invoice_id: str) -> None: ...

    @pipeline.agent
    async def finance(question: str) -> None:
        for _ in range(2):
            await ask(MESSAGES)
            await get_invoice("17")
            await get_invoice("18")
        await ask(MESSAGES)

    return awaited(lambda: finance(QUESTION))


def ours(workload: Workload, *middleware: Any, sampled: bool = True, **options: Any) -> Case:
    sink = Sink(ALWAYS_ON if sampled else ALWAYS_OFF)
    return Case(workload(sink.pipeline(*middleware, **options)), sink, SPANS * sampled)


def shapes(case: Case) -> list[Shape]:
    """The name, kind and attributes of a case's spans, the run's last."""
    return [(span.name, span.kind, dict(span.attributes or {})) for span in case.recorded()]


def floor(sampled: bool = True) -> Case:
    """The SDK alone: start, attach, detach and end the same spans with the same attributes."""
    sink = Sink(ALWAYS_ON if sampled else ALWAYS_OFF)
    tracer = sink.provider.get_tracer("floor")
    *calls, (run_name, run_kind, run_attributes) = shapes(ours(sync_workload))

    def repeat(times: int) -> None:
        for _ in range(times):
            run = tracer.start_span(run_name, kind=run_kind, attributes=run_attributes)
            run_token = context.attach(trace.set_span_in_context(run))
            for name, kind, attributes in calls:
                span = tracer.start_span(name, kind=kind, attributes=attributes)
                context.detach(context.attach(trace.set_span_in_context(span)))
                span.end()
            context.detach(run_token)
            run.end()

    return Case(repeat, sink, SPANS * sampled)

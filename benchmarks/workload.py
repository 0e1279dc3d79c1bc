"""Workload W: one run with three model calls and four tool calls, all with empty bodies."""

import asyncio
from typing import Any

from opentelemetry import context, trace
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, ALWAYS_ON
from prometheus_client import CollectorRegistry

import otelmw
from benchmarks.harness import Case, Sink, measure
from otelmw.testing import record

SPANS = 8
MESSAGES = [{"role": "user", "content": "Refund invoice 17"}]
REPLY = {
    "id": "chatcmpl-1",
    "model": "gpt-4o-2024-08-06",
    "choices": [{"finish_reason": "stop", "message": {"role": "assistant", "content": "Done."}}],
    "usage": {"prompt_tokens": 100, "completion_tokens": 20},
}


def caller() -> Any:
    return otelmw.request_context(tenant="acme", user="u1", roles=["clerk"])


def sync_workload(pipeline: otelmw.Pipeline) -> Any:
    ask = pipeline.model(provider="openai", model="gpt-4o")(lambda messages: REPLY)
    look_up = pipeline.tool(name="get_invoice")(lambda invoice_id: None)

    @pipeline.agent
    def finance(question: str) -> None:
        for _ in range(2):
            ask(MESSAGES)
            look_up("17")
            look_up("18")
        ask(MESSAGES)

    def repeat(times: int) -> None:
        with caller():
            for _ in range(times):
                finance("Refund invoice 17")

    return repeat


def async_workload(pipeline: otelmw.Pipeline) -> Any:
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

    async def repeat(times: int) -> None:
        with caller():
            for _ in range(times):
                await finance("Refund invoice 17")

    return lambda times: asyncio.run(repeat(times))


def ours(workload: Any, *middleware: Any, sampled: bool = True, **options: Any) -> Case:
    sink = Sink(ALWAYS_ON if sampled else ALWAYS_OFF)
    pipeline = otelmw.Pipeline(
        *middleware, tracer_provider=sink.provider, registry=CollectorRegistry(), **options
    )
    return Case(workload(pipeline), sink, SPANS if sampled else 0)


def recorded_spans() -> list[tuple[str, trace.SpanKind, dict[str, Any]]]:
    """The name, kind and attributes of W's spans as otelmw makes them, the run's last."""
    with record() as seen:
        sync_workload(seen.pipeline())(1)
    return [(span.name, span.kind, dict(span.attributes or {})) for span in seen.spans]


def floor(sampled: bool = True) -> Case:
    """The SDK alone: start, attach, detach and end the same spans with the same attributes."""
    sink = Sink(ALWAYS_ON if sampled else ALWAYS_OFF)
    tracer = sink.provider.get_tracer("floor")
    *calls, (run_name, run_kind, run_attributes) = recorded_spans()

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

    return Case(repeat, sink, SPANS if sampled else 0)


def policies() -> list[Any]:
    from otelmw.policies import Authorize, Budget, RateLimit

    return [
        Authorize(roles={"clerk": ["get_*"]}),
        RateLimit("100000000/minute", per="tenant", store="memory://"),
        Budget(usd=1, per="run"),
    ]


def cases() -> dict[str, Case]:
    return {
        "floor": floor(),
        "sync": ours(sync_workload),
        "async": ours(async_workload),
        "policies, sync": ours(sync_workload, *policies()),
        "policies, async": ours(async_workload, *policies()),
        "unsampled": ours(sync_workload, sampled=False),
        "unsampled floor": floor(sampled=False),
    }


if __name__ == "__main__":
    found = measure(cases(), times=200)
    for name, microseconds in found.items():
        print(f"{name:18}{microseconds:8.1f} µs {microseconds / found['floor']:5.2f}")

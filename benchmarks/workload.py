"""Workload W: one run with three model calls and four tool calls, all with empty bodies."""

import itertools
import random
from collections.abc import Callable, Iterator
from typing import Any

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import otelmw
from benchmarks.harness import (
    Case,
    Repeat,
    awaited,
    repeated,
)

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
Shape = tuple[str, dict[str, Any]]


def _replies() -> Iterator[dict[str, Any]]:
    """IDs and counts vary, since constant ones would flatter a cache."""
    count = random.Random(0).randrange
    return itertools.cycle(
        [
            {
                **REPLY,
                "id": f"chatcmpl-{number}",
                "usage": {"prompt_tokens": count(50, 20_000), "completion_tokens": count(5, 1000)},
            }
            for number in range(5000)
        ]
    )


def sync_workload(pipeline: otelmw.Pipeline) -> Repeat:
    replies = _replies()

    @pipeline.model(provider="openai", model="gpt-4o")
    def ask(messages: Any) -> Any:
        return next(replies)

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
    replies = _replies()

    @pipeline.model(provider="openai", model="gpt-4o")
    async def ask(messages: Any) -> Any:
        return next(replies)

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


def ours(workload: Workload, *middleware: Any, **options: Any) -> Case:
    return Case(workload(otelmw.Pipeline(*middleware, **options)), SPANS)


def shapes() -> list[Shape]:
    """The name and attributes of each of W's spans, the run's last."""
    provider, kept = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(kept))
    sync_workload(otelmw.Pipeline(tracer_provider=provider))(1)
    otelmw.flush()
    return [(span.name, dict(span.attributes or {})) for span in kept.get_finished_spans()]

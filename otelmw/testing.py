"""Assert on an agent's spans, metrics and audit records.

with record(pipeline) as seen:
    my_agent("Refund invoice 17")
assert seen.outcomes("tool") == [("refund", "denied")]
"""

from __future__ import annotations

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from prometheus_client import CollectorRegistry
from prometheus_client.openmetrics.exposition import generate_latest

from otelmw.core.abandoned import close_abandoned
from otelmw.core.middleware import MiddlewareLike
from otelmw.core.signals import Layer
from otelmw.pipeline import Pipeline
from otelmw.telemetry import audit

__all__ = ["Recording", "record"]

Tree = tuple[str, str | None, list["Tree"]]


class Recording:
    """Telemetry kept in memory. Spans and audit records are in the order that they ended."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self.tracer_provider = TracerProvider(ALWAYS_ON, shutdown_on_exit=False)
        self.audit: list[dict[str, Any]] = []
        self._exporter = InMemorySpanExporter()
        self.tracer_provider.add_span_processor(SimpleSpanProcessor(self._exporter))

    def pipeline(self, *middleware: MiddlewareLike, **options: Any) -> Pipeline:
        """A new pipeline that reports here."""
        return Pipeline(
            *middleware, tracer_provider=self.tracer_provider, registry=self.registry, **options
        )

    @property
    def spans(self) -> list[ReadableSpan]:
        close_abandoned()
        return list(self._exporter.get_finished_spans())

    def span(self, name: str) -> ReadableSpan:
        """The only span of this name, such as `execute_tool refund`."""
        found = [span for span in self.spans if span.name == name]
        if len(found) != 1:
            names = [span.name for span in self.spans]
            raise AssertionError(f"{len(found)} spans are named {name!r}; all spans: {names}")
        return found[0]

    def outcomes(self, layer: Layer | None = None) -> list[tuple[str, str]]:
        """(name, outcome) of each call."""
        close_abandoned()
        calls = (call for call in self.audit if layer in (None, call["layer"]))
        return [(call["name"], call["outcome"]) for call in calls]

    def tree(self) -> list[Tree]:
        """Each root span as (name, outcome, children), in the order that they started."""
        spans = sorted(self.spans, key=lambda span: span.start_time or 0)
        nodes: dict[int, Tree] = {}
        for span in spans:
            outcome: Any = (span.attributes or {}).get("otelmw.outcome")
            nodes[span.context.span_id] = span.name, outcome, []
        roots: list[Tree] = []
        for span in spans:
            parent = nodes.get(span.parent.span_id) if span.parent else None
            (roots if parent is None else parent[2]).append(nodes[span.context.span_id])
        return roots

    def metric(self, name: str, /, **labels: str) -> float:
        """The sum of a Prometheus sample over the series that have these labels."""
        families = list(self.registry.collect())
        if families and not any(name.startswith(family.name) for family in families):
            raise AssertionError(f"no metric is named {name!r}")
        samples = (sample for family in families for sample in family.samples)
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )

    def exported(self) -> str:
        """All that was exported, as one text in which to look for leaks."""
        metrics = generate_latest(self.registry).decode()  # type: ignore[no-untyped-call]
        return "\n".join(
            [*(span.to_json() for span in self.spans), metrics, json.dumps(self.audit)]
        )


class _AuditHandler(logging.Handler):
    def __init__(self, records: list[dict[str, Any]]) -> None:
        super().__init__()
        self._records = records

    def emit(self, record: logging.LogRecord) -> None:
        self._records.append(json.loads(record.getMessage()))


@contextmanager
def record(*pipelines: Pipeline, allow_faults: bool = False) -> Iterator[Recording]:
    """Keep the telemetry of these pipelines in memory for the length of the block.

    A fault that telemetry contained fails the block, unless `allow_faults` is set.
    """
    seen = Recording()
    handler, level = _AuditHandler(seen.audit), audit.logger.level
    before = {each._recorder: each._recorder.destinations for each in pipelines}
    audit.logger.addHandler(handler)
    audit.logger.setLevel(logging.INFO)
    for recorder in before:
        recorder.connect(seen.tracer_provider, seen.registry)
    try:
        yield seen
        close_abandoned()
    finally:
        for recorder, destinations in before.items():
            recorder.connect(*destinations)
        audit.logger.setLevel(level)
        audit.logger.removeHandler(handler)
    if not allow_faults and seen.metric("otelmw_internal_errors_total"):
        raise AssertionError("telemetry contained a fault; see the log of `otelmw`")

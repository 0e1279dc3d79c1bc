"""Where the spans of a section's process go. Importing this calls `setup()`."""

import os
from typing import Any

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

import otelmw
from benchmarks.collector import Collector

COLLECTOR = Collector()
os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = COLLECTOR.endpoint
otelmw.setup("bench")


def stock_provider(wrap_exporter: Any = lambda exporter: exporter) -> TracerProvider:
    """An application's own, with the SDK's batching and exporter."""
    provider = TracerProvider(shutdown_on_exit=False)
    exporter = wrap_exporter(OTLPSpanExporter())
    provider.add_span_processor(BatchSpanProcessor(exporter, max_queue_size=1_000_000))
    return provider


OURS = trace.get_tracer_provider()
PEERS = stock_provider()
NONE = trace.NoOpTracerProvider()

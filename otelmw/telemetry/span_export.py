"""Sends the spans of the provider that `setup()` installs. It loads protobuf."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider

from otelmw.telemetry import environment
from otelmw.telemetry.export import DEFAULT_TIMEOUT, Export, Exporter, flush_all
from otelmw.telemetry.host_spans import without_content
from otelmw.telemetry.light import LightSpan, LightSpans
from otelmw.telemetry.spans import shortcut
from otelmw.telemetry.wire import encode_light


def export_spans(
    provider: TracerProvider,
    exporters: list[Callable[[], Exporter]],
    exports: list[Export],
    undo: ExitStack,
) -> None:
    """Adds each destination to `exports`."""
    destinations = []
    for exporter in exporters:
        exports.append(Export(exporter, environment.batching("traces"), _characters))
        provider.add_span_processor(_SpanExport(exports[-1]))
        destinations.append(exports[-1].add)
    if environment.allows_light_spans() and LightSpans.can_serve(provider):
        shortcut.start = LightSpans(provider, destinations).start
        undo.callback(delattr, shortcut, "start")


def _characters(span: Any) -> int:
    if type(span) is LightSpan and (encoded := encode_light(span)):
        return len(encoded)
    # Through a copy, since the SDK's mapping is slow to read.
    size = len(str(span.name)) + len(repr(span.attributes.copy()))
    size += len(span.status.description or "")
    return size + sum(len(repr(dict(event.attributes or {}))) for event in span.events)


class _SpanExport(SpanProcessor):
    def __init__(self, export: Export) -> None:
        self._export = export

    def on_end(self, span: ReadableSpan) -> None:
        if span.context and span.context.trace_flags.sampled:
            self._export.add(without_content(span))

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return flush_all([self._export], timeout_millis / 1000)

    def shutdown(self) -> None:
        flush_all([self._export], DEFAULT_TIMEOUT)
        self._export.close()

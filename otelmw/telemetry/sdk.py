"""Joins the OpenTelemetry SDK, the exporters and the environment. Only `setup()` loads it."""

from contextlib import ExitStack
from typing import Any

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor

from otelmw.telemetry import environment
from otelmw.telemetry.audit import trail
from otelmw.telemetry.audit_export import audit_export
from otelmw.telemetry.export import DEFAULT_TIMEOUT, Export, flush_all
from otelmw.telemetry.host_spans import without_content
from otelmw.telemetry.provider import DefaultProvider, has_provider, install
from otelmw.telemetry.terminal import TerminalView
from otelmw.telemetry.twins import without_twins


def start_sdk(service_name: str | None, exports: list[Export], undo: ExitStack) -> None:
    """Adds each destination to `exports`."""
    if environment.sdk_disabled():
        return
    undo.callback(_close, exports)
    resource = environment.resource(service_name)
    if not has_provider():
        install(without_twins(_provider(resource, exports)), undo)
    for exporter in environment.exporters("logs") or ():
        exports.append(audit_export(exporter, environment.batching("logs"), resource))
        trail.send_to(exports[-1].add, undo)


def _provider(resource: Resource, exports: list[Export]) -> DefaultProvider:
    provider = DefaultProvider(environment.sampler(), resource, shutdown_on_exit=False)
    exporters = environment.exporters("traces")
    if exporters is None:
        provider.add_span_processor(TerminalView())
    for exporter in exporters or ():
        export = Export(exporter, environment.batching("traces"), _characters)
        exports.append(export)
        provider.add_span_processor(_SpanExport(export))
    return provider


def _close(exports: list[Export]) -> None:
    while exports:
        exports.pop().close()


def _characters(span: Any) -> int:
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

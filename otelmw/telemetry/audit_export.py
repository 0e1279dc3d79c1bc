"""Audit records as OpenTelemetry log records."""

from collections.abc import Callable, Sequence
from enum import Enum
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, cast

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import NonRecordingSpan, SpanContext, TraceFlags, set_span_in_context

from otelmw.telemetry.audit import logger
from otelmw.telemetry.audit_record import SEVERITIES, Entry
from otelmw.telemetry.export import Batching, Export, Exporter

if not TYPE_CHECKING and find_spec("opentelemetry.sdk.logs"):  # from 1.46, where `_logs` warns
    from opentelemetry.logs import LogRecord, SeverityNumber
    from opentelemetry.sdk.logs import LoggerProvider, ReadableLogRecord
else:
    from opentelemetry._logs import LogRecord, SeverityNumber
    from opentelemetry.sdk._logs import LoggerProvider, ReadableLogRecord

_SCOPE = InstrumentationScope(logger.name)


def audit_export(connect: Callable[[], Exporter], batching: Batching, resource: Resource) -> Export:
    # The provider keeps the resource's process attributes right after a fork.
    provider = LoggerProvider(resource, shutdown_on_exit=False)
    return Export(
        lambda: _LogExporter(connect(), provider.resource),
        batching,
        lambda entry: len(entry.line()),
    )


class _LogExporter:
    def __init__(self, exporter: Exporter, resource: Resource) -> None:
        self._exporter = exporter
        self._resource = resource

    def export(self, batch: Sequence[Entry]) -> Enum:
        exporter: Any = self._exporter
        if hasattr(exporter, "export_as"):
            return cast(Enum, exporter.export_as(batch, self._request, self._converted))
        return self._exporter.export(self._converted(batch))

    def shutdown(self) -> None:
        self._exporter.shutdown()

    def _request(self, batch: Sequence[Entry]) -> bytes:
        from otelmw.telemetry.wire import logs_request  # it loads protobuf

        return logs_request(self._converted(batch[:1]), batch)

    def _converted(self, batch: Sequence[Entry]) -> list[ReadableLogRecord]:
        return [self._convert(entry) for entry in batch]

    def _convert(self, entry: Entry) -> ReadableLogRecord:
        severity = SeverityNumber[SEVERITIES[entry.level]]
        flags = TraceFlags(entry.ids.trace_flags)
        ids = SpanContext(entry.ids.trace_id, entry.ids.span_id, False, flags)
        record = LogRecord(
            timestamp=entry.nanoseconds,
            observed_timestamp=entry.nanoseconds,
            context=set_span_in_context(NonRecordingSpan(ids)),
            severity_number=severity,
            severity_text=severity.name,
            body=entry.line().decode(),
        )
        return ReadableLogRecord(record, self._resource, _SCOPE)

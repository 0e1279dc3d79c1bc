"""Where audit records go: an OpenTelemetry log exporter, or a file of JSON lines."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from enum import Enum
from logging.handlers import WatchedFileHandler
from typing import NamedTuple

from opentelemetry._logs import LogRecord, SeverityNumber
from opentelemetry.sdk._logs import LoggerProvider, ReadableLogRecord
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import (
    INVALID_SPAN_CONTEXT,
    NonRecordingSpan,
    SpanContext,
    set_span_in_context,
)

from otelmw.telemetry.export import Batching, Export, Exporter
from otelmw.telemetry.faults import contained

_logger = logging.getLogger("otelmw.audit")
_SCOPE = InstrumentationScope(_logger.name)


def audit_to(handler: logging.Handler, undo: ExitStack) -> None:
    """Send audit records to a handler, and no longer to the application's general log."""
    undo.callback(_logger.setLevel, _logger.level)
    undo.callback(setattr, _logger, "propagate", _logger.propagate)
    undo.callback(handler.close)
    undo.callback(_logger.removeHandler, handler)
    _logger.setLevel(_logger.level or logging.INFO)
    _logger.propagate = False
    _logger.addHandler(handler)


class AuditFile(WatchedFileHandler):
    """Each line is one write in append mode, so worker processes can share the file."""

    def __init__(self, path: str) -> None:
        super().__init__(path, encoding="utf-8")

    @contained("audit_file")
    def emit(self, record: logging.LogRecord) -> None:
        super().emit(record)

    def handleError(self, record: logging.LogRecord) -> None:
        raise  # to be counted; `logging` would print the record to stderr instead


class _Queued(NamedTuple):
    """Much smaller than a `logging.LogRecord`, and cheaper to make than an OpenTelemetry one."""

    time: float
    level: int
    body: str
    span_context: SpanContext


class AuditExport(logging.Handler):
    def __init__(
        self, connect: Callable[[], Exporter], batching: Batching, resource: Resource
    ) -> None:
        super().__init__()
        # The provider keeps the resource's process attributes right after a fork.
        provider = LoggerProvider(resource, shutdown_on_exit=False)
        self.export = Export(lambda: _LogExporter(connect(), provider.resource), batching)

    def emit(self, record: logging.LogRecord) -> None:
        span_context = getattr(record, "span_context", None) or INVALID_SPAN_CONTEXT
        self.export.add(_Queued(record.created, record.levelno, record.getMessage(), span_context))


class _LogExporter:
    def __init__(self, exporter: Exporter, resource: Resource) -> None:
        self._exporter = exporter
        self._resource = resource

    def export(self, batch: Sequence[_Queued]) -> Enum:
        return self._exporter.export([self._convert(queued) for queued in batch])

    def shutdown(self) -> None:
        self._exporter.shutdown()

    def _convert(self, queued: _Queued) -> ReadableLogRecord:
        severity = SeverityNumber.WARN if queued.level >= logging.WARNING else SeverityNumber.INFO
        nanoseconds = int(queued.time * 1e9)
        record = LogRecord(
            timestamp=nanoseconds,
            observed_timestamp=nanoseconds,
            context=set_span_in_context(NonRecordingSpan(queued.span_context)),
            severity_number=severity,
            severity_text=severity.name,
            body=queued.body,
        )
        return ReadableLogRecord(record, self._resource, _SCOPE)

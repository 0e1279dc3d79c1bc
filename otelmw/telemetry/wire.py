"""Builds OTLP requests that decode like the stock encoder's, in a fraction of its time.

Protobuf messages merge when they are joined, so a span's attributes are pieces of bytes. Text is
its bytes after a prefix that depends only on its key and its length, so no text is retained.
"""

import functools
import struct
from collections.abc import Iterable, Sequence
from typing import Any

from opentelemetry.exporter.otlp.proto.common._log_encoder import encode_logs
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord, SeverityNumber
from opentelemetry.proto.trace.v1.trace_pb2 import Span, SpanFlags, Status
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import SpanKind, StatusCode

from otelmw.telemetry.audit_record import SEVERITIES, Entry
from otelmw.telemetry.light import LightSpan
from otelmw.telemetry.spans import ERROR_TYPE

_MAX_TEXT = 1024
_MAX_PIECES = 4096
_REASONS = "gen_ai.response.finish_reasons"
_NOT_PLAIN = ValueError, struct.error  # long text, a lone surrogate, a number out of range
_KNOWN = SpanFlags.SPAN_FLAGS_CONTEXT_HAS_IS_REMOTE_MASK
_LOCAL: bytes = Span(flags=_KNOWN).SerializeToString()
_IS_REMOTE = SpanFlags.SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK
_REMOTE: bytes = Span(flags=_KNOWN | _IS_REMOTE).SerializeToString()
_FAILED: bytes = Span(status=Status(code=Status.STATUS_CODE_ERROR)).SerializeToString()
_double = struct.Struct("<d").pack
# Fields 1, 2, 7 and 8, each after its tag.
_ids_and_times = struct.Struct("<2s16s2s8sBQBQ").pack
# Fields 1 and 11 of a log record. Its IDs are 9 and 10.
_times = struct.Struct("<BQBQ").pack


def spans_request(batch: Sequence[ReadableSpan]) -> bytes:
    """An `ExportTraceServiceRequest`."""
    groups: dict[object, list[ReadableSpan]] = {}
    known: dict[object, list[ReadableSpan]] = {}  # by identity, as a scope is slow to hash
    for span in batch:
        maker = span.source if type(span) is LightSpan else _origin(span)
        if (group := known.get(maker)) is None:
            key = id(span.resource), span.instrumentation_scope
            group = known[maker] = groups.setdefault(key, [])
        group.append(span)
    return b"".join(map(_group, groups.values()))


def _origin(span: ReadableSpan) -> tuple[int, int]:
    return id(span.resource), id(span.instrumentation_scope)


def _group(spans: list[ReadableSpan]) -> bytes:
    """The stock encoder makes the resource, the scope and each span that is not plain."""
    plain = [encode_light(span) if type(span) is LightSpan else _plain(span) for span in spans]
    others = [span for span, encoded in zip(spans, plain, strict=True) if encoded is None]
    resource = encode_spans(others or spans[:1]).resource_spans[0]
    stock = iter([span.SerializeToString() for span in resource.scope_spans[0].spans])
    del resource.scope_spans[0].spans[:]
    return _request(resource, resource.scope_spans, [each or next(stock) for each in plain])


def logs_request(first: Sequence[Any], batch: Sequence[Entry]) -> bytes:
    """An `ExportLogsServiceRequest`. Its resource and scope are those of `first`."""
    resource = encode_logs(first).resource_logs[0]
    del resource.scope_logs[0].log_records[:]
    return _request(resource, resource.scope_logs, map(_log_record, batch))


def _log_record(entry: Entry) -> bytes:
    nanoseconds, ids, body = entry.nanoseconds, entry.ids, entry.line()
    trace_id, span_id = ids.trace_id, ids.span_id
    return b"".join(
        (
            _times(9, nanoseconds, 89, nanoseconds),
            b"\x4a\x10" + trace_id.to_bytes(16) if trace_id else b"",
            b"\x52\x08" + span_id.to_bytes(8) if span_id else b"",
            _before_body(entry.level, ids.trace_flags, len(body)),
            body,
        )
    )


def _request(resource: Any, scopes: Any, records: Iterable[bytes]) -> bytes:
    """The request for a resource with one empty scope. Spans and logs have the same layout."""
    pieces = [scopes.pop().SerializeToString()]
    for record in records:
        pieces += _opening(2, len(record)), record
    scope = b"".join(pieces)
    outer = resource.SerializeToString() + _opening(2, len(scope))
    return b"".join((_opening(1, len(outer) + len(scope)), outer, scope))


def encode_light(span: LightSpan) -> bytes | None:
    """None if it is not plain. The bytes are kept, since they are also the span's weight."""
    if span.encoded is None:
        template, above = span.template, span.above
        parent = above if above is None or type(above) is LightSpan else above.get_span_context()
        try:
            if template.encoded is None:
                shared = _outline(template.kind, template.name)
                template.encoded = _with_attributes(shared, template.attributes)
            start = _header(span.trace_id, span.span_id, parent, span.began, span.ended)
            pieces = [start, template.encoded, _FAILED if ERROR_TYPE in span.own else b""]
            for name, attributes, time in span.notes:
                pieces += _before_time(name, *attributes.items()), time.to_bytes(8, "little")
            span.encoded = _with_attributes(pieces, span.own)
        except _NOT_PLAIN:
            pass
    return span.encoded


def _plain(span: Any) -> bytes | None:
    ids = span.context
    if (
        span.status.status_code is not StatusCode.UNSET
        or len(ids.trace_state)
        # The public `events` and `links` take a lock and make two copies.
        or (getattr(span, "_events", True) or getattr(span, "_links", True))
        or (span.dropped_attributes or span.dropped_events or span.dropped_links)
    ):
        return None
    try:
        start = _header(ids.trace_id, ids.span_id, span.parent, span.start_time, span.end_time)
        return _with_attributes([start, *_outline(span.kind, span.name)], span.attributes.copy())
    except _NOT_PLAIN:
        return None


def _header(trace_id: int, span_id: int, parent: Any, began: int, ended: int) -> bytes:
    start = _ids_and_times(
        b"\x0a\x10", trace_id.to_bytes(16), b"\x12\x08", span_id.to_bytes(8), 57, began, 65, ended
    )
    if parent is None:
        return start + _LOCAL
    flags = _REMOTE if type(parent) is not LightSpan and parent.is_remote else _LOCAL
    return b"".join((start, flags, b"\x22\x08", parent.span_id.to_bytes(8)))


def _outline(kind: SpanKind, name: str) -> list[bytes]:
    return [_before_name(kind, len(encoded := name.encode())), encoded]


def _with_attributes(pieces: list[bytes], attributes: dict[str, Any]) -> bytes:
    for key, value in attributes.items():
        if (kind := type(value)) is str:
            pieces += _before_text(key, len(text := value.encode())), text
        elif kind is int or kind is bool:
            pieces.append(_whole(key, value))
        elif kind is float:
            pieces += _before_double(key), _double(value)
        elif key == _REASONS and kind is tuple and all(type(each) is str for each in value):
            pieces.append(_whole(key, value))
        else:
            raise ValueError("not a plain value")
    return b"".join(pieces)


@functools.lru_cache(_MAX_PIECES)
def _opening(field: int, length: int) -> bytes:
    """What stands before a message of this length: its field's tag, and the length as a varint."""
    return bytes([field << 3 | 2]) + (_span(dropped_links_count=length)[1:] or b"\0")


def _filler(length: int) -> str:
    if length > _MAX_TEXT:
        raise ValueError("too long for a prefix to be worth keeping")
    return " " * length


def _span(**fields: Any) -> bytes:
    return bytes(Span(**fields).SerializeToString())


def _before(encoded: bytes, length: int) -> bytes:
    return encoded[: len(encoded) - length]


def _attribute(key: str, **value: Any) -> bytes:
    return _span(attributes=[{"key": key, "value": value}])


@functools.lru_cache(_MAX_PIECES)
def _before_name(kind: SpanKind, name_length: int) -> bytes:
    shared = _span(kind=f"SPAN_KIND_{kind.name}", status={})
    return shared + _before(_span(name=_filler(name_length)), name_length)


@functools.lru_cache(_MAX_PIECES)
def _before_body(level: int, flags: int, length: int) -> bytes:
    severity = SEVERITIES[level]
    number = SeverityNumber.Value(f"SEVERITY_NUMBER_{severity}")
    fields = LogRecord(severity_number=number, severity_text=severity, flags=flags)
    text = _opening(1, length)
    return bytes(fields.SerializeToString()) + _opening(5, len(text) + length) + text


@functools.lru_cache(_MAX_PIECES)
def _before_time(name: str, *attributes: tuple[str, Any]) -> bytes:
    """One of otelmw's own events, which is field 11, up to its time, which is its field 1."""
    encoded = Span.FromString(_with_attributes([], dict(attributes))).attributes
    event = Span.Event(name=name, attributes=encoded).SerializeToString() + b"\x09"
    return _opening(11, len(event) + 8) + bytes(event)


@functools.lru_cache(_MAX_PIECES)
def _before_text(key: str, length: int) -> bytes:
    return _before(_attribute(key, string_value=_filler(length)), length)


@functools.lru_cache(_MAX_PIECES)
def _before_double(key: str) -> bytes:
    return _before(_attribute(key, double_value=1.0), 8)


@functools.lru_cache(_MAX_PIECES, typed=True)  # `1` and `True` hash alike
def _whole(key: str, value: int | tuple[str, ...]) -> bytes:
    if isinstance(value, tuple):
        items = [{"string_value": each} for each in value]
        return _attribute(key, array_value={"values": items})
    field = "bool_value" if isinstance(value, bool) else "int_value"
    return _attribute(key, **{field: value})

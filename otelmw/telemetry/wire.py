"""Builds OTLP requests that decode like the stock encoder's, in a fraction of its time.

Protobuf messages merge when they are joined, so a span's attributes are pieces of bytes. Text is
its bytes after a prefix that depends only on its key and its length, so no text is retained.
"""

import functools
import struct
from collections.abc import Sequence
from typing import Any

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, SpanFlags
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import SpanKind, StatusCode

_MAX_TEXT = 1024
_MAX_PIECES = 4096
_REASONS = "gen_ai.response.finish_reasons"
_LOCAL = SpanFlags.SPAN_FLAGS_CONTEXT_HAS_IS_REMOTE_MASK
_REMOTE = _LOCAL | SpanFlags.SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK
_double = struct.Struct("<d").pack
# Fields 1, 2, 7 and 8: the trace's ID and the span's, and the times of its start and its end.
_header = struct.Struct("<2s16s2s8scQcQ").pack


def spans_request(batch: Sequence[ReadableSpan]) -> ExportTraceServiceRequest:
    groups: dict[object, list[ReadableSpan]] = {}
    for span in batch:
        groups.setdefault((id(span.resource), span.instrumentation_scope), []).append(span)
    return ExportTraceServiceRequest(
        resource_spans=[_group(spans).resource_spans[0] for spans in groups.values()]
    )


def _group(spans: list[ReadableSpan]) -> ExportTraceServiceRequest:
    """The stock encoder makes the resource, the scope and each span that is not plain."""
    plain = [_plain(span) for span in spans]
    others = [span for span, encoded in zip(spans, plain, strict=True) if encoded is None]
    request = encode_spans(others or spans[:1])
    listed = request.resource_spans[0].scope_spans[0].spans
    stock = iter([span.SerializeToString() for span in listed])
    del listed[:]
    for encoded in plain:
        listed.add().MergeFromString(encoded or next(stock))
    return request


def _plain(span: Any) -> bytes | None:
    ids, parent = span.context, span.parent
    if (
        span.status.status_code is not StatusCode.UNSET
        or len(ids.trace_state)
        or (span.events or span.links)
        or (span.dropped_attributes or span.dropped_events or span.dropped_links)
    ):
        return None
    trace_id, span_id = ids.trace_id.to_bytes(16), ids.span_id.to_bytes(8)
    try:
        pieces = [
            _header(
                *(b"\x0a\x10", trace_id, b"\x12\x08", span_id),
                *(b"\x39", span.start_time, b"\x41", span.end_time),
            ),
            b"\x22\x08" + parent.span_id.to_bytes(8) if parent else b"",
            _outline(span.kind, bool(parent and parent.is_remote), len(name := span.name.encode())),
            name,
        ]
        for key, value in span.attributes.copy().items():
            if (kind := type(value)) is str:
                pieces += _before_text(key, len(text := value.encode())), text
            elif kind is int or kind is bool:
                pieces.append(_whole(key, value))
            elif kind is float:
                pieces += _before_double(key), _double(value)
            elif key == _REASONS and kind is tuple and all(type(each) is str for each in value):
                pieces.append(_whole(key, value))
            else:
                return None
    except (ValueError, struct.error):  # long text, a lone surrogate, a number out of range
        return None
    return b"".join(pieces)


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
def _outline(kind: SpanKind, is_remote: bool, name_length: int) -> bytes:
    """What spans of a kind share, up to where the name begins."""
    flags = _REMOTE if is_remote else _LOCAL
    shared = _span(kind=f"SPAN_KIND_{kind.name}", flags=flags, status={})
    return shared + _before(_span(name=_filler(name_length)), name_length)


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

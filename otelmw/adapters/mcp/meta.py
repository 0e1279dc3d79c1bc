"""What crosses from client to server in `_meta`: the trace and the correlation ID, no identity."""

import re
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from opentelemetry import trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

CORRELATION_ID = "otelmw/correlation_id"
_ID = re.compile(r"[\w.:/=+-]{1,128}", re.ASCII)
_W3C = TraceContextTextMapPropagator()


def outgoing(meta: Mapping[str, Any] | None, correlation_id: str) -> dict[str, Any]:
    sent = dict(meta or {})
    _W3C.inject(sent)
    if _ID.fullmatch(correlation_id):
        sent[CORRELATION_ID] = correlation_id
    return sent


def correlation_id(meta: Mapping[str, Any]) -> str | None:
    """Any client can send one, so it counts only if it looks like an ID."""
    sent = meta.get(CORRELATION_ID)
    return sent if isinstance(sent, str) and _ID.fullmatch(sent) else None


def callers_trace(meta: Mapping[str, Any]) -> AbstractContextManager[object]:
    """Continue the client's trace, where the server's own telemetry is off and has not."""
    sent = meta.get("traceparent")
    current = trace.get_current_span().get_span_context()
    if not isinstance(sent, str) or (current.is_valid and f"{current.trace_id:032x}" in sent):
        return nullcontext()
    carrier = {key: meta[key] for key in _W3C.fields if isinstance(meta.get(key), str)}
    parent = trace.get_current_span(_W3C.extract(carrier))
    return trace.use_span(parent) if parent.get_span_context().is_valid else nullcontext()

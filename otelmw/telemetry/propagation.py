"""What crosses to another service: trace context and the correlation ID, and never identity."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from opentelemetry import context, trace

from otelmw.core.request import REQUEST
from otelmw.core.scope import CURRENT

CORRELATION_HEADER = "x-correlation-id"

_CORRELATION_ID = re.compile(r"[A-Za-z0-9._:=/+@-]{1,128}")


def accepted_correlation_id(value: object) -> str | None:
    """`value` if it is fit to be a header, a span attribute and a search term."""
    return value if isinstance(value, str) and _CORRELATION_ID.fullmatch(value) else None


def outgoing_headers() -> dict[str, str]:
    """HTTP headers that let the service you call continue this trace and correlation ID."""
    from opentelemetry import propagate  # loads plug-ins

    headers: dict[str, str] = {}
    propagate.inject(headers)
    call, request = CURRENT.get(), REQUEST.get()
    correlation_id = request.correlation_id or (call and call.correlation_id)
    if accepted := accepted_correlation_id(correlation_id):
        headers[CORRELATION_HEADER] = accepted
    return headers


@contextmanager
def continued_trace(headers: Mapping[str, str]) -> Iterator[None]:
    """Make the caller's span the parent, unless an instrumented server has done so already."""
    from opentelemetry import propagate

    present = context.get_current()
    is_traced = trace.get_current_span(present).is_recording()
    # A server may reuse the context of an earlier request, so ours starts from an empty one.
    token = context.attach(present if is_traced else propagate.extract(headers, context.Context()))
    try:
        yield
    finally:
        context.detach(token)

"""A stock OTLP exporter's transport, with a faster encoder and a look at the collector's answer.

Those exporters have no public way to take a request or to show an answer. This uses `_client` of
both, `_submit` and `_max_request_size` for HTTP, and `_stub` and `_translate_data` for gRPC. Older
ones for HTTP have `_session` and `_export` instead. An exporter that lacks these is used as it is.
"""

import os
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

# The answer for logs has the same fields under other names.
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from otelmw.telemetry.wire import spans_request


class FastExporter(SpanExporter):
    """Wraps an `OTLPSpanExporter`, for HTTP or gRPC, and sends the same data for less CPU time.

    A redirect, or a batch that the collector partly rejects, is a failure.
    """

    def __init__(self, exporter: Any) -> None:
        self._exporter = exporter
        self._turn = threading.local()  # what this thread is sending, and how that has gone
        self._send: Callable[[Any, Any], bool | None] | None = None
        client: Any = getattr(exporter, "_client", None)
        if hasattr(client, "_submit") and hasattr(exporter, "_max_request_size"):
            client._submit = _then(client._submit, self._read_http)
            self._send = self._post
        elif hasattr(exporter, "_session") and (post := getattr(exporter, "_export", None)):
            exporter._export = _then(partial(self._post_instead, post), self._read_requests)
            self._send = lambda batch, request: self._call([], request)
        elif hasattr(client, "Export") and hasattr(exporter, "_stub"):
            self._listen_to_stub(client)
            exporter._stub = _then(exporter._stub, self._listen_to_stub)  # it may reconnect
            if stock := getattr(exporter, "_translate_data", None):
                exporter._translate_data = partial(self._translate, stock)
                self._send = self._call
        # A subclass's `export` may filter what is sent, and the stock one keeps the SDK's metrics.
        is_stock = type(exporter).__module__.startswith("opentelemetry.exporter.otlp.")
        if not is_stock or os.environ.get("OTEL_PYTHON_SDK_INTERNAL_METRICS_ENABLED"):
            self._send = None

    def export(self, spans: Sequence[Any]) -> SpanExportResult:
        return self.export_as(spans, spans_request, list)

    def export_as(
        self, batch: Sequence[Any], request: Callable[[Any], bytes], stock: Callable[[Any], Any]
    ) -> SpanExportResult:
        """Send `request(batch)`, or if that cannot be done, give the exporter `stock(batch)`."""
        self._turn.is_refused = False
        is_sent = self._send(batch, request(batch)) if self._send else None
        if is_sent is None:
            is_sent = self._exporter.export(stock(batch)).name == "SUCCESS"
        is_delivered = is_sent and not self._turn.is_refused
        return SpanExportResult.SUCCESS if is_delivered else SpanExportResult.FAILURE

    def shutdown(self) -> None:
        self._send = None
        self._exporter.shutdown()

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return bool(self._exporter.force_flush(timeout_millis))

    def _post(self, batch: Any, data: bytes) -> bool | None:
        if 0 < self._exporter._max_request_size < len(data):
            return None
        return bool(self._exporter._client.export(data).success)

    def _post_instead(self, post: Callable[..., Any], data: bytes, *rest: Any) -> Any:
        return post(getattr(self._turn, "request", None) or data, *rest)

    def _translate(self, stock: Callable[[Any], Any], batch: Any) -> Any:
        request = getattr(self._turn, "request", None)
        return stock(batch) if request is None else type(stock([])).FromString(request)

    def _call(self, batch: Any, request: bytes) -> bool:
        self._turn.request = request
        try:
            return bool(self._exporter.export(batch).name == "SUCCESS")
        finally:
            self._turn.request = None

    def _listen_to_stub(self, stub: Any) -> None:
        stub.Export = _then(stub.Export, lambda answer: self._read(answer.SerializeToString()))

    def _read_http(self, answer: Any) -> None:
        if status := answer.status_code:
            self._read_reply(status, answer.headers(), answer.content())

    def _read_requests(self, answer: Any) -> None:
        # It follows a redirect, and all but these two drop the body.
        dropped = (each for each in answer.history if each.status_code not in (307, 308))
        self._read_reply(next(dropped, answer).status_code, answer.headers, answer.content)

    def _read_reply(self, status: int, headers: Any, body: bytes) -> None:
        if 300 <= status < 400:
            self._turn.is_refused = True
        elif 200 <= status < 300 and "protobuf" in headers.get("content-type", ""):
            self._read(body)

    def _read(self, body: bytes) -> None:
        answer = ExportTraceServiceResponse.FromString(body)
        self._turn.is_refused = answer.partial_success.rejected_spans > 0


def _then(function: Callable[..., Any], look: Callable[[Any], None]) -> Callable[..., Any]:
    def watched(*args: Any, **kwargs: Any) -> Any:
        look(result := function(*args, **kwargs))
        return result

    return watched

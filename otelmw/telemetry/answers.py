"""Reads the collector's answers. The stock exporters take any that is no error for a delivery.

They have no public way to see one, so this uses `_client._submit` of the HTTP exporters, and
`_client` and `_stub` of the gRPC ones. An exporter that lacks these is used as it is.
"""

from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any

# The answer for logs has the same fields under other names.
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from otelmw.telemetry.export import Exporter


class AnswerCheck:
    """An OTLP exporter for which a redirect, or a batch that is partly rejected, is a failure."""

    def __init__(self, connect: Callable[[], Exporter]) -> None:
        self._exporter = connect()
        self._is_turned_away = False
        self._listen(self._exporter)

    def export(self, batch: Sequence[Any], /) -> Enum:
        self._is_turned_away = False
        result = self._exporter.export(batch)
        return type(result)["FAILURE"] if self._is_turned_away else result

    def shutdown(self) -> None:
        self._exporter.shutdown()

    def _listen(self, exporter: Any) -> None:
        client: Any = getattr(exporter, "_client", None)
        if hasattr(client, "_submit"):
            client._submit = _then(client._submit, self._read_http)
        elif hasattr(client, "Export") and hasattr(exporter, "_stub"):
            self._listen_to_stub(client)
            exporter._stub = _then(exporter._stub, self._listen_to_stub)  # it may reconnect

    def _listen_to_stub(self, stub: Any) -> None:
        stub.Export = _then(stub.Export, lambda answer: self._read(answer.SerializeToString()))

    def _read_http(self, answer: Any) -> None:
        status = answer.status_code or 0
        if 300 <= status < 400:
            self._is_turned_away = True
        elif 200 <= status < 300 and "protobuf" in answer.headers().get("content-type", ""):
            self._read(answer.content())

    def _read(self, body: bytes) -> None:
        answer = ExportTraceServiceResponse.FromString(body)
        self._is_turned_away = answer.partial_success.rejected_spans > 0


def _then(function: Callable[..., Any], look: Callable[[Any], None]) -> Callable[..., Any]:
    def watched(*args: Any, **kwargs: Any) -> Any:
        look(result := function(*args, **kwargs))
        return result

    return watched

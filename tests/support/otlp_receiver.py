"""A collector on loopback that decodes real OTLP protobuf, over HTTP or gRPC.

with OtlpReceiver("grpc") as collector:
    subprocess.run([...], env=os.environ | collector.env)
assert collector.spans[0].attributes["otelmw.outcome"] == "ok"
"""

import gzip
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

PROTOCOLS = ("http/protobuf", "grpc")
_GRPC_SERVICES = {"traces": "trace.v1.TraceService", "logs": "logs.v1.LogsService"}


@dataclass
class Received:
    """A span or a log record. IDs are hex text; `proto` is the message as it arrived."""

    proto: object
    scope: str
    resource: dict

    name = property(lambda self: self.proto.name)
    body = property(lambda self: _value(self.proto.body))
    attributes = property(lambda self: _mapping(self.proto.attributes))
    trace_id = property(lambda self: self.proto.trace_id.hex())
    span_id = property(lambda self: self.proto.span_id.hex())
    parent_id = property(lambda self: self.proto.parent_span_id.hex() or None)


class OtlpReceiver:
    """While `hanging` is true, requests are accepted, left unanswered and not recorded."""

    def __init__(self, protocol="http/protobuf", *, hanging=False):
        self.protocol = protocol
        self.hanging = hanging
        self.spans, self.logs, self.headers = [], [], []
        self.endpoint = None
        self.status, self.answer = 200, b""

    @property
    def env(self):
        return {
            "OTEL_EXPORTER_OTLP_ENDPOINT": self.endpoint,
            "OTEL_EXPORTER_OTLP_PROTOCOL": self.protocol,
        }

    def __enter__(self):
        port, self._stop = self._serve_grpc() if self.protocol == "grpc" else self._serve_http()
        self.endpoint = f"http://127.0.0.1:{port}"
        return self

    def __exit__(self, *exc_info):
        self.hanging = False
        self._stop()

    def wait_for(self, *, spans=0, logs=0, timeout=30):
        deadline = time.monotonic() + timeout
        while len(self.spans) < spans or len(self.logs) < logs:
            assert time.monotonic() < deadline, f"{len(self.spans)} spans, {len(self.logs)} logs"
            time.sleep(0.01)

    def receive(self, signal, data, headers):
        """Whether the request was recorded."""
        if self.hanging:
            while self.hanging:
                time.sleep(0.02)
            return False
        self.headers.append({name.lower(): value for name, value in headers})
        if signal == "traces":
            groups = ExportTraceServiceRequest.FromString(data).resource_spans
            self.spans.extend(list(_flatten(groups, "scope_spans", "spans")))
        else:
            groups = ExportLogsServiceRequest.FromString(data).resource_logs
            self.logs.extend(list(_flatten(groups, "scope_logs", "log_records")))
        return True

    def _serve_http(self):
        server = _HttpServer(("127.0.0.1", 0), _HttpHandler)
        server.receiver = self
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server.server_port, lambda: (server.shutdown(), server.server_close())

    def _serve_grpc(self):
        import grpc

        def export(signal, data, call):
            if not self.receive(signal, data, call.invocation_metadata()):
                call.abort(grpc.StatusCode.UNAVAILABLE, "was hanging")
            return self.answer

        handlers = [
            grpc.method_handlers_generic_handler(
                f"opentelemetry.proto.collector.{service}",
                {"Export": grpc.unary_unary_rpc_method_handler(partial(export, signal))},
            )
            for signal, service in _GRPC_SERVICES.items()
        ]
        server = grpc.server(ThreadPoolExecutor(16), handlers)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        return port, lambda: server.stop(0).wait()


class _HttpServer(ThreadingHTTPServer):
    request_queue_size = 128


class _HttpHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        data = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Content-Encoding"] == "gzip":
            data = gzip.decompress(data)
        signal = {"/v1/traces": "traces", "/v1/logs": "logs"}.get(self.path)
        if signal and not self.server.receiver.receive(signal, data, self.headers.items()):
            self.close_connection = True
            return
        self.send_response(self.server.receiver.status if signal else 404)
        self.send_header("Content-Type", "application/x-protobuf")
        self.send_header("Content-Length", str(len(self.server.receiver.answer)))
        self.end_headers()
        self.wfile.write(self.server.receiver.answer)

    def log_message(self, *args):
        pass


def _flatten(groups, scopes_field, records_field):
    for group in groups:
        resource = _mapping(group.resource.attributes)
        for scoped in getattr(group, scopes_field):
            for record in getattr(scoped, records_field):
                yield Received(record, scoped.scope.name, resource)


def _mapping(pairs):
    return {pair.key: _value(pair.value) for pair in pairs}


def _value(value):
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [_value(each) for each in value.array_value.values]
    if kind == "kvlist_value":
        return _mapping(value.kvlist_value.values)
    return getattr(value, kind) if kind else None

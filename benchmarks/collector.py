"""An OTLP/HTTP collector in another process, which decodes each request and counts its contents."""

import multiprocessing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


class Collector:
    def __init__(self) -> None:
        processes = multiprocessing.get_context("fork")
        self._counts = processes.Array("q", 2)
        with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
            vars(server)["counts"] = self._counts
            processes.Process(target=server.serve_forever, daemon=True).start()
        self.endpoint = f"http://127.0.0.1:{server.server_port}"

    def counts(self) -> tuple[int, int]:
        """The spans and the audit records so far."""
        return self._counts[0], self._counts[1]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Any

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if is_logs := self.path.endswith("logs"):
            logs = ExportLogsServiceRequest.FromString(body).resource_logs
            count = sum(len(scope.log_records) for each in logs for scope in each.scope_logs)
        else:
            spans = ExportTraceServiceRequest.FromString(body).resource_spans
            count = sum(len(scope.spans) for each in spans for scope in each.scope_spans)
        with self.server.counts.get_lock():
            self.server.counts[is_logs] += count
        self.send_response_only(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

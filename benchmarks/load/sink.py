"""A collector that discards what it gets, and can be in another state each time it is opened."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_SECONDS_TO_ANSWER = {"live": 0, "slow": 2, "hanging": 3600}


def sink_environment(port: int) -> dict[str, str]:
    return {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}"}


@contextmanager
def sink(port: int, state: str) -> Iterator[list[str]]:
    """`state` is "live", "slow", "hanging" or "down". Gives the paths of the requests that come."""
    paths: list[str] = []
    if state == "down":
        yield paths
        return
    closed = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            self.rfile.read(int(self.headers["Content-Length"]))
            paths.append(self.path)
            closed.wait(_SECONDS_TO_ANSWER[state])
            self.send_response_only(200)
            self.end_headers()

    with _Server(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield paths
        finally:
            closed.set()
            server.shutdown()


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *args: object) -> None:
        """An exporter that has timed out is no longer there to be answered."""

"""The Prometheus endpoint, right with one process or many."""

import os
import socket
import threading
from contextlib import ExitStack
from socketserver import ThreadingTCPServer

from prometheus_client import REGISTRY, CollectorRegistry, MetricsHandler
from prometheus_client.multiprocess import MultiProcessCollector


def scrape_registry() -> CollectorRegistry:
    """The default registry, or under PROMETHEUS_MULTIPROC_DIR the totals of all workers."""
    if not _is_multiprocess():
        return REGISTRY
    registry = CollectorRegistry()
    MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    return registry


def serve_metrics(host: str, port: int, undo: ExitStack) -> None:
    try:
        server = _MetricsServer(host, port)
    except OSError as error:
        message = f"cannot serve metrics on {host}:{port}: {error.strerror}"
        raise OSError(error.errno, message) from None
    threading.Thread(
        target=server.serve_forever, args=(0.1,), name="otelmw-metrics", daemon=True
    ).start()
    if hasattr(os, "register_at_fork"):
        # A child inherits the socket but not the thread, and would hold the port unanswered.
        os.register_at_fork(after_in_child=server.socket.close)
    undo.callback(server.stop)


def _is_multiprocess() -> bool:
    return "PROMETHEUS_MULTIPROC_DIR" in os.environ


class _MetricsServer(ThreadingTCPServer):
    allow_reuse_address = os.name == "posix"
    daemon_threads = True

    def __init__(self, host: str, port: int) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        # Every worker gives the same totals, so all listen, and any that is left answers.
        self.allow_reuse_port = _is_multiprocess()
        super().__init__((host, port), MetricsHandler.factory(scrape_registry()))
        self._owner = os.getpid()

    def stop(self) -> None:
        if os.getpid() == self._owner:
            self.shutdown()
            self.server_close()

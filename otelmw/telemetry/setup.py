"""Process-level telemetry: the tracer provider, exporters, audit output and the metrics port."""

import os
import threading
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from functools import partial

from otelmw.core.abandoned import close_abandoned
from otelmw.telemetry import in_flight
from otelmw.telemetry.audit import trail
from otelmw.telemetry.audit_file import AuditFile
from otelmw.telemetry.export import DEFAULT_TIMEOUT, Export, flush_all

_lock = threading.RLock()
_running: dict[Hashable, ExitStack] = {}
_exports: list[Export] = []

if hasattr(os, "register_at_fork"):  # now, since a child may be the first to call `setup()`
    os.register_at_fork(after_in_child=in_flight.note_fork)

_Part = Callable[[ExitStack], None]  # starts something, and notes on the stack how to stop it


def setup(
    service_name: str | None = None,
    metrics_port: int | None = None,
    *,
    metrics_host: str = "127.0.0.1",
    audit_file: str | os.PathLike[str] | None = None,
) -> None:
    """Send this process's traces and audit records where the `OTEL_*` variables say.

    With no exporter configured, each finished run is printed to stderr. An application's own
    tracer provider is kept, whether it is set before or after. A second call starts only what
    the first did not, and a call that raises starts nothing.

    Args:
        service_name: The service's name, unless `OTEL_SERVICE_NAME` gives one.
        metrics_port: Serve Prometheus metrics on this port. By default no port is opened.
        metrics_host: The address that the port is opened on.
        audit_file: Append audit records to this file, as JSON lines.
    """
    # Imported here, so that `import otelmw` does not load the SDK.
    from otelmw.telemetry.exits import flush_before_exit
    from otelmw.telemetry.scrape import serve_metrics
    from otelmw.telemetry.sdk import start_sdk

    _check_arguments(service_name, metrics_port)
    parts: dict[Hashable, _Part] = {"sdk": partial(start_sdk, service_name, _exports)}
    if metrics_port is not None:
        parts[metrics_host, metrics_port] = partial(serve_metrics, metrics_host, metrics_port)
    if audit_file is not None:
        path = os.path.abspath(os.path.expanduser(audit_file))
        parts[path] = partial(_open_audit_file, path)
    _start(parts)
    if _exports or trail.destinations:
        _start({"exits": partial(flush_before_exit, _exports)})


def flush(timeout: float = DEFAULT_TIMEOUT) -> bool:
    """Send finished spans and audit records now, waiting at most `timeout` seconds.

    Returns whether everything recorded since the last flush was delivered.
    """
    close_abandoned()
    return flush_all(_exports, timeout) & trail.was_whole()


def shutdown(timeout: float = DEFAULT_TIMEOUT) -> bool:
    """Flush, waiting at most `timeout` seconds, then undo `setup()`. Returns what `flush` does."""
    delivered = flush(timeout)
    with _lock:
        while _running:
            _running.popitem()[1].close()
    return delivered


def _open_audit_file(path: str, undo: ExitStack) -> None:
    file = AuditFile(path)
    undo.callback(file.close)
    trail.send_to(file.add, undo)


def _check_arguments(service_name: object, metrics_port: object) -> None:
    if service_name is not None and not (isinstance(service_name, str) and service_name.strip()):
        raise ValueError(f"service_name must be a name, not {service_name!r}")
    if metrics_port is not None and not (type(metrics_port) is int and 0 < metrics_port < 65536):
        raise ValueError(f"metrics_port must be an integer from 1 to 65535, not {metrics_port!r}")


def _start(parts: dict[Hashable, _Part]) -> None:
    with _lock, ExitStack() as rollback:
        started = {key: ExitStack() for key in parts if key not in _running}
        for key, undo in started.items():
            parts[key](rollback.enter_context(undo))
        _running.update(started)
        rollback.pop_all()

"""Gunicorn's server hooks. Use `gunicorn -c python:otelmw.gunicorn`, or import them in your file.

A fork needs no hook: exporters, store connections and metric files are opened per process.
"""

import os
from pathlib import Path
from typing import Any

from prometheus_client import multiprocess

from otelmw.telemetry.setup import shutdown

__all__ = ["child_exit", "on_starting", "worker_exit"]

_FOLDER = "PROMETHEUS_MULTIPROC_DIR"

if _FOLDER in os.environ:  # `--preload` imports the application before any hook runs
    Path(os.environ[_FOLDER]).mkdir(parents=True, exist_ok=True)


def on_starting(server: Any) -> None:
    """Start the counters from zero, and refuse a set-up in which a scrape would see one worker."""
    if _FOLDER not in os.environ:
        if server.cfg.workers > 1:
            raise RuntimeError(f"with several workers, set {_FOLDER} to a folder for their metrics")
        return
    if server.master_pid:  # during an upgrade, the old master's workers still write there
        return
    for kind in ("counter", "gauge", "histogram", "summary"):
        for file in Path(os.environ[_FOLDER]).glob(f"{kind}_*.db"):
            if not file.stem.endswith(f"_{os.getpid()}"):  # a preloaded application's zeros
                file.unlink()


def worker_exit(server: Any, worker: Any) -> None:
    """Send what the worker has recorded."""
    if worker.pid == os.getpid():  # the master calls this too, for a worker that is already gone
        shutdown()


def child_exit(server: Any, worker: Any) -> None:
    """Keep a dead worker's counts, and drop its calls in flight."""
    if _FOLDER in os.environ:
        multiprocess.mark_process_dead(worker.pid)  # type: ignore[no-untyped-call]

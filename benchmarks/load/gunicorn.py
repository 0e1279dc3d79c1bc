"""A real gunicorn on loopback, and what can be seen of it from outside."""

import os
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import Self

import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.load.checks import soon
from tests.support.needs import free_port

WORKERS = 4
# Nothing of the caller's set-up may send this traffic, or its telemetry, off the machine.
_FOREIGN = ("OTEL_", "PROMETHEUS_", "LANGSMITH_", "LANGCHAIN_", "OPENAI_")


def own_environment() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(_FOREIGN) and not name.lower().endswith("_proxy")
    }


def get(port: int, path: str, **headers: str) -> bytes:
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("GET", path, headers=headers)
        return connection.getresponse().read()


class Gunicorn:
    """Runs in `folder`, which also takes its log and its metrics."""

    def __init__(self, folder: Path, *arguments: str, env: Mapping[str, str]) -> None:
        self.folder, self.port = folder, free_port()
        own = ("--bind", f"127.0.0.1:{self.port}", "--no-control-socket")
        self._command = [sys.executable, "-m", "gunicorn", *own, *arguments]
        self._env = own_environment() | {"PROMETHEUS_MULTIPROC_DIR": str(folder / "metrics"), **env}

    def __enter__(self) -> Self:
        with (self.folder / "log").open("w") as log:
            self.master = psutil.Popen(
                self._command, cwd=self.folder, env=self._env, stderr=subprocess.STDOUT, stdout=log
            )
        soon(lambda: self.started >= WORKERS or self.master.poll() is not None, 120)
        if self.started < WORKERS:
            self.__exit__()
            raise RuntimeError(f"gunicorn did not start:\n{self.log}")
        return self

    def __exit__(self, *exc_info: object) -> None:
        if self.master.poll() is None:
            for process in [*self.workers, self.master][::-1]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self.master.wait()

    @property
    def log(self) -> str:
        return (self.folder / "log").read_text()

    @property
    def started(self) -> int:
        """How many workers have become ready, counting those that have gone since."""
        return self.log.count("Application startup complete")

    @property
    def workers(self) -> list[psutil.Process]:
        return self.master.children()

    def terminate(self) -> float:
        """Send SIGTERM, and return the seconds until the master has ended."""
        began = time.monotonic()
        self.master.terminate()
        self.master.wait(90)
        return time.monotonic() - began

    def scrape(self, metric: str, by: str) -> dict[str, float]:
        """A metric's sums by one label, without those that are zero."""
        sums: Counter[str] = Counter()
        for family in text_string_to_metric_families(get(self.port, "/metrics").decode()):
            for sample in family.samples:
                if sample.name == metric:
                    sums[sample.labels[by]] += sample.value
        return {label: total for label, total in sums.items() if total}

"""A real Redis on loopback that a test can stop and start again."""

import socket
import subprocess
import tempfile
import time

from tests.support.needs import free_port, program


class RedisServer:
    """Keeps its port across restarts. With `persistent=True` it keeps its data too."""

    def __init__(self, *, persistent=False):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.process = None
        self._command = [
            program("redis-server", "valkey-server"),
            *("--bind", "127.0.0.1", "--port", str(self.port), "--save", ""),
            *("--appendonly", "yes" if persistent else "no"),
        ]
        self._folder = tempfile.TemporaryDirectory()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exc_info):
        self.stop()
        self._folder.cleanup()

    def start(self):
        if self.process:
            return
        self.process = subprocess.Popen(
            self._command, cwd=self._folder.name, stdout=subprocess.DEVNULL
        )
        deadline = time.monotonic() + 30
        while not self._answers():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise RuntimeError(f"Redis did not start on port {self.port}")
            time.sleep(0.01)

    def stop(self):
        if self.process:
            self.process.terminate()
            self.process.wait()
            self.process = None

    def _answers(self):
        try:
            with socket.create_connection(("127.0.0.1", self.port), timeout=1) as connection:
                connection.sendall(b"PING\r\n")
                return connection.recv(16).startswith(b"+PONG")
        except OSError:
            return False

"""Real programs on loopback, and a webhook for their alerts."""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

import yaml

from tests.dashboards.shipped import FOLDER, load
from tests.support.needs import free_port, program

OTELMW = Path(sys.executable).with_name("otelmw")


def address():
    return f"127.0.0.1:{free_port()}"


def fetch(url, body=None, content_type="application/json", **query):
    request = Request(f"http://{url}?{urlencode(query)}", body, {"Content-Type": content_type})
    try:
        with build_opener(ProxyHandler({})).open(request, timeout=30) as reply:
            return reply.read()
    except HTTPError as error:
        error.add_note(error.read().decode())
        raise


def wait_for(what, probe, seconds=60):
    """The first true value of `probe`. A server that is not up yet counts as false."""
    deadline, last = time.monotonic() + seconds, None
    while time.monotonic() < deadline:
        try:
            if last := probe():
                return last
        except OSError as error:
            last = error
        time.sleep(0.2)
    raise TimeoutError(f"waited {seconds} s for {what}; last got {last!r}")


@contextmanager
def running(*command, **environment):
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("OTEL_")}
    with subprocess.Popen(command, env={**inherited, **environment}) as process:
        try:
            yield process
        finally:
            process.terminate()


class Webhook(ThreadingHTTPServer):
    """Keeps the alerts that Alertmanager posts, each with the path and time of its delivery."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            delivery = {"path": self.path, "received": time.monotonic()}
            self.server.alerts += [alert | delivery for alert in message["alerts"]]
            self.send_response(200)
            self.end_headers()

        def log_message(self, *args):
            pass

    def __init__(self):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.alerts = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *exc_info):
        self.shutdown()
        self.server_close()

    def wait_for(self, **labels):
        def matching():
            return [alert for alert in self.alerts if labels.items() <= alert["labels"].items()]

        return wait_for(labels, matching)[0]


@contextmanager
def alertmanager(folder, webhook):
    """Alertmanager on the shipped configuration, with the receivers' address changed."""
    binary = program("prometheus-alertmanager", "alertmanager")
    shipped = (FOLDER / "alertmanager/alertmanager.yml").read_text()
    config = folder / "alertmanager.yml"
    config.write_text(shipped.replace("127.0.0.1:5001", webhook))
    at = address()
    flags = [f"--config.file={config}", f"--storage.path={folder}", "--cluster.listen-address="]
    with running(binary, *flags, f"--web.listen-address={at}", "--log.level=warn"):
        wait_for("Alertmanager", lambda: fetch(f"{at}/-/ready"))
        yield at


@contextmanager
def prometheus(folder, alerts_to, jobs):
    """Prometheus on the shipped rules and configuration, with the addresses changed."""
    settings = load("prometheus/prometheus.yml")
    settings["rule_files"] = [str(FOLDER / "prometheus" / name) for name in settings["rule_files"]]
    settings["alerting"]["alertmanagers"][0]["static_configs"] = [{"targets": [alerts_to]}]
    (shipped,) = settings["scrape_configs"]
    settings["scrape_configs"] = [
        {**shipped, "job_name": name, "static_configs": [{"targets": [target]}]}
        for name, target in jobs.items()
    ]
    config = folder / "prometheus.yml"
    config.write_text(yaml.safe_dump(settings))
    at = address()
    flags = [f"--config.file={config}", f"--storage.tsdb.path={folder}/tsdb"]
    flags += ["--enable-feature=exemplar-storage", "--log.level=warn"]
    with running(program("prometheus"), *flags, f"--web.listen-address={at}"):
        wait_for("Prometheus", lambda: fetch(f"{at}/-/ready"))
        yield lambda path, **query: json.loads(fetch(f"{at}/api/v1/{path}", **query))["data"]

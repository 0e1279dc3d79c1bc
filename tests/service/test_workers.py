"""Workers and shutdown, under real gunicorn and uvicorn."""

import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from benchmarks.load.gunicorn import Gunicorn, get, own_environment
from otelmw.policies import Budget
from tests.support.calls import eventually
from tests.support.otlp_receiver import OtlpReceiver
from tests.support.redis_server import RedisServer

HERE = str(Path(__file__).parent)
ARGUMENTS = ("-c", "python:otelmw.gunicorn", "-w", "4", "--pythonpath", HERE, "small_app:app")
UVICORN = ("-k", "uvicorn_worker.UvicornWorker")
# Nothing leaves on a timer, so a record arrives only if something flushed it.
NO_TIMER = {"OTEL_BSP_SCHEDULE_DELAY": "600000", "OTEL_BLRP_SCHEDULE_DELAY": "600000"}


@contextmanager
def only(worker, server):
    """Workers share one socket, so the others are paused."""
    others = [each for each in server.workers if each != worker]
    for each in others:
        each.suspend()
    eventually(lambda: all(each.status() == psutil.STATUS_STOPPED for each in others))
    yield
    for each in others:
        with suppress(psutil.NoSuchProcess):
            each.resume()


def calls(server):
    return server.scrape("otelmw_tool_calls_total", "outcome")


@pytest.mark.parametrize("options", [(), ("--preload",)], ids=["plain", "preload"])
def test_every_worker_reports_the_totals_of_all_and_loses_no_span(tmp_path, options):
    with OtlpReceiver() as collector:
        server = Gunicorn(tmp_path, *ARGUMENTS, *UVICORN, *options, env=collector.env | NO_TIMER)
        with server:
            zero = b'otelmw_tool_calls_total{agent="",outcome="denied",tool="refund"} 0.0'
            assert zero in get(server.port, "/metrics")
            for worker in (workers := server.workers):
                with only(worker, server):
                    assert int(get(server.port, "/deny")) == worker.pid
            workers[0].terminate()
            eventually(lambda: server.started == 5, 60)
            for worker in server.workers:
                with only(worker, server):
                    assert calls(server) == {"denied": 100}
            server.terminate()
    assert (len(collector.spans), len(collector.logs)) == (100, 100)


def test_a_killed_workers_calls_leave_the_gauge_and_a_restart_counts_from_zero(tmp_path):
    def in_flight():
        return server.scrape("otelmw_calls_in_flight", "layer")

    server = Gunicorn(tmp_path, *ARGUMENTS, *UVICORN, "--preload", env={})
    with server, socket.create_connection(("127.0.0.1", server.port)) as client:
        get(server.port, "/deny")
        client.sendall(b"GET /wait HTTP/1.1\r\nHost: test\r\n\r\n")
        eventually(lambda: in_flight() == {"tool": 1}, 30)
        for worker in server.workers:
            worker.kill()
        eventually(lambda: server.started == 8, 60)
        assert (in_flight(), calls(server)) == ({}, {"denied": 25})
    with Gunicorn(tmp_path, *ARGUMENTS, *UVICORN, "--preload", env={}) as server:
        assert calls(server) == {}


def test_several_workers_need_a_folder_for_their_metrics(tmp_path):
    command = [sys.executable, "-m", "gunicorn", *ARGUMENTS, "--bind", "127.0.0.1:0"]
    done = subprocess.run(
        command, cwd=tmp_path, env=own_environment(), capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 1 and "set PROMETHEUS_MULTIPROC_DIR" in done.stderr


@contextmanager
def terminated_in_mid_call(env):
    """A uvicorn that gets SIGTERM as the block ends, and cancels the call that it is making."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", "uvicorn", "--app-dir", HERE, "small_app:app"]
        command += ["--fd", str(listener.fileno()), "--timeout-graceful-shutdown", "0"]
        server = subprocess.Popen(
            command,
            env=own_environment() | env,
            pass_fds=[listener.fileno()],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        try:
            with socket.create_connection(listener.getsockname()) as client:
                client.sendall(b"GET /wait HTTP/1.1\r\nHost: test\r\n\r\n")
                assert server.stdout.readline() == "waiting\n"
                yield server
                server.terminate()
                _, server.log = server.communicate(timeout=60)
        finally:
            server.kill()
    assert server.returncode == -signal.SIGTERM


def test_a_call_that_shutdown_cancels_is_recorded_and_charged():
    with RedisServer() as store, OtlpReceiver() as collector:
        with terminated_in_mid_call({"REDIS_URL": store.url} | collector.env | NO_TIMER):
            pass
        budget = Budget(usd=1, per="tenant", period="month", store=store.url)
        balance = budget.balance(tenant="acme")
    assert [span.attributes["otelmw.outcome"] for span in collector.spans] == ["cancelled"]
    assert (balance.spent, balance.held) == (0.25, 0)


def test_a_charge_that_is_lost_at_shutdown_is_logged():
    with RedisServer() as store, terminated_in_mid_call({"REDIS_URL": store.url}) as server:
        store.stop()
    assert "1 charges never reached the store" in server.log

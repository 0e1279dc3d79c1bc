"""The example service as shipped, and the load script that drives it."""

import shutil
import signal
import subprocess
import sys

import httpx
import pytest

from benchmarks.load.gunicorn import Gunicorn, own_environment
from benchmarks.load.service import EXAMPLE
from tests.support.calls import eventually
from tests.support.model_server import ModelServer, call, say
from tests.support.needs import program
from tests.support.redis_server import RedisServer


def refund_900(request):
    last = request["messages"][-1]
    if last["role"] == "tool":
        return say(chunks=[last["content"]])
    return call(("refund", {"invoice_id": "17", "amount": 900}))


def test_the_example_streams_refuses_and_takes_a_new_policy(tmp_path):
    def chat(key):
        return httpx.post(
            f"http://127.0.0.1:{server.port}/chat",
            json={"question": "Refund 900 on invoice 17."},
            headers={"authorization": f"Bearer {key}"},
            trust_env=False,
            timeout=60,
        )

    for file in [*EXAMPLE.glob("*.py"), EXAMPLE / "keys.json", EXAMPLE / "otelmw.toml"]:
        shutil.copy(file, tmp_path)
    with RedisServer() as store, ModelServer(refund_900) as model:
        env = {"REDIS_URL": store.url, "OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "test"}
        with Gunicorn(tmp_path, env=env) as server:
            assert chat("stranger").status_code == 401
            assert "A clerk can refund at most 500." in chat("demo-clerk").text
            assert chat("demo-manager").text.split("\n\n") == [
                'event: tool\ndata: {"name": "refund", "status": "success"}',
                'event: text\ndata: {"text": "Refunded 900 on invoice 17."}',
                "event: done\ndata: {}",
                "",
            ]

            policy, old = tmp_path / "otelmw.toml", server.workers
            policy.write_text(policy.read_text().replace("usd = 5", "usd = 0"))
            with (tmp_path / "gunicorn.conf.py").open("a") as config:
                config.write("workers = 1\n")  # quicker to start
            server.master.send_signal(signal.SIGHUP)
            eventually(lambda: not any(worker.is_running() for worker in old), 60)
            refused = chat("demo-manager")
            assert (refused.status_code, refused.json()["error"]) == (429, "over_budget")
            runs = server.scrape("otelmw_agent_runs_total", "outcome")
            assert runs == {"ok": 2, "denied": 1, "failed": 1}


@pytest.mark.long
def test_the_load_script_passes_at_a_tiny_size():
    program("redis-server", "valkey-server")
    scenarios = ["counts", "faults", "slow", "memory"]
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.load", "--scale", "0.001", *scenarios],
        cwd=EXAMPLE.parents[1],
        env=own_environment() | {"GUNICORN_CMD_ARGS": "--preload"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert [line for line in done.stdout.splitlines() if line[0] != " "] == scenarios
    assert "ok      no finished span is lost" in done.stdout

import os
import runpy
import signal
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from urllib.request import urlopen

import pytest
from prometheus_client.parser import text_string_to_metric_families
from redis import Redis

from otelmw.testing import record
from tests.support.needs import free_port
from tests.support.redis_server import RedisServer

EXAMPLE = Path(__file__).parents[2] / "examples" / "finance_agent.py"
OTELMW = [sys.executable, "-m", "otelmw"]
ENV = {k: v for k, v in os.environ.items() if not k.startswith(("OTEL_", "REDIS_"))}


def run(*command, **env):
    return subprocess.run(command, capture_output=True, text=True, env=ENV | env, timeout=60)


@pytest.fixture
def finance():
    example = SimpleNamespace(**runpy.run_path(str(EXAMPLE)))
    with record(example.pipeline) as example.seen:
        yield example


@pytest.mark.parametrize(
    ("title", "tool_call", "ending"),
    [
        ("Nobody is signed in", None, "got Denied: no_identity"),
        ("The model supplies a tenant", ("denied", "identity_mismatch", False), "did not run"),
        ("The invoice is another tenant's", ("denied", "unauthorized", False), "no such invoice"),
        ("The amount is over the limit", ("denied", "unauthorized", False), "limit is 500"),
        ("The amount is negative", ("invalid", "bad_arguments", False), "amount: "),
        ("The result has the wrong status", ("failed", "bad_result", True), "The tool ran"),
        ("The billing service fails", ("failed", "ConnectionError", True), "tool call failed"),
        ("The policy's database is down", ("failed", "aborted", False), "got Abort"),
    ],
)
def test_a_scenario_that_adjusts_nothing(finance, title, tool_call, ending):
    said = finance.play(next(each for each in finance.SCENARIOS if each.title == title))
    calls = [call for call in finance.seen.audit if call["layer"] == "tool"]
    ends = [(call["outcome"], call["reason"], call["executed"]) for call in calls]
    assert ends == ([tool_call] if tool_call else [])
    assert ending in said
    assert "archive.internal" not in said + finance.seen.exported()
    assert not any(finance.ADJUSTED.values())


def test_an_allowed_adjustment_runs_once(finance):
    assert '"status":"pending"' in finance.play(finance.SCENARIOS[0])
    assert finance.seen.outcomes("tool") == [("get_invoice", "ok"), ("request_adjustment", "ok")]
    assert sum(finance.ADJUSTED.values()) == finance.ADJUSTED["INV-17"] == 120


def test_an_answer_about_another_invoice_breaks_the_contract(finance):
    result = {"invoice_id": "INV-42", "status": "pending"}
    ctx = SimpleNamespace(arguments={"invoice_id": "INV-17"}, result=result)
    assert finance.is_pending_for_that_invoice(ctx) is False


def test_the_example_runs_as_a_script():
    done = run(sys.executable, EXAMPLE)
    assert done.returncode == 0
    assert done.stderr.count("invoke_agent finance") == 9


def test_the_demo_prints_trees_and_a_summary():
    done = run(*OTELMW, "demo", PYTHONIOENCODING="ascii", REDIS_URL="not used")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("The model is scripted")
    assert done.stdout.count("invoke_agent finance") == 9
    assert "7 ok, 1 denied, 1 failed" in done.stdout
    assert "3 denied, 3 failed, 2 ok, 1 invalid" in done.stdout


def test_it_serves_metrics_until_it_is_stopped():
    port = free_port()
    command = [*OTELMW, "demo", "--serve", "--runs=11", "--interval=0", f"--metrics-port={port}"]
    with RedisServer() as redis:
        env = ENV | {"REDIS_URL": redis.url}
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env) as demo:
            try:
                assert any(line.startswith("Finished 11 runs") for line in demo.stdout)
                with urlopen(f"http://127.0.0.1:{port}/metrics") as reply:
                    families = list(text_string_to_metric_families(reply.read().decode()))
            finally:
                demo.send_signal(signal.SIGTERM)
        assert Redis.from_url(redis.url).dbsize()
    assert demo.returncode == 0
    samples = [s for family in families for s in family.samples if s.value]
    assert sum(s.value for s in samples if s.name == "otelmw_agent_runs_total") == 11
    assert {label for sample in samples for label in sample.labels.items()} >= {
        *(("outcome", outcome) for outcome in ("ok", "denied", "invalid", "failed")),
        *(("tenant", tenant) for tenant in ("acme", "globex", "initech")),
        ("reason", "over_budget"),
        ("reason", "rate_limited"),
        ("enforced", "false"),
        ("type", "cache_read"),
        ("cause", "unknown_model"),
    }


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "COMMAND"),
        (["demo", "--runs=1"], "--serve"),
        (["demo", "--serve", "--interval=nan"], "--interval"),
        (["demo", "--serve", "--metrics-port=70000"], "65535"),
    ],
)
def test_bad_arguments_name_their_cause(arguments, cause):
    done = run(*OTELMW, *arguments)
    assert done.returncode == 2
    assert cause in done.stderr


def test_version():
    assert run(*OTELMW, "--version").stdout == f"otelmw {version('otelmw')}\n"

"""Unchanged programs under `otelmw run` and the real `opentelemetry-instrument`."""

import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.conformance.harness import GET, REFUND
from tests.support.model_server import ModelServer, call, say
from tests.support.otlp_receiver import OtlpReceiver

ROOT = Path(__file__).parents[2]
LAUNCHER = [str(Path(sys.executable).with_name("opentelemetry-instrument"))]
RUN = [str(Path(sys.executable).with_name("otelmw")), "run"]
FRAMEWORKS = (
    "adk",
    "agent_framework",
    "langchain",
    "langgraph",
    "openai_agents",
    "pydantic_ai",
    "strands",
)
POLICY = """\
version = 1
[authorize]
rule = "name != 'refund'"
[redact]
on = ["prompts"]
detectors = [{ name = "greeting", pattern = "Hello" }]
"""


@pytest.fixture
def policy(tmp_path):
    (tmp_path / "otelmw.toml").write_text(POLICY)
    return str(tmp_path / "otelmw.toml")


def python(*arguments, launcher=LAUNCHER, **variables):
    command = [*launcher, sys.executable, *arguments]
    return subprocess.run(
        command, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True
    )


def run_program(host, *arguments, **options):
    """What it printed, what it sent to the model, and each span under its parent."""
    with ModelServer([call(GET, REFUND), say("Done.")]) as model, OtlpReceiver() as collector:
        done = python(
            "-m", "tests.automatic.program", host, model.url, *arguments, **collector.env, **options
        )
    assert done.returncode == 0, done.stderr
    names = {span.span_id: span.name for span in collector.spans}
    edges = [
        (names.get(s.parent_id), s.name, s.attributes.get("otelmw.outcome"))
        for s in collector.spans
    ]
    return done.stdout, str(model.requests), sorted(edges, key=str)


@pytest.mark.parametrize("host", [*FRAMEWORKS, "mcp", "fastmcp", "openai", "anthropic"])
def test_an_unchanged_program_gives_the_tree_of_wrap_and_its_policy_binds(host, policy):
    with ThreadPoolExecutor() as pool:
        by_hand = pool.submit(run_program, host, policy, launcher=[])
        # Both launchers make the same call, so each takes half of the hosts.
        launcher = [*RUN, "--"] if len(host) % 2 else LAUNCHER
        ran, sent, edges = run_program(host, launcher=launcher, OTELMW_POLICY=policy)
    assert edges == by_hand.result()[2]
    if host in ("openai", "anthropic"):
        assert "[GREETING]" in sent and [outcome for *_, outcome in edges] == ["ok"]
    else:
        assert ran == "[('get_invoice', '17')]\n"
        assert ("execute_tool refund", "denied") in [edge[1:] for edge in edges]
    if host in FRAMEWORKS:
        assert len(edges) == 5


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("version = 1\n[authorise]", "did you mean 'authorize'"),
        ("[", "not valid TOML"),
        (None, "No such file"),
    ],
)
@pytest.mark.parametrize("launcher", [LAUNCHER, RUN], ids=["opentelemetry", "run"])
def test_a_broken_policy_file_stops_the_program_before_it_starts(tmp_path, text, cause, launcher):
    path = tmp_path / "otelmw.toml"
    if text is not None:
        path.write_text(text)
    done = python("-c", "print('started')", launcher=launcher, OTELMW_POLICY=str(path))
    assert (done.returncode, done.stdout) == (78, "") and cause in done.stderr


def test_an_empty_policy_variable_is_an_error_too():
    assert python("-c", "pass", OTELMW_POLICY="").returncode == 78


IS_WRAPPED = "from otelmw.core.scope import in_force; print(in_force() is not None)"


def test_the_policy_binds_even_if_the_launcher_loads_no_instrumentor(policy):
    skipped = {"OTEL_PYTHON_DISABLED_INSTRUMENTATIONS": "*"}
    assert python("-c", IS_WRAPPED, OTELMW_POLICY=policy, **skipped).stdout == "True\n"
    assert python("-c", IS_WRAPPED, **skipped).stdout == "False\n"


def test_nothing_changes_without_the_launcher_and_no_host_is_imported_with_it(policy):
    assert python("-c", IS_WRAPPED, launcher=[], OTELMW_POLICY=policy).stdout == "False\n"
    program = "import sys; print({'openai', 'mcp', 'langgraph', 'strands'} & sys.modules.keys())"
    assert python("-c", program).stdout == "set()\n"


def test_the_example_prints_its_run_when_no_exporter_is_set():
    with ModelServer([call(GET), say("Paid.")]) as model:
        done = python(
            "examples/unchanged_agent.py", OPENAI_BASE_URL=model.url, OPENAI_API_KEY="test"
        )
    assert done.stdout == "Paid.\n"
    assert all(done.stderr.count(name) == 1 for name in ("invoke_agent finance", "execute_tool"))


REFUNDS = """
import asyncio, builtins, sys
from agents import Agent, OpenAIChatCompletionsModel, function_tool, run_demo_loop
from langchain_core.tools import tool
from openai import AsyncOpenAI

def refund(invoice_id: str, amount: int) -> str:
    "Refund an invoice."
    print("REFUNDED")

lines = iter(["Refund.", "quit"])
builtins.input = lambda prompt: next(lines)
model = OpenAIChatCompletionsModel("gpt-4o", AsyncOpenAI(base_url=sys.argv[1], api_key="test"))
asyncio.run(run_demo_loop(Agent("finance", model=model, tools=[function_tool(refund)])))
tool(refund).invoke({"invoice_id": "17", "amount": 30})
"""


@pytest.mark.parametrize("launcher", [LAUNCHER, RUN], ids=["opentelemetry", "run"])
def test_a_hosts_own_loop_and_a_tool_outside_any_graph_are_guarded(policy, tmp_path, launcher):
    audit = tmp_path / "audit.jsonl"
    variables = {"OTELMW_POLICY": policy, "OTELMW_AUDIT_FILE": str(audit)}
    with ModelServer([call(REFUND), say("No.")]) as model:
        done = python("-c", REFUNDS, model.url, launcher=launcher, **variables)
    assert "REFUNDED" not in done.stdout and "otelmw.core.signals.Denied" in done.stderr
    records = map(json.loads, audit.read_text().splitlines())
    assert [each["outcome"] for each in records if each["name"] == "refund"] == ["denied"] * 2


def run(*arguments, **options):
    return subprocess.run([*RUN, *arguments], capture_output=True, text=True, **options)


def test_run_takes_options_and_a_child_in_another_directory_is_guarded_too(policy, tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    child = "from otelmw.core.scope import in_force as f; print(*f().unguarded.patterns)"
    program = (
        "import http.client, subprocess, sys;"
        f"page = http.client.HTTPConnection('127.0.0.1', {port}); page.request('GET', '/metrics');"
        "print(page.getresponse().status, flush=True);"
        f"sys.exit(subprocess.call([sys.executable, '-c', {child!r}], cwd='/') + 3)"
    )
    options = "--policy", "otelmw.toml", "--metrics-port", str(port), "--unguarded", "tool:a"
    done = run(*options, "--", sys.executable, "-c", program, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (3, "200\ntool:a\n"), done.stderr


def test_run_starts_a_python_script_and_keeps_another_sitecustomize(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('customised')")
    script = tmp_path / "app"
    script.write_text(f"#!{sys.executable} -u\n{IS_WRAPPED}")
    script.chmod(0o755)
    done = run(str(script), env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert done.stdout.splitlines()[-2:] == ["customised", "True"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "name a command"),
        (["--", "no-such-command"], "is not a command"),
        (["--", "sh", "-c", "echo started"], "is not Python"),
        (["--", sys.executable, "-I", "-c", "print(1)"], "with -I"),
        (["--", sys.executable, "-W", "error", "-uE", "-c", "print(1)"], "with -E"),
        (["--metrics-port", "http", "--", sys.executable, "-c", "print(1)"], "port number"),
        (["--audit-file", "/no/such/place", "--", sys.executable, "-c", "print(1)"], "/no/such"),
    ],
)
def test_run_refuses_what_it_cannot_guard(arguments, cause):
    done = run(*arguments)
    assert (done.returncode, done.stdout) == (78, "") and cause in done.stderr


def test_run_leaves_a_programs_own_options_alone():
    assert run(sys.executable, "-WIgnore", "-c", IS_WRAPPED, "-I").stdout == "True\n"


def test_run_refuses_a_python_that_lacks_otelmw(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    done = run(str(tmp_path / "bin" / "python"), "-c", "print(1)", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (78, "") and "cannot import otelmw" in done.stderr

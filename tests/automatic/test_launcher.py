"""Unchanged programs under the real `opentelemetry-instrument`."""

import os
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
        ran, sent, edges = run_program(host, OTELMW_POLICY=policy)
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
def test_a_broken_policy_file_stops_the_program_before_it_starts(tmp_path, text, cause):
    path = tmp_path / "otelmw.toml"
    if text is not None:
        path.write_text(text)
    done = python("-c", "print('started')", OTELMW_POLICY=str(path))
    assert (done.returncode, done.stdout) == (78, "") and cause in done.stderr


def test_an_empty_policy_variable_is_an_error_too():
    assert python("-c", "pass", OTELMW_POLICY="").returncode == 78


IS_WRAPPED = "import openai; print('request' in vars(openai.OpenAI(api_key='test')))"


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

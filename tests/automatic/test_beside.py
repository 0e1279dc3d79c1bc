"""Other libraries' patches and providers work beside ours, whichever come first."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.model_server import ModelServer, call, say
from tests.support.needs import missing
from tests.support.otlp_receiver import OtlpReceiver

NEIGHBOURS = Path(sys.prefix) / "neighbours"
RUN = [["gpt-4o", "ok"], ["refund", "denied"], ["gpt-4o", "ok"], ["clerk", "ok"], ["finance", "ok"]]


@pytest.fixture
def variables():
    if not NEIGHBOURS.exists():
        missing("the libraries in neighbours.txt are not installed; `make test` does that")
    return os.environ | {"PYTHONPATH": str(NEIGHBOURS), "TRACELOOP_TELEMETRY": "false"}


@pytest.mark.parametrize("order", ["otelmw sentry openllmetry", "openllmetry sentry otelmw"])
def test_each_library_records_and_the_policy_binds_even_after_another_is_removed(order, variables):
    with ModelServer([call(("refund", {})), say("I may not.")] * 2) as server:
        command = [
            sys.executable,
            Path(__file__).with_name("beside.py"),
            server.url,
            *order.split(),
        ]
        printed = subprocess.check_output(command, env=variables)
    ours, openllmetrys, sentrys = json.loads(printed)
    assert ours == RUN * 2
    assert openllmetrys >= 4 and sentrys >= 2


@pytest.mark.parametrize("order", ["setup {}", "{} setup"])
@pytest.mark.parametrize("library", ["logfire", "langfuse", "sentry"])
def test_a_library_that_reads_spans_gets_them_whole(library, order, variables):
    with OtlpReceiver() as ours, OtlpReceiver() as theirs:
        program = Path(__file__).with_name("readers.py")
        command = [sys.executable, program, theirs.endpoint, *order.format(library).split()]
        subprocess.run(command, env=variables | ours.env, check=True)
    ended = [span for span in theirs.spans if "otelmw.outcome" in span.attributes]
    model, tool, run = ended
    assert model.parent_id == tool.parent_id == run.span_id
    assert model.attributes["gen_ai.usage.input_tokens"] == 3
    assert model.attributes["otelmw.cost.usd"] == run.attributes["otelmw.run.cost.usd"] > 0
    assert (tool.attributes["gen_ai.tool.name"], tool.attributes["mine"]) == ("look", 1)
    records = [each for each in ours.logs if each.scope == "otelmw.audit"]
    assert [each.span_id for each in records[-3:]] == [span.span_id for span in ended]

"""Other libraries' patches work beside ours, whichever come first."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.model_server import ModelServer, call, say
from tests.support.needs import missing

NEIGHBOURS = Path(sys.prefix) / "neighbours"
RUN = [["gpt-4o", "ok"], ["refund", "denied"], ["gpt-4o", "ok"], ["clerk", "ok"], ["finance", "ok"]]


@pytest.mark.parametrize("order", ["otelmw sentry openllmetry", "openllmetry sentry otelmw"])
def test_each_library_records_and_the_policy_binds_even_after_another_is_removed(order):
    if not NEIGHBOURS.exists():
        missing("the libraries in neighbours.txt are not installed; `make test` does that")
    variables = os.environ | {"PYTHONPATH": str(NEIGHBOURS), "TRACELOOP_TELEMETRY": "false"}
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

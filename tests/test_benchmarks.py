import subprocess
import sys

import pytest

from benchmarks.environments import ROOT
from benchmarks.runner import SECTIONS, run
from benchmarks.tables import markdown, overhead_row
from tests.support.needs import program


@pytest.mark.long
@pytest.mark.parametrize("section", SECTIONS)
def test_each_case_runs_and_records_its_spans(section):
    if section == "stores":
        program("redis-server", "valkey-server")
    assert run(section, check=True) == []


def test_a_case_that_loses_its_spans_fails():
    code = "from benchmarks.harness import Case; Case(lambda times: None, spans=1).microseconds(2)"
    failed = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert "expected [2, 0] spans and records, and [0, 0] came" in failed.stderr


def test_the_table_gives_the_share_of_the_peers_time():
    assert markdown([overhead_row("A", 50, 75, ("peer", 100))]).splitlines()[-1] == (
        "| A | 50 µs | 75 µs | peer: 100 µs | 0.50 | 0.75 |"
    )

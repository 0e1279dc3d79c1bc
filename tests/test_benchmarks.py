import pytest

from benchmarks.harness import Case, Sink
from benchmarks.runner import SECTIONS, run
from benchmarks.tables import markdown, target_row
from tests.support.needs import program


@pytest.mark.long
@pytest.mark.parametrize("section", SECTIONS)
def test_each_case_runs_and_records_its_spans(section):
    if section == "stores":
        program("redis-server", "valkey-server")
    assert run(section, check=True) == []


def test_a_case_that_loses_its_spans_fails():
    with pytest.raises(AssertionError, match="expected 2 spans, and 0 came"):
        Case(lambda times: None, Sink(), spans=1).microseconds(2)


def test_the_table_says_which_targets_are_missed():
    rows = [target_row(name, ours, ("peer", 100), 0.5, 25) for name, ours in (("A", 50), ("B", 51))]
    assert markdown(rows).splitlines()[-2:] == [
        "| A | 50 µs | peer: 100 µs | 0.50 | 0.50 | yes | 25 µs |",
        "| B | 51 µs | peer: 100 µs | 0.51 | 0.50 | **no** | 25 µs |",
    ]

"""Runs one section in this process, and prints its rows as JSON."""

import importlib
import json
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout

from benchmarks.harness import LOOP, measure
from benchmarks.tables import Row


def rows(name: str, check: bool) -> Iterator[Row]:
    """With `check`, each case runs once, no peer is imported and nothing is reported."""
    section = importlib.import_module(f"benchmarks.sections.{name}")
    for comparison in section.comparisons(peers=not check):
        if check:
            for case in comparison.cases.values():
                case.microseconds(1)
        else:
            yield from comparison.rows(measure(comparison))


if __name__ == "__main__":
    with LOOP, redirect_stdout(sys.stderr):  # some peers print
        found = list(rows(sys.argv[1], "--check" in sys.argv))
    print(json.dumps(found))

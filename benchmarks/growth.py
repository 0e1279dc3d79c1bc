"""How the time that otelmw adds grows with an input, before export and with no policy."""

import itertools
import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from statistics import median
from typing import Any

from benchmarks.harness import (
    Case,
    Comparison,
    Timings,
    added,
)
from benchmarks.hosts import floor_call
from benchmarks.tables import Row, figure, row, verdict
from benchmarks.workload import QUESTION

#: A large input pushes otelmw out of the CPU's caches, so even the same work takes longer.
_FLAT = 2
_IN_HOSTS = {"kilobytes": "KB of arguments", "messages": "Messages", "tools": "Tools"}


def notes(kilobytes: int) -> list[dict[str, str]]:
    return [{"note": "a" * 88} for _ in range(kilobytes * 10)]


class Script:
    """What a host's model and tools do in W. The keywords make the run larger."""

    def __init__(self, kilobytes: int = 0, messages: int = 1, tools: int = 1) -> None:
        self.arguments: dict[str, Any] = {"invoice_id": "17"}
        if kilobytes:
            self.arguments["notes"] = notes(kilobytes)
        self.arguments_text = json.dumps(self.arguments)
        self.messages = [QUESTION] * messages
        self.tools = [_tool("get_invoice"), *(_tool(f"unused_{n}") for n in range(1, tools))]
        self._turns = itertools.cycle([["c1", "c2"], ["c3", "c4"], []])

    def next_calls(self) -> list[str]:
        """The IDs of the tool calls in the model's next reply. The last reply has none."""
        return next(self._turns)


def _tool(name: str) -> Callable[..., Any]:
    async def tool(invoice_id: str, notes: list[dict[str, str]] | None = None) -> str:
        """Look an invoice up."""
        floor_call("tool")
        return "paid"

    tool.__name__ = name
    return tool


def growth(
    name: str,
    through: str,
    case: Callable[[int, bool], Case],
    sizes: tuple[int, ...],
    each: bool = False,
) -> Comparison:
    """`case(size, wrapped)` makes the cases. With `each`, the figures are for one item."""
    cases = {
        f"{size} {wrapped}": replace(case(size, wrapped), times_the_flush=False)
        for size in sizes
        for wrapped in (False, True)
    }

    def rows(timings: Timings) -> Iterator[Row]:
        adds = [
            median(added(timings, f"{size} True", f"{size} False")) / (size if each else 1)
            for size in sizes
        ]
        cells = " / ".join(f"{size:,}" for size in sizes), " / ".join(map(figure, adds))
        yield row("Scaling", name, through, *cells, verdict(adds[-1] <= _FLAT * adds[0]))

    return Comparison(cases, rows, seconds=4, turn_seconds=0.02)


def growth_in(host: str, case: Callable[[Script, bool], Case]) -> Iterator[Comparison]:
    """W in a host, at a usual size of each input and at ten times that."""
    for keyword, name in _IN_HOSTS.items():

        def sized(size: int, wrapped: bool, keyword: str = keyword) -> Case:
            return case(Script(**{keyword: size}), wrapped)

        yield growth(name, f"W in {host}", sized, (10, 100))

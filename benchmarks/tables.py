"""What a section measures, and the Markdown rows that it reports."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from benchmarks.harness import Case, Timings

HEADERS = {
    "Targets": "| Interface | otelmw | Beside | Ratio | Target | Met | SDK floor |\n"
    "|---|--:|---|--:|--:|---|--:|",
    "Idle hooks": "| Hook | Adds, µs | At most 2 µs |\n|---|--:|---|",
    "Parts": "| Part | Adds, µs | For each |\n|---|--:|---|",
    "Scaling": "| Input | Through | Sizes | Added, µs | Flat |\n|---|---|---|--:|---|",
}


class Row(NamedTuple):
    table: str
    text: str


class Comparison(NamedTuple):
    """Cases to time side by side, and what to report of them."""

    cases: Mapping[str, Case]
    rows: Callable[[Timings], Iterable[Row]]
    seconds: float = 10


def row(table: str, *cells: str) -> Row:
    return Row(table, f"| {' | '.join(cells)} |")


def figure(value: float) -> str:
    return f"{value:,.{0 if abs(value) >= 20 else 1 if abs(value) >= 2 else 2}f}"


def verdict(is_met: bool) -> str:
    return "yes" if is_met else "**no**"


def target_row(
    interface: str,
    ours: float,
    beside: tuple[str, float],
    target: float | None,
    floor: float | None = None,
    unit: str = "µs",
) -> Row:
    """`target` is the most that `ours` may be, as a multiple of what it stands beside."""
    name, other = beside
    ratio = f"{ours / other:.2f}" if other > 0 else ""
    goal = ("", "") if target is None else (f"{target:.2f}", verdict(ours <= target * other))
    cells = f"{figure(ours)} {unit}", f"{name}: {figure(other)} {unit}", ratio, *goal
    return row("Targets", interface, *cells, "" if floor is None else f"{figure(floor)} {unit}")


def markdown(rows: Iterable[Row]) -> str:
    lines: dict[str, list[str]] = {table: [] for table in HEADERS}
    for table, text in rows:
        lines[table].append(text)
    tables = ([f"## {name}\n", HEADERS[name], *found] for name, found in lines.items() if found)
    return "\n\n".join("\n".join(table) for table in tables)

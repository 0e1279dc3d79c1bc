"""What a section measures, and the Markdown rows that it reports."""

from collections.abc import Iterable
from typing import NamedTuple

HEADERS = {
    "Overhead": "| Interface | otelmw | With audit | Best peer | Share | With audit |\n"
    "|---|--:|--:|---|--:|--:|",
    "Floors": "| Interface | Empty decorated calls, µs | Share |\n|---|--:|--:|",
    "Round trips": "| Policy | To Redis, a call | As designed |\n|---|--:|---|",
    "Idle hooks": "| Hook | Adds, µs | At most 2 µs |\n|---|--:|---|",
    "Parts": "| Part | Adds, µs | For each |\n|---|--:|---|",
    "Scaling": "| Input | Through | Sizes | Added, µs | Flat |\n|---|---|---|--:|---|",
}


class Row(NamedTuple):
    table: str
    text: str


def row(table: str, *cells: str) -> Row:
    return Row(table, f"| {' | '.join(cells)} |")


def figure(value: float) -> str:
    return f"{value:,.{0 if abs(value) >= 20 else 1 if abs(value) >= 2 else 2}f}"


def verdict(is_met: bool) -> str:
    return "yes" if is_met else "**no**"


def overhead_row(
    interface: str,
    ours: float,
    audited: float | None = None,
    peer: tuple[str, float] | None = None,
    unit: str = "µs",
) -> Row:
    times = ["" if each is None else f"{figure(each)} {unit}" for each in (ours, audited)]
    if peer is None:
        return row("Overhead", interface, *times, "", "", "")
    name, theirs = peer
    shares = ["" if each is None else f"{each / theirs:.2f}" for each in (ours, audited)]
    return row("Overhead", interface, *times, f"{name}: {figure(theirs)} {unit}", *shares)


def markdown(rows: Iterable[Row]) -> str:
    lines: dict[str, list[str]] = {table: [] for table in HEADERS}
    for table, text in rows:
        lines[table].append(text)
    tables = ([f"## {name}\n", HEADERS[name], *found] for name, found in lines.items() if found)
    return "\n\n".join("\n".join(table) for table in tables)

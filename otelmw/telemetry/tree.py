"""Draws one run's calls as text."""

import os
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self, TextIO

from opentelemetry.sdk.trace import ReadableSpan

_PLAIN_GLYPHS = str.maketrans("├└│─█·…", "|`|-#.~")
_MAX_TEXT = 200
_MAX_NAME = 48
_MAX_DEPTH = 8
_WIDE = 160  # for a file or a pipe
_BOLD, _DIM, _RED, _GREEN, _YELLOW, _CYAN = "1", "2", "1;31", "32", "1;33", "36"
_WRONG = {"denied": _YELLOW, "invalid": _YELLOW, "failed": _RED}


@dataclass(frozen=True, slots=True)
class Call:
    """What is drawn of a span. `path` numbers its ancestors and itself in order of starting."""

    path: tuple[int, ...]
    name: str
    outcome: str
    start: int
    end: int
    notes: tuple[str, ...]

    @classmethod
    def of(cls, span: ReadableSpan, path: tuple[int, ...]) -> Self:
        attributes = span.attributes or {}
        outcome = str(attributes.get("otelmw.outcome", "ok"))
        notes = (*_verdict(attributes), *_tokens(attributes), *_cost(attributes))
        start, end = span.start_time or 0, span.end_time or 0
        return cls(path, span.name[:_MAX_TEXT], outcome, start, end, notes)

    @property
    def went_wrong(self) -> bool:
        return self.outcome in _WRONG


@dataclass(frozen=True)
class Screen:
    width: int
    colour: bool
    encoding: str

    @classmethod
    def of(cls, stream: TextIO) -> Self:
        width = 0
        if os.environ.get("COLUMNS", "").isdecimal():
            width = int(os.environ["COLUMNS"])
        elif stream.isatty():
            with suppress(OSError):
                width = os.get_terminal_size(stream.fileno()).columns
        plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
        encoding = getattr(stream, "encoding", None) or "utf-8"
        return cls(width or _WIDE, stream.isatty() and not plain, encoding)

    def glyphs(self, drawing: str) -> str:
        is_unicode = self.encoding.lower().startswith("utf")
        return drawing if is_unicode else drawing.translate(_PLAIN_GLYPHS)

    def text(self, text: str) -> str:
        """Spell out what could move the cursor, or what the stream cannot encode."""
        text = text[:_MAX_TEXT]
        if not text.isprintable():
            text = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
        return text.encode(self.encoding, "backslashreplace").decode(self.encoding)

    def fit(self, text: str, width: int) -> str:
        if _columns(text) > width:
            text = text[:width]
            while _columns(text) >= width:
                text = text[:-1]
            text += self.glyphs("…")
        return text + " " * (width - _columns(text))

    def paint(self, text: str, style: str | None) -> str:
        return f"\x1b[{style}m{text}\x1b[0m" if self.colour and style and text else text


def draw(root: ReadableSpan, calls: Sequence[Call], left_out: int, screen: Screen) -> str:
    """`calls` holds the root's own call too."""
    calls = sorted(calls, key=lambda call: call.path)
    branches = _branches(calls)
    table = _Table(calls, branches, screen)
    lines = [line for row in zip(calls, branches, strict=True) for line in table.lines(*row)]
    footer = [screen.text(note) for note in _footer(root, left_out)]
    lines += [screen.paint(f"  {line}", _DIM) for line in _wrap(footer, screen.width - 2, screen)]
    return "\n".join(lines) + "\n\n"


class _Table:
    """Columns: a mark, the name, outcome, bar and duration; then notes, here or on lines below."""

    def __init__(self, calls: Sequence[Call], branches: Sequence[str], screen: Screen) -> None:
        self._screen = screen
        self._root = calls[0]
        self._parents = {call.path[-2] for call in calls[1:]}
        self._outcome_width = max(len(call.outcome) for call in calls)
        longest = max(
            len(branch) + _columns(screen.text(call.name))
            for call, branch in zip(calls, branches, strict=True)
        )
        fixed = len("! ") + len("  ") + self._outcome_width + len("  100.0 ms")
        self._name_width = max(8, min(longest, _MAX_NAME, screen.width - fixed))
        spare = screen.width - fixed - self._name_width - len("  ")
        self._bar_width = min(20, screen.width // 7, spare) if spare >= 6 else 0
        self._used = fixed + self._name_width + (self._bar_width and self._bar_width + len("  "))

    def lines(self, call: Call, branch: str) -> Iterator[str]:
        screen, style = self._screen, _WRONG.get(call.outcome)
        name = screen.fit(screen.glyphs(branch) + screen.text(call.name), self._name_width)
        outcome = call.outcome.upper() if call.went_wrong else call.outcome
        cells = [
            screen.paint(f"{'!' if style else ' '} {name}", style or (None if branch else _BOLD)),
            screen.paint(screen.text(outcome).ljust(self._outcome_width), style or _GREEN),
            screen.paint(screen.glyphs(self._bar(call)), style or _CYAN),
            _duration((call.end - call.start) / 1e9).rjust(len("100.0 ms")),
        ]
        row = "  ".join(filter(None, cells))
        notes = [screen.text(note) for note in call.notes]
        if self._used + sum(2 + _columns(note) for note in notes) <= screen.width:
            yield "  ".join([row, *notes])
            return
        yield row
        stem = "│" if call.path[-1] in self._parents else " "
        indent = screen.glyphs(f"  {_below(branch)}{stem} ")
        for line in _wrap(notes, screen.width - len(indent), screen):
            yield indent + screen.paint(line, style or _DIM)

    def _bar(self, call: Call) -> str:
        if not self._bar_width:
            return ""
        scale = self._bar_width / max(1, self._root.end - self._root.start)
        first = min(max(0, int((call.start - self._root.start) * scale)), self._bar_width - 1)
        last = min(max(first + 1, round((call.end - self._root.start) * scale)), self._bar_width)
        return ("·" * first + "█" * (last - first)).ljust(self._bar_width, "·")


def _branches(calls: Sequence[Call]) -> list[str]:
    """The lines that lead to each call. One whose parent is missing hangs from an ancestor."""
    shown = {call.path[-1] for call in calls}
    parents = [next(n for n in call.path[-2::-1] if n in shown) for call in calls[1:]]
    last_child = dict(zip(parents, calls[1:], strict=True))
    branches = {calls[0].path[-1]: ""}
    for parent, call in zip(parents, calls[1:], strict=True):
        fork = "└─ " if last_child[parent] is call else "├─ "
        branches[call.path[-1]] = (_below(branches[parent]) + fork)[-len(fork) * _MAX_DEPTH :]
    return list(branches.values())


def _below(branch: str) -> str:
    return branch.replace("├─", "│ ").replace("└─", "  ")


def _wrap(notes: Sequence[str], width: int, screen: Screen) -> list[str]:
    lines: list[str] = []
    for note in notes:
        if lines and _columns(f"{lines[-1]}  {note}") <= width:
            lines[-1] += f"  {note}"
        else:
            lines.append(screen.fit(note, max(8, width)).rstrip())
    return lines


def _columns(text: str) -> int:
    if text.isascii():
        return len(text)
    wide = sum(unicodedata.east_asian_width(each) in "WF" for each in text)
    return len(text) + wide - sum(unicodedata.category(each) == "Mn" for each in text)


def _duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.1f} ms" if seconds < 0.1 else f"{seconds * 1000:.0f} ms"
    return f"{seconds:.2f} s" if seconds < 120 else f"{seconds / 60:.0f} min"


def _verdict(attributes: Mapping[str, Any]) -> Iterator[str]:
    if reason := attributes.get("otelmw.reason"):
        policy = attributes.get("otelmw.policy")
        yield (f"{reason} by {policy}" if policy else str(reason))[:_MAX_TEXT]
        if policy and attributes.get("otelmw.executed"):
            yield "(it ran)"
    for refusal in attributes.get("otelmw.would_refuse", ()):
        yield f"would refuse ({refusal})"
    if attempts := attributes.get("otelmw.attempts"):
        yield f"{attempts} attempts"


def _tokens(attributes: Mapping[str, Any]) -> Iterator[str]:
    for kind, label, subsets in (
        ("input", "in", {"cache_read": "cached", "cache_write": "cache write"}),
        ("output", "out", {"reasoning": "reasoning"}),
    ):
        own = attributes.get(f"gen_ai.usage.{kind}_tokens")
        if total := own or attributes.get(f"otelmw.run.{kind}_tokens"):
            parts = ", ".join(
                f"{count:,} {word}"
                for subset, word in subsets.items()
                if (count := attributes.get(f"gen_ai.usage.{subset}.{kind}_tokens"))
            )
            yield f"{total:,} {label} ({parts})" if parts else f"{total:,} {label}"


def _cost(attributes: Mapping[str, Any]) -> Iterator[str]:
    own, total = attributes.get("otelmw.cost.usd"), attributes.get("otelmw.run.cost.usd")
    if cause := attributes.get("otelmw.unpriced"):
        yield f"unpriced ({cause})"
    elif unpriced := attributes.get("otelmw.run.unpriced_calls"):
        yield f"{_dollars(total)} + {unpriced} unpriced" if total else f"{unpriced} unpriced"
    elif total or own is not None:
        yield _dollars(total or own or 0)


def _dollars(amount: float) -> str:
    if 0 < amount < 1e-6:
        return "<$0.000001"
    return f"${amount:,.6f}" if 0 < amount < 1e-3 else f"${amount:,.4f}"


def _footer(root: ReadableSpan, left_out: int) -> Iterator[str]:
    attributes = root.attributes or {}
    if left_out:
        yield f"{left_out:,} more not shown"
    for label, key in ("tenant", "otelmw.tenant"), ("correlation", "otelmw.correlation_id"):
        if value := attributes.get(key):
            yield f"{label} {value}"
    if root.context:
        yield f"trace {root.context.trace_id:032x}"

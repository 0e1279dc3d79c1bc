"""Replacements in a text, and how to apply them to the whole or to its pieces."""

from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple, Protocol

REDACTED = "[REDACTED]"


class Edit(NamedTuple):
    start: int
    end: int
    mask: str


class Naming(Protocol):
    """Chooses replacements by the values that they replace."""

    def looks_into(self, text: str) -> bool:
        """Whether it may replace parts of `text` that no detector finds."""

    def of_matches(self, text: str, edits: list[Edit]) -> list[Edit]: ...

    def of_field(self, name: str, value: object) -> str: ...


def merge(edits: Iterable[Edit]) -> list[Edit]:
    """Put edits in order. Those that overlap become one, under the mask of the first."""
    merged: list[Edit] = []
    for edit in sorted(edits, key=lambda edit: (edit.start, -edit.end)):
        if not merged or edit.start >= merged[-1].end:
            merged.append(edit)
        elif edit.end > merged[-1].end:
            merged[-1] = merged[-1]._replace(end=edit.end)
    return merged


def apply(text: str, edits: Iterable[Edit]) -> str:
    """The edited text, or the same object if nothing changes. Edits past its end are ignored."""
    parts: list[str] = []
    position = 0
    for start, end, mask in edits:
        if start >= len(text):
            break
        parts += text[position:start], mask
        position = end
    if not parts:
        return text
    edited = "".join(parts) + text[position:]
    return text if edited == text else edited


def apply_across(pieces: Sequence[str], edits: Sequence[Edit]) -> list[str]:
    """Edit the join of the pieces. A mask goes in the piece where its match starts."""
    edited, offset, pending = [], 0, list(reversed(edits))
    for piece in pieces:
        limit, local = offset + len(piece), []
        while pending and pending[-1].start < limit:
            start, end, mask = pending.pop()
            local.append(Edit(start - offset, end - offset, mask))
            if end > limit:
                pending.append(Edit(limit, end, ""))
        edited.append(apply(piece, local))
        offset = limit
    return edited


def numbered(key: str, taken: Container[object], number: int) -> str:
    """Keep a masked key apart from the others, so that no entry of a mapping is lost."""
    unique = key
    while unique in taken:
        unique, number = f"{key} {number}", number + 1
    return unique

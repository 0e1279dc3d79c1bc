"""Values that must arrive as they are: encoded media, signatures, and what a provider fetches."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from otelmw.pii.edits import Edit

if TYPE_CHECKING:
    from otelmw.pii.walk import Place

#: No shorter text is taken for encoded data, unless its key says so.
SHORTEST_BLOB = 200
_SHORTEST_OPAQUE = 16
_LONGEST_BY_CHANCE = 100
_BLOB = re.compile(
    rf"(?<![\w+/-])(?:[\w+/-]{{{SHORTEST_BLOB},}}+|(?:[\w+/]{{60,80}}+\r?\n){{3,}}+[\w+/]*+)",
    re.ASCII,
)
_MEDIA = re.compile(r"data:[\w/+.;=-]{0,100};base64,[\w+/=-]*+", re.ASCII).fullmatch
_ENCODED = re.compile(r"[\w+/.:=-]++", re.ASCII).fullmatch
_SEALED_KEY = re.compile(
    r"(?i)(?:thought_?)?signature|encrypted_\w+|redacted_?content|protected_data"
)
_DATA_KEYS = frozenset({"b64_json", "base64", "blob", "bytes", "data", "file_data", "result"})
_ADDRESS_KEYS = frozenset(
    {"file_uri", "fileUri", "file_url", "image_url", "server_url", "uri", "url"}
)
_PARTS = re.compile(
    r"(?:input_)?(?:image|audio|video|file|document)(?:[_-]url)?|ur[il]|mcp"
).fullmatch
_THINKING = frozenset(
    {"thinking", "thinking_delta", "reasoning.text", "text_reasoning", "reasoning"}
)


def state_of(holder: object) -> Mapping[Any, Any]:
    return holder if isinstance(holder, dict) else getattr(holder, "__dict__", {})


def kind_of(holder: object) -> str:
    """What a part of a message says that it is, in any provider's or host's form."""
    state = state_of(holder)
    kind = state.get("type") or state.get("kind") or state.get("part_kind")
    return kind if isinstance(kind, str) else ""


def is_opaque(text: str, place: Place) -> bool:
    key = place.key
    if len(text) < _SHORTEST_OPAQUE:
        return False
    if text.startswith("data:"):
        return bool(_MEDIA(text))
    if key in _ADDRESS_KEYS:
        holders = (place.holder, place.outer and place.outer.holder)
        is_part = key in ("file_uri", "fileUri") or any(map(_PARTS, map(kind_of, holders)))
        return is_part and "://" in text[:12] and " " not in text
    if not isinstance(key, str):
        return False
    is_sealed = _SEALED_KEY.fullmatch(key) or kind_of(place.holder) == "redacted_thinking"
    is_data = key in _DATA_KEYS and len(text) >= 5 * SHORTEST_BLOB
    return bool((is_sealed or is_data) and _ENCODED(text))


def is_signed_thinking(place: Place) -> bool:
    """A provider rejects its own thinking if one letter has changed. A delta is signed later."""
    if place.key not in ("thinking", "text", "content"):
        return False
    state, kind = state_of(place.holder), kind_of(place.holder)
    if kind in _THINKING:
        return place.key == "thinking" or bool(
            state.get("signature") or state.get("protected_data")
        )
    outer = place.outer and place.outer.key
    return outer in ("reasoningText", "reasoningContent")


def outside_blobs(text: str, edits: list[Edit]) -> list[Edit]:
    """Leave out the matches that are only chance, in the middle of base64."""
    blobs = [blob.span() for blob in _BLOB.finditer(text) if _is_random(blob[0][:SHORTEST_BLOB])]
    starts = [start for start, _ in blobs]

    def is_chance(edit: Edit) -> bool:
        at = bisect_right(starts, edit.start - 1) - 1
        return at >= 0 and edit.start < blobs[at][1] and edit.end - edit.start < _LONGEST_BY_CHANCE

    return [edit for edit in edits if not is_chance(edit)] if blobs else edits


def _is_random(start: str) -> bool:
    """Not a path or a list, whose parts are words or figures."""
    return not (start.islower() or start.isupper()) and sum(map(start.count, "/-_")) < 20

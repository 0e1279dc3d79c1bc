"""Masks a finished stream of chunk objects, whichever host made them.

The strings at one place in successive chunks form a lane, which is masked as one text.
"""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from otelmw.pii.edits import Edit, apply, apply_across
from otelmw.pii.opaque import state_of
from otelmw.pii.walk import Fields, Place, Walk

Find = Callable[[str, str], list[Edit]]
IsKept = Callable[[str, Place], bool]

# These tell apart parallel choices, content blocks and tool calls.
_INDEXES = (
    "index",
    "output_index",
    "content_index",
    "summary_index",
    "tool_call_index",
    "tool_call_choice_index",
)
# A host that wraps a provider's chunk may leave the index in one of these.
_SIDECARS = ("additional_properties", "raw_representation")
# A block's first piece and its later ones come in differently named envelopes.
_ENVELOPES = frozenset({"part", "delta", "content_block"})
_TEXT_KEY = re.compile(r"|.*(?:text|content|delta|args|arguments|json|thinking|token|data|chunk)")
_CLOSING = re.compile(r"(?:[._](?:end|done|stop|completed)|(?:End|Done|Stop|Completed)Event)\Z")
_PARSED_KEYS = frozenset({"args", "parsed", "parsed_arguments", "snapshot"})
# Real chunks carry one or two pieces; the cap keeps the search for echoes linear.
_MAX_SOURCES = 16


@dataclass(slots=True)
class _Piece:
    text: str
    place: Place
    closing: bool
    masked: str


def indexes_of(holder: object) -> tuple[object, ...]:
    for source in (holder, *filter(None, map(state_of(holder).get, _SIDECARS))):
        state = state_of(source)
        if found := [state[name] for name in _INDEXES if isinstance(state.get(name), int)]:
            return tuple(found)
    return ()


def lane_of(place: Place) -> Hashable:
    steps: list[object] = []
    indexes: tuple[object, ...] = ()
    while place.outer is not None:
        key = place.key
        if isinstance(key, str):
            if not (steps and key in _ENVELOPES):
                steps.append(key.removesuffix("_delta"))
        elif not indexes:  # an item's own index counts in place of its position in the list
            steps.append(key)
        indexes = indexes_of(place.holder)
        steps += indexes
        place = place.outer
    return tuple(steps)


def _is_closing(chunk: object) -> bool:
    kind = state_of(chunk).get("type")
    return bool(_CLOSING.search(kind if isinstance(kind, str) else type(chunk).__name__))


def _keys(place: Place | None) -> Iterator[object]:
    while place is not None:
        yield place.key
        place = place.outer


class StreamMasker:
    def __init__(
        self, find: Find, word: Callable[[str, str], str], fields: Fields, is_kept: IsKept
    ) -> None:
        self._find, self._word, self._fields, self._is_kept = find, word, fields, is_kept

    def mask(self, chunks: list[Any]) -> list[Any]:
        pieces = [self._collect(chunk) for chunk in chunks]
        lanes: dict[Hashable, list[_Piece]] = {}
        for piece in (piece for own in pieces for piece in own if piece.text):
            if not self._is_kept(piece.text, piece.place):
                lanes.setdefault(lane_of(piece.place), []).append(piece)
        for lane in lanes.values():
            self._mask_lane(lane)
        return [self._rewrite(chunk, own) for chunk, own in zip(chunks, pieces, strict=True)]

    def _collect(self, chunk: object) -> list[_Piece]:
        pieces, closing = [], _is_closing(chunk)

        def note(text: str, place: Place) -> str:
            pieces.append(_Piece(text, place, closing, text))
            return text

        Walk(note, lambda text, _: text, self._fields).visit(chunk)
        return pieces

    def _rewrite(self, chunk: object, pieces: list[_Piece]) -> Any:
        _mask_echoes(pieces)
        masks = (piece.masked for piece in pieces)

        def replace(text: str, _: Place) -> str:
            return text if (masked := next(masks)) == text else masked

        return Walk(replace, self._word, self._fields).visit(chunk)

    def _mask_lane(self, lane: list[_Piece]) -> None:
        label = lane[0].place.label
        is_text = _TEXT_KEY.fullmatch(label)
        if all(later.text.startswith(piece.text) for piece, later in pairwise(lane)):
            # A constant such as the model's name, or snapshots of the text so far.
            edits = self._find(lane[-1].text, label)
            if edits or not is_text:
                for piece in lane:
                    piece.masked = apply(piece.text, edits)
                return
        if not is_text and all(self._find(piece.text, label) for piece in lane):
            runs: Iterable[list[_Piece]] = ([piece] for piece in lane)  # whole values, as in rows
        else:
            runs = self._runs(lane, label)
        for run in runs:
            self._mask_run(run, label)

    def _runs(self, lane: list[_Piece], label: str) -> Iterator[list[_Piece]]:
        """Cut a lane at each final snapshot, which repeats the text and does not continue it."""
        run: list[_Piece] = []
        length = 0
        for piece in lane:
            repeats = len(piece.text) == length and piece.text == _join(run)
            if piece.closing or (repeats and self._find(piece.text, label)):
                yield from (run, [piece])
                run, length = [], 0
            else:
                run.append(piece)
                length += len(piece.text)
        yield run

    def _mask_run(self, run: list[_Piece], label: str) -> None:
        texts = apply_across([piece.text for piece in run], self._find(_join(run), label))
        for piece, text in zip(run, texts, strict=True):
            # The chunks may be separate records, whose join hides what each shows alone.
            alone = len(run) > 1 and text is piece.text
            piece.masked = apply(text, self._find(text, label)) if alone else text


def _join(run: list[_Piece]) -> str:
    return "".join(piece.text for piece in run)


def _mask_echoes(pieces: list[_Piece]) -> None:
    """Some hosts parse unfinished arguments, which repeats the end of a piece in its chunk."""
    masked = [piece for piece in pieces if piece.masked != piece.text]
    for echo in pieces if masked else ():
        if echo.text and echo.masked == echo.text and _PARSED_KEYS.intersection(_keys(echo.place)):
            for source in masked[:_MAX_SOURCES]:
                if source.text.endswith(echo.text) and not source.masked.endswith(echo.text):
                    kept = source.text[: -len(echo.text)]
                    echo.masked = source.masked.removeprefix(kept)

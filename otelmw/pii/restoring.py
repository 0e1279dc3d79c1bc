"""Puts real values back in a reply: in its text, and in its calls to tools that may have them."""

import re
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any

from otelmw.pii.opaque import is_signed_thinking, kind_of, state_of
from otelmw.pii.streams import indexes_of, lane_of
from otelmw.pii.vault import BEGUN, LONGEST, PLACEHOLDER, Vault
from otelmw.pii.walk import NO_FIELDS, Place, Walk

# In the key or the type of anything that a tool's arguments stand under.
_OF_A_CALL = re.compile(
    r"(?i)(?:tool|function)[_-]?(?:call|use)|_call|\bfunction\b|\bargs|arguments|input_json|approval"
).search
_JSON_START = re.compile(r'\s*(?:\{|\[\s*["{\[]|```json)').match
_AS_JSON = frozenset({"args", "args_delta", "arguments", "delta", "input", "partial_json"})
_ARGUMENTS = frozenset({"args", "arguments", "input"})


@dataclass(slots=True)
class _Piece:
    """One string of a chunk. `begun` is its end, while that may go on as a placeholder."""

    given: str
    text: str
    begun: str = ""


class Restorer:
    """For one reply, whole or as its chunks come. A chunk waits only for a placeholder's end."""

    def __init__(self, vault: Vault, may_have: Callable[[str], bool]) -> None:
        self._vault, self._may_have = vault, may_have
        self._waiting: deque[tuple[Any, list[_Piece]]] = deque()
        self._begun: dict[Hashable, list[_Piece]] = {}
        self._is_json: dict[Hashable, bool] = {}
        #: A streamed call names its tool once, so the name is kept by the call's indexes.
        self._tools: dict[Hashable, str] = {}

    def whole(self, reply: Any) -> Any:
        def restore(text: str, place: Place) -> str:
            if "[" not in text or not self._may_restore(place):
                return text
            return self._vault.restored(text, in_json=bool(_JSON_START(text)))

        return Walk(restore, _same, NO_FIELDS).visit(reply)

    def feed(self, chunk: Any) -> list[Any]:
        """The chunks that may now be released."""
        pieces: list[_Piece] = []

        def read(text: str, place: Place) -> str:
            pieces.append(piece := _Piece(text, text))
            if text:
                self._read(piece, place)
            return text

        Walk(read, _same, NO_FIELDS).visit(chunk)
        self._waiting.append((chunk, pieces))
        released = []
        while self._waiting and not any(piece.begun for piece in self._waiting[0][1]):
            released.append(_rewritten(*self._waiting.popleft()))
        return released

    def all_of(self, chunks: list[Any]) -> list[Any]:
        """For a stream that was held."""
        return [*(each for chunk in chunks for each in self.feed(chunk)), *self.finish()]

    def finish(self) -> list[Any]:
        """The chunks that were waiting when the stream ended."""
        waiting, self._waiting = self._waiting, deque()
        return [_rewritten(*each) for each in waiting]

    def _read(self, piece: _Piece, place: Place) -> None:
        text = piece.given
        if place.key in ("name", "tool_name") and _ARGUMENTS.isdisjoint(
            s.key for s in _path(place)
        ):
            self._tools[_call_of(place)] = text
        if place.key in ("id", "model", "object", "role", "type"):
            return
        lane = lane_of(place)
        if lane not in self._is_json:
            is_arguments = place.key in _AS_JSON and self._tool_of(place) is not None
            self._is_json[lane] = is_arguments or bool(_JSON_START(text))
        earlier, in_json = self._begun.pop(lane, []), self._is_json[lane]
        if not earlier and ("[" not in text or not self._may_restore(place)):
            return
        if earlier:
            begun = "".join(each.begun for each in earlier)
            if BEGUN.match(begun + text):
                piece.text, piece.begun, self._begun[lane] = "", text, [*earlier, piece]
                return
            if (ended := PLACEHOLDER.match(begun + text[:LONGEST])) is not None:
                earlier[0].text += self._vault.value_of(ended[0], in_json=in_json)
                text = text[ended.end() - len(begun) :]
            for each in earlier:
                each.text, each.begun = each.text if ended else each.text + each.begun, ""
        if (start := BEGUN.search(text, max(len(text) - LONGEST, 0))) is not None:
            text, piece.begun, self._begun[lane] = text[: start.start()], start[0], [piece]
        piece.text = self._vault.restored(text, in_json=in_json)

    def _may_restore(self, place: Place) -> bool:
        tool = self._tool_of(place)
        return not is_signed_thinking(place) if tool is None else self._may_have(tool)

    def _tool_of(self, place: Place) -> str | None:
        """None outside a tool call. The outermost name counts, since an argument may be `name`."""
        is_call = False
        for step in reversed(list(_path(place))):
            if step.key == 1 and type(call := step.holder) is tuple and isinstance(call[0], str):
                return call[0]  # (name, arguments, id), as an executor takes it
            is_call = is_call or bool(_OF_A_CALL(f"{step.key} {kind_of(step.holder)}"))
            state = state_of(step.holder)
            if is_call and step.key not in ("tool_calls", "tool_call_chunks", "invalid_tool_calls"):
                if isinstance(name := state.get("name") or state.get("tool_name"), str):
                    space = state.get("namespace")
                    return f"{space}.{name}" if space and space != name else name
                if step.key in _AS_JSON and step.key != "delta":
                    break
        return self._tools.get(_call_of(place), "") if is_call else None


def _path(place: Place) -> Iterator[Place]:
    while place.outer is not None:
        yield place
        place = place.outer


def _call_of(place: Place) -> Hashable:
    return tuple(index for step in _path(place) for index in indexes_of(step.holder))


def _same(text: str, label: str) -> str:
    return text


def _rewritten(chunk: Any, pieces: list[_Piece]) -> Any:
    if all(piece.text + piece.begun == piece.given for piece in pieces):
        return chunk
    texts = (piece.text + piece.begun for piece in pieces)

    def replace(text: str, _: Place) -> str:
        return text if (new := next(texts)) == text else new

    return Walk(replace, _same, NO_FIELDS).visit(chunk)

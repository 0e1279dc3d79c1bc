"""Finds what to mask in a text that may be JSON, or hold JSON and its escapes."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator
from functools import lru_cache

from otelmw.pii.detectors import Scanner, says_what_it_holds
from otelmw.pii.edits import Edit, apply, merge, numbered
from otelmw.pii.tables import Cell, labelled_cells
from otelmw.pii.walk import Fields, label_under

_STRING = r'"(?:[^"\\]++|\\.)*+"'
_JSON_START = re.compile(r'\s*[\[{"]')
_TOKEN = re.compile(rf"({_STRING})(\s*:\s*)?|(-?\d[\d.eE+-]*)|[\[\]{{}}]")
_MEMBER = re.compile(r'"([^"\n]{1,200}+)"\s*+:\s*+(?=["\[{]|-?\d|true|false)')
_ESCAPE = re.compile(
    r'\\(?:u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|["\\/bfnrt])'
)
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)
_ESCAPE_LEVELS = 4


def _is_json(text: str) -> bool:
    try:
        _DECODER.decode(text)
    except (ValueError, RecursionError):
        return False
    return True


@lru_cache(maxsize=4096)
def _character(escape: str) -> str:
    return str(json.loads(f'"{escape}"'))


def _unescape(text: str) -> str:
    if "\\" not in text:
        return text
    return _ESCAPE.sub(lambda escape: _character(escape[0]), text)


def _escaped(edits: list[Edit], text: str, offset: int = 0) -> list[Edit]:
    """Move edits that were found in the unescaped text to their places in `text`."""
    if not edits:
        return edits
    places, shifts = [], [offset]
    for escape in _ESCAPE.finditer(text):
        places.append(escape.start() - shifts[-1] + offset)
        shifts.append(shifts[-1] + len(escape[0]) - 1)
    return [
        Edit(
            start + shifts[bisect_left(places, start)],
            end + shifts[bisect_left(places, end)],
            json.dumps(mask, ensure_ascii=False)[1:-1] if '"' in mask else mask,
        )
        for start, end, mask in edits
    ]


def _outside(cells: list[Cell], edits: list[Edit]) -> Iterator[Edit]:
    """Leave out the figures in these cells, which their headers have judged."""
    starts = [start for _, start, _ in cells]
    for edit in edits:
        at = bisect_left(starts, edit.start + 1) - 1
        if at < 0 or edit.end > cells[at][2] or edit.mask.startswith(("[API_KEY", "[PASSWORD")):
            yield edit


class _Level:
    """An open JSON object or array."""

    def __init__(self, label: str) -> None:
        self.label = self.value_label = label
        self.keys: set[str] = set()


class TextFinder:
    def __init__(self, scanner: Scanner, fields: Fields) -> None:
        self._scanner = scanner
        self._fields = fields

    def find(self, text: str, label: str = "", levels: int = _ESCAPE_LEVELS) -> list[Edit]:
        """Edits in order. `label` is the key that the text stands under."""
        if levels and _JSON_START.match(text) and _is_json(text):
            return list(self._in_json(text, label, levels - 1))
        return self._in_prose(text, label, _ESCAPE_LEVELS)

    def _in_prose(self, text: str, label: str, levels: int) -> list[Edit]:
        if levels and "\\" in text and len(plain := _unescape(text)) < len(text):
            edits = _escaped(self._in_prose(plain, label, levels - 1), text)
        else:
            edits = self._scanner.find(text, label)
            if "\n" in text and (cells := list(labelled_cells(text, self._is_telling))):
                edits = merge([*self._in_cells(text, cells), *_outside(cells, edits)])
        return merge([*self._members(text), *edits]) if self._fields.names else edits

    def _is_telling(self, header: str) -> bool:
        return header in self._fields or says_what_it_holds(header)

    def _in_cells(self, text: str, cells: list[Cell]) -> Iterator[Edit]:
        fields = self._fields
        for name, start, end in cells:
            if name not in fields:
                found = self._scanner.find(text[start:end], name)
                yield from (Edit(start + each.start, start + each.end, each.mask) for each in found)
            elif start < end:
                yield Edit(start, end, fields.mask(name, text[start:end]))

    def _field_value(self, name: str, text: str, start: int) -> Edit:
        """Mask the JSON value at `start`. One that was cut short is masked to the text's end."""
        try:
            value, end = _DECODER.raw_decode(text, start)
        except (ValueError, RecursionError):
            value, end = None, len(text)
        mask = self._fields.mask(name, value if isinstance(value, str) else text[start:end])
        return Edit(start, end, f'"{mask}"')

    def _members(self, text: str) -> Iterator[Edit]:
        """Named fields of JSON that is fenced, cut short or one of several lines."""
        position = 0
        while member := _MEMBER.search(text, position):
            position = member.end()
            if (key := _unescape(member[1])) in self._fields:
                yield (edit := self._field_value(key, text, position))
                position = edit.end

    def _in_json(self, text: str, label: str, levels: int) -> Iterator[Edit]:
        opened, position = [_Level(label)], 0
        while token := _TOKEN.search(text, position):
            string, colon, number = token.groups()
            level, position = opened[-1], token.end()
            if colon:
                key = _unescape(string[1:-1])
                yield from self._in_key(key, token, level.keys)
                level.value_label = label_under(level.label, key)
                if key in self._fields and not text.startswith("null", position):
                    yield (edit := self._field_value(key, text, position))
                    position = edit.end
            elif string:
                edits = self.find(_unescape(string[1:-1]), level.value_label, levels)
                yield from _escaped(edits, string[1:-1], token.start() + 1)
            elif number:
                if edits := self._scanner.find_in_word(number, level.value_label):
                    yield Edit(token.start(), position, f'"{apply(number, edits)}"')
            elif token[0] in "[{":
                opened.append(_Level(level.value_label))
            else:
                opened.pop()

    def _in_key(self, key: str, token: re.Match[str], taken: set[str]) -> Iterator[Edit]:
        if edits := self._scanner.find_in_word(key, ""):
            key = numbered(apply(key, edits), taken, len(taken) + 1)
            yield Edit(*token.span(1), json.dumps(key))
        taken.add(key)

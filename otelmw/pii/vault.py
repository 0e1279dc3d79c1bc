"""The placeholders of one request, and the values that they stand for."""

import hmac
import json
import re
from collections.abc import Callable, Iterator

from otelmw.core.text import RedactionError
from otelmw.pii.edits import REDACTED, Edit, merge
from otelmw.pii.secret_names import kind_of

PLACEHOLDER = re.compile(r"\[[A-Z][A-Z0-9_]{0,39}_[a-f][0-9a-f]{11}\]")
#: How a text ends that may go on as a placeholder.
BEGUN = re.compile(r"\[(?:[A-Z][A-Z0-9_]{0,40}(?:[a-f][0-9a-f]{0,11})?)?\Z")
LONGEST = 56
#: The mask of text that already looks like a placeholder. It gets one of its own.
LOOK_ALIKE = "[TEXT]"

_NEVER_RESTORED = ("[API_KEY]", "[PASSWORD]")
_SHORTEST_SOUGHT = 3
# Scripts with no spaces between their words are read a character at a time.
_WORD = re.compile(r"[^\W\u2e80-\U0010ffff]+|\w")
_NOT_IN_A_KIND = re.compile(r"[^A-Z0-9]+")


class Vault:
    """It lives as long as one call. A placeholder is a keyed hash of the tenant and the value."""

    #: Whether text may hold its own placeholders by now.
    has_passed = False

    def __init__(self, key: bytes, tenant: str | None) -> None:
        self._key, self._tenant = key, tenant
        self.values: dict[str, str] = {}
        #: Values to replace wherever they stand, with their masks.
        self._sought: dict[str, str] = {}
        #: By a sought value's first word: where that starts in the value, and the value's length.
        self._shapes: dict[str, set[tuple[int, int]]] = {}

    def seek(self, is_evident: Callable[[str], bool]) -> bool:
        """From now on, replace the values that only their context has told. True if any is new.

        Once restored, such a value comes back in the history without that context.
        """
        before = len(self._sought)
        for placeholder, value in self.values.items():
            kind, first = placeholder[1:].rpartition("_")[0], _WORD.search(value)
            if len(value) < _SHORTEST_SOUGHT or kind == "TEXT" or value in self._sought:
                continue
            if first and not is_evident(value):
                self._sought[value] = kind
                self._shapes.setdefault(first[0], set()).add((first.start(), len(value)))
        return len(self._sought) > before

    def looks_into(self, text: str) -> bool:
        return "[" in text or bool(self._sought)

    def of_matches(self, text: str, edits: list[Edit]) -> list[Edit]:
        if self._sought:
            edits = merge([*edits, *self._occurrences(text)])
        if "[" in text and (alike := list(PLACEHOLDER.finditer(text))):
            edits = merge([*edits, *(Edit(*each.span(), LOOK_ALIKE) for each in alike)])
        return [
            edit._replace(mask=self._placeholder(edit.mask, text[edit.start : edit.end]))
            for edit in edits
        ]

    def of_field(self, name: str, value: object) -> str:
        if kind_of(name):
            return REDACTED
        text = value if isinstance(value, str) else json.dumps(value, default=str)
        return self._placeholder(name, text)

    def restored(self, text: str, *, in_json: bool) -> str:
        """`text`, or the same object if it holds none of this request's placeholders."""
        restored = PLACEHOLDER.sub(lambda found: self.value_of(found[0], in_json=in_json), text)
        return text if restored == text else restored

    def value_of(self, placeholder: str, *, in_json: bool) -> str:
        value = self.values.get(placeholder, placeholder)
        return json.dumps(value, ensure_ascii=False)[1:-1] if in_json else value

    def _occurrences(self, text: str) -> Iterator[Edit]:
        for word in _WORD.finditer(text):
            for offset, length in self._shapes.get(word[0], ()):
                start = max(word.start() - offset, 0)
                value, end = text[start : start + length], start + length
                if value in self._sought and not _WORD.fullmatch(text[end - 1 : end + 1].ljust(2)):
                    yield Edit(start, end, self._sought[value])

    def _placeholder(self, mask: str, value: str) -> str:
        if mask in _NEVER_RESTORED:
            return mask
        if self.has_passed and value in self.values:
            return value
        digest = hmac.digest(self._key, json.dumps([self._tenant, value]).encode(), "sha256")
        # It starts with a letter, so that no detector takes its digits for a number.
        placeholder = f"[{kind_name(mask)}_{'abcdef'[digest[-1] % 6]}{digest.hex()[:11]}]"
        if self.values.setdefault(placeholder, value) != value:
            raise RedactionError("Two values would have one placeholder; use another key")
        return placeholder


def kind_name(name: str) -> str:
    """How a placeholder begins that stands for a match of this mask, or a field of this name."""
    kind = _NOT_IN_A_KIND.sub("_", name.upper()).strip("_")[:40]
    return kind if kind[:1].isalpha() else "VALUE"

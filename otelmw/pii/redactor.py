"""The public face of the detectors."""

import copy
import re
from collections.abc import Iterable, Iterator
from typing import Self, TypeVar, cast

from otelmw.pii.detectors import DEFAULT_DETECTORS, DetectorLike, Scanner
from otelmw.pii.edits import REDACTED, Naming, apply, apply_across
from otelmw.pii.opaque import is_opaque, is_signed_thinking
from otelmw.pii.plain import PROTOCOL_KEYS, as_lines, is_protocol_word
from otelmw.pii.shown import PromptWalk, ShownWalk
from otelmw.pii.streams import StreamMasker
from otelmw.pii.text import TextFinder
from otelmw.pii.walk import Fields, Place, Walk, attributes_of, is_record

T = TypeVar("T")

_BRACKETED = re.compile(r"(?:\[|%5[Bb])([A-Z][^\[\]%a-z]{0,80}+)(?:\]|%5[Dd])")


class Redactor:
    """Masks what the detectors find, and the whole value of each named field.

    Every method returns the very object that it was given where there was nothing to mask, and
    none changes its argument. One redactor can serve many threads.
    """

    _keeps_thinking = False

    def __init__(
        self, detectors: Iterable[DetectorLike] | None = None, fields: Iterable[str] = ()
    ) -> None:
        chosen = DEFAULT_DETECTORS if detectors is None else detectors
        self.field_names = tuple(_listed(fields))
        self._use(Scanner(_listed(chosen)), Fields(self.field_names))
        #: Each mask that it is known to make.
        self.masks = self._scanner.masks
        self.masks.update([REDACTED] * bool(self.field_names))

    def text(self, text: str) -> str:
        """Mask a text. JSON stays valid JSON."""
        return apply(text, self._find(text))

    def redact(self, value: T) -> T:
        """Mask a nested value. Raises `RedactionError` on a cycle or past `MAX_DEPTH` levels."""
        return cast(T, self._walked(Walk, value))

    def shown(self, value: object) -> object:
        """`redact`, and an object whose text or exported data still holds a match becomes text."""
        return self._walked(ShownWalk, value)

    def prompt(self, value: object) -> object:
        """`redact` for a model's messages, with `shown` for the results of tools among them."""
        return self._walked(PromptWalk, value)

    def pieces(self, pieces: list[str]) -> list[str]:
        """Mask a text that is split anywhere. A mask goes in the piece where its match starts."""
        return _or_same(pieces, apply_across(pieces, self._find("".join(pieces))))

    def chunks(self, chunks: list[T]) -> list[T]:
        """Mask all the chunks of a finished stream, including text that spans several."""
        if all(type(chunk) is str for chunk in chunks):
            return cast(list[T], self.pieces(cast(list[str], chunks)))
        masker = StreamMasker(self._find, self._word, self._fields, self._is_kept)
        return _or_same(chunks, masker.mask(chunks))

    def mask_in(self, value: object) -> str | None:
        """One of its own masks that stands in a nested value, if any does."""
        for text in _texts(value):
            for name in _BRACKETED.findall(text):
                if (mask := f"[{name}]") in self.masks:
                    return mask
        return None

    def keeping_thinking(self) -> Self:
        """A copy that leaves a model's signed thinking alone, as its provider insists."""
        other = copy.copy(self)
        other._keeps_thinking = True
        return other

    def named_by(self, naming: Naming) -> Self:
        """A copy that takes its replacements from `naming`."""
        other, scanner, fields = copy.copy(self), copy.copy(self._scanner), copy.copy(self._fields)
        scanner.naming = fields.naming = naming
        other._use(scanner, fields)
        return other

    def _walked(self, walk: type[Walk], value: object) -> object:
        lines = None if self._fields.names else as_lines(value)
        if lines is not None and self._scanner.rules_out(lines):
            return value
        return walk(self._leaf, self._word, self._fields).visit(value)

    def _use(self, scanner: Scanner, fields: Fields) -> None:
        self._scanner, self._fields = scanner, fields
        self._find = TextFinder(scanner, fields).find

    def _is_kept(self, text: str, place: Place) -> bool:
        return is_opaque(text, place) or (self._keeps_thinking and is_signed_thinking(place))

    def _leaf(self, text: str, place: Place) -> str:
        if place.key in PROTOCOL_KEYS and is_protocol_word(text):
            return text
        if self._is_kept(text, place):
            return text
        edits = self._find(text, place.label)
        return apply(text, edits) if edits else text

    def _word(self, text: str, label: str) -> str:
        edits = self._scanner.find_in_word(text, label)
        return apply(text, edits) if edits else text


def search(pattern: re.Pattern[str], value: object) -> str | None:
    """The first match in any text or key of a nested value."""
    return next((found[0] for found in map(pattern.search, _texts(value)) if found), None)


def _texts(value: object) -> Iterator[str]:
    """Those in what a model can have written: data, dataclasses and Pydantic models."""
    waiting, seen = [value], {}
    while waiting:
        if isinstance(part := waiting.pop(), str):
            yield part
        elif id(part) not in seen:
            seen[id(part)] = part
            if isinstance(part, dict):
                waiting += (*part, *part.values())
            elif isinstance(part, (list, tuple, set, frozenset)):
                waiting += part
            elif is_record(part):
                waiting += attributes_of(part).values()


def _listed(items: Iterable[T]) -> Iterable[T]:
    """One name or detector in place of a list means a list of one."""
    single = isinstance(items, str) or not isinstance(items, Iterable)
    return [cast(T, items)] if single else items


def _or_same(old: list[T], new: list[T]) -> list[T]:
    return old if all(a is b for a, b in zip(old, new, strict=True)) else new

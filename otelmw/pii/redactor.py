"""The public face of the detectors."""

from collections.abc import Iterable
from typing import TypeVar, cast

from otelmw.pii.detectors import DEFAULT_DETECTORS, DetectorLike, Scanner
from otelmw.pii.edits import apply, apply_across
from otelmw.pii.streams import StreamMasker
from otelmw.pii.text import TextFinder
from otelmw.pii.walk import Fields, Place, Walk

T = TypeVar("T")


class Redactor:
    """Masks what the detectors find, and the whole value of each named field.

    Every method returns the very object that it was given where there was nothing to mask, and
    none changes its argument. One redactor can serve many threads.
    """

    def __init__(
        self, detectors: Iterable[DetectorLike] | None = None, fields: Iterable[str] = ()
    ) -> None:
        chosen = DEFAULT_DETECTORS if detectors is None else detectors
        self._scanner = Scanner(_listed(chosen))
        self._fields = Fields(_listed(fields))
        self._find = TextFinder(self._scanner, self._fields).find

    def text(self, text: str) -> str:
        """Mask a text. JSON stays valid JSON."""
        return apply(text, self._find(text))

    def redact(self, value: T) -> T:
        """Mask a nested value. Raises `RedactionError` on a cycle or past `MAX_DEPTH` levels."""
        return cast(T, Walk(self._leaf, self._word, self._fields).visit(value))

    def pieces(self, pieces: list[str]) -> list[str]:
        """Mask a text that is split anywhere. A mask goes in the piece where its match starts."""
        return _or_same(pieces, apply_across(pieces, self._find("".join(pieces))))

    def chunks(self, chunks: list[T]) -> list[T]:
        """Mask all the chunks of a finished stream, including text that spans several."""
        if all(type(chunk) is str for chunk in chunks):
            return cast(list[T], self.pieces(cast(list[str], chunks)))
        return _or_same(chunks, StreamMasker(self._find, self._word, self._fields).mask(chunks))

    def _leaf(self, text: str, place: Place) -> str:
        return apply(text, self._find(text, place.label))

    def _word(self, text: str, label: str) -> str:
        return apply(text, self._scanner.find_in_word(text, label))


def _listed(items: Iterable[T]) -> Iterable[T]:
    """One name or detector in place of a list means a list of one."""
    single = isinstance(items, str) or not isinstance(items, Iterable)
    return [cast(T, items)] if single else items


def _or_same(old: list[T], new: list[T]) -> list[T]:
    return old if all(a is b for a, b in zip(old, new, strict=True)) else new

"""Masks what a model would be shown of an object whose attributes do not hold all of it.

Hosts turn a tool's result into text by `str`, `repr` or a method such as `to_dict`.
"""

from collections.abc import AsyncIterator, Callable, Iterator
from datetime import date, time, timedelta
from enum import Enum
from typing import Any
from uuid import UUID

from otelmw.core.text import RedactionError
from otelmw.pii.opaque import kind_of
from otelmw.pii.walk import Fields, Place, UncopyableError, Walk, is_record

_EXPORTS = ("_asdict", "to_dict", "tolist", "to_list", "to_pylist", "model_dump")
_SELF_EVIDENT = (bool, float, date, time, timedelta, UUID)
_MAX_SEARCH = 10**9


class ShownWalk(Walk):
    """An object that still shows a match once its attributes are masked becomes masked text."""

    def other(self, value: Any, place: Place) -> Any:
        if isinstance(value, _SELF_EVIDENT):
            return value
        if isinstance(value, Enum):
            return value if (masked := self.visit(value.value, place)) is value.value else masked
        return self._as_shown(value, place)

    def instance(self, value: object, place: Place) -> Any:
        if isinstance(value, Iterator | AsyncIterator):
            raise RedactionError("Cannot redact an open file; return what it holds")
        if isinstance(value, _SELF_EVIDENT):
            return value
        try:
            masked = super().instance(value, place)
        except UncopyableError:
            return self._as_shown(value, place, is_known_to_match=True)
        return self._as_shown(masked, place)

    def _as_shown(self, value: Any, place: Place, *, is_known_to_match: bool = False) -> Any:
        try:
            texts, data = _forms(value)
        except Exception as error:  # its own code has failed, so what it shows is not known
            raise RedactionError(f"Cannot read a {type(value).__name__} to redact it") from error
        found = self._matches_in(data, place)
        if not (found or is_known_to_match) and all(
            self._leaf(text, place) is text for text in texts
        ):
            return value
        text = texts[0] if texts else str(value)
        if len(text) * len(found) > _MAX_SEARCH:
            raise RedactionError(f"Cannot redact so large a {type(value).__name__}; return a list")
        for seen in sorted(found, key=len, reverse=True):
            text = text.replace(seen, found[seen])
        return self._leaf(text, place)

    def _matches_in(self, data: object, place: Place) -> dict[str, str]:
        """Each value that would be masked, and as what. Its text may show it without its name."""
        found: dict[str, str] = {}

        def noting(mask: Callable[[str, Any], str]) -> Callable[[str, Any], str]:
            def note(text: str, where: Any) -> str:
                if (masked := mask(text, where)) is not text:
                    found[text] = masked
                return text

            return note

        if data is not None:
            walk = ShownWalk(noting(self._leaf), noting(self._word), _Noting(self._fields, found))
            walk._open = self._open
            walk.visit(data, place)
        return found


class PromptWalk(ShownWalk):
    """A host's own objects must stay what they are, so only a tool's result may become text."""

    def other(self, value: Any, place: Place) -> Any:
        return super().other(value, place) if _is_in_a_result(place) else value

    def instance(self, value: object, place: Place) -> Any:
        return (ShownWalk if _is_in_a_result(place) else Walk).instance(self, value, place)


def _is_in_a_result(place: Place | None) -> bool:
    while place is not None:
        if place.key == "response" or kind_of(place.holder) == "tool-return":
            return True
        place = place.outer
    return False


class _Noting(Fields):
    def __init__(self, fields: Fields, found: dict[str, str]) -> None:
        self.names, self._fields, self._found = fields.names, fields, found

    def mask(self, name: str, value: object) -> str:
        for each in value.values() if isinstance(value, dict) else [value]:  # it may be a column
            if (mask := self._fields.mask(name, each)) != each and str(each):
                self._found[str(each)] = mask
        return ""


def _forms(value: Any) -> tuple[list[str], object]:
    """The texts and the data that a host may make of it, beyond its attributes."""
    kind = type(value)
    if is_record(value):
        is_computed = getattr(kind, "model_computed_fields", None) or getattr(
            getattr(kind, "__pydantic_decorators__", None), "field_serializers", None
        )
        is_own = getattr(kind.__str__, "__module__", None) not in (None, "pydantic.main")
        return [str(value)] if is_own else [], value.model_dump() if is_computed else None
    export = next((name for name in _EXPORTS if callable(getattr(kind, name, None))), None)
    data = export and getattr(value, export)()
    return [str(value), repr(value)], None if type(data) is kind else data

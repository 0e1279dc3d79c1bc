"""A Python value as the JSON that a schema describes, within limits of size and depth."""

import dataclasses
import math
import sys
from collections import deque
from collections.abc import Iterator, Mapping, Set
from decimal import Decimal
from enum import Enum
from numbers import Integral, Real
from typing import Any, NamedTuple


class Limits(NamedTuple):
    depth: int = 100
    values: int = sys.maxsize
    characters: int = sys.maxsize


class TooLarge(ValueError):
    """A value is past one of its `Limits`."""


class NotFinite(ValueError):
    """NaN or an infinity, which a validator would read as null and so let past any bound."""

    path: tuple[object, ...] = ()


class JsonCopy:
    """One pass over one value. It stops at the first limit that is passed."""

    __slots__ = ("_characters", "_limits", "_values")

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._values = self._characters = 0

    def of(self, value: Any, depth: int = 0) -> Any:
        kind = type(value)
        if kind is str:
            self._characters += len(value)
            if self._characters > self._limits.characters:
                raise TooLarge(f"longer than {self._limits.characters:,} characters")
            return value
        if kind is int or kind is bool or value is None:
            return value
        if kind is float or kind is Decimal:
            if not (math.isfinite(value) if kind is float else value.is_finite()):
                raise NotFinite
            return value
        if depth >= self._limits.depth:
            raise TooLarge(f"nested more than {self._limits.depth} levels deep")
        if kind is not dict and kind is not list:
            plain = _plainer(value)
            if type(plain) is not dict and type(plain) is not list:
                return self.of(plain, depth + 1)
            value = plain
        return self._container(value, depth + 1)

    def _container(self, value: dict[Any, Any] | list[Any], depth: int) -> Any:
        self._values += len(value)
        if self._values > self._limits.values:
            raise TooLarge(f"more than {self._limits.values:,} values")
        copy: Any = value.copy()
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            try:
                copy[key] = self.of(item, depth)
            except NotFinite as error:
                error.path = (key, *error.path)
                raise
        if isinstance(copy, list):
            return copy
        return {self.of(k if type(k) is str else str(_plainer(k))): v for k, v in copy.items()}


def _plainer(value: Any) -> Any:
    """One step nearer to JSON. Fields are named as a model would send them."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, Real | Decimal):
        return int(value) if isinstance(value, Integral) else float(value)
    if isinstance(value, bytes | bytearray):
        return value.decode("latin-1")
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple | Set | deque):
        return list(value)
    if isinstance(value, Iterator):
        return []  # reading it would use it up
    kind = type(value)
    if getattr(kind, "__pydantic_root_model__", False):
        return value.root
    if (fields := getattr(kind, "__pydantic_fields__", None)) is not None:
        named = {_alias(field, name): getattr(value, name, None) for name, field in fields.items()}
        return {**(getattr(value, "__pydantic_extra__", None) or {}), **named}
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(kind)}
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value, fallback=lambda opaque: {})


def _alias(field: Any, name: str) -> str:
    alias = field.validation_alias
    choices = getattr(alias, "choices", [alias])
    return next((choice for choice in choices if isinstance(choice, str)), name)

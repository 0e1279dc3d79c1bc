"""Rewrites the leaves of a nested value, and copies only what holds a changed leaf."""

import copy
import dataclasses
from collections import deque
from collections.abc import (
    AsyncIterator,
    Callable,
    Coroutine,
    Iterable,
    Iterator,
    Mapping,
    MappingView,
)
from enum import Enum
from functools import lru_cache
from io import IOBase
from types import MemberDescriptorType, ModuleType
from typing import Any

from otelmw.core.text import RedactionError
from otelmw.pii.edits import REDACTED, Naming, numbered

MAX_DEPTH = 100

_COLLECTIONS = (list, tuple, set, frozenset, deque)
_DATA = (str, bytes, bytearray, int, Mapping, *_COLLECTIONS)
_VAGUE_KEYS = frozenset({"number", "value", "home", "work", "primary", "secondary"})
_COMMON_KEYS = frozenset(
    """arguments choices completion_tokens content delta finish_reason function id index message
    model name prompt_tokens role text tool_call_id tool_calls type usage""".split()  # noqa: SIM905
)
_BOOKKEEPING = frozenset({"__pydantic_fields_set__", "__weakref__", "__dict__"})


class UncopyableError(RedactionError):
    """An object holds a match, and no masked copy of it can be made."""


class Fields:
    """Names whose whole value is masked. Case, `_` and `-` do not count."""

    naming: Naming | None = None

    def __init__(self, names: Iterable[str]) -> None:
        names = list(names)
        if not all(isinstance(name, str) and _plain(name) for name in names):
            raise ValueError(f"fields must be names of keys or attributes, not {names!r}")
        self.names = frozenset(map(_plain, names))

    def mask(self, name: str, value: object) -> str:
        return REDACTED if self.naming is None else self.naming.of_field(name, value)

    def __contains__(self, name: object) -> bool:
        return bool(self.names) and isinstance(name, str) and _plain(name) in self.names


def _plain(name: str) -> str:
    return name.strip().casefold().replace("_", "").replace("-", "")


NO_FIELDS = Fields(())


def label_under(outer: str, key: object) -> str:
    """What a value is called. `{"phone": {"home": ...}}` still holds a phone number."""
    if not isinstance(key, str):
        return outer
    return f"{outer} {key}"[-40:] if outer and key in _VAGUE_KEYS else key


@dataclasses.dataclass(slots=True)
class Place:
    """Where a value stands: under `key` in `holder`, which stands at `outer`."""

    label: str = ""
    key: object = None
    holder: object = None
    outer: "Place | None" = None


_ROOT = Place()


class Walk:
    """One pass over one value. `leaf` rewrites text values, and `word` keys and numbers."""

    def __init__(
        self, leaf: Callable[[str, Place], str], word: Callable[[str, str], str], fields: Fields
    ) -> None:
        self._leaf, self._word, self._fields = leaf, word, fields
        self._open: set[int] = set()
        # Shared parts are walked once. Keeping the original keeps its id from being reused.
        self._done: dict[tuple[int, str], tuple[object, object]] = {}

    def visit(self, value: Any, place: Place = _ROOT) -> Any:
        kind = type(value)
        if kind is str:
            return self._leaf(value, place)
        if kind is dict or kind is list:
            return self._nested(value, place)
        if value is None or kind is bool or kind is float:
            return value
        if isinstance(value, Enum):
            return self.other(value, place)
        if isinstance(value, str):
            masked = self._leaf(value, place)
            return value if masked is value else str.__new__(type(value), masked)
        if isinstance(value, int):
            return self._number(value, place.label)
        if isinstance(value, bytes | bytearray):
            return self._bytes(value, place)
        if isinstance(value, ModuleType) or (callable(value) and not is_record(value)):
            return self.other(value, place)
        return self._nested(value, place)

    def other(self, value: Any, place: Place) -> Any:
        """An enum's member, a function or a module, which has no parts to rewrite."""
        return value

    def _number(self, value: int, label: str) -> int | str:
        if abs(value) >= 10**30:
            return value
        text = str(value)
        masked = self._word(text, label)
        return value if masked is text else masked

    def _bytes(self, value: bytes | bytearray, place: Place) -> bytes | bytearray:
        try:
            text = value.decode(errors="strict" if 0 in value else "surrogateescape")
        except UnicodeDecodeError:  # an image or the like, in which a match would be chance
            return value
        if place.key in ("signature", "thought_signature", "redactedContent"):
            return value
        masked = self._leaf(text, place)
        return value if masked is text else type(value)(masked.encode(errors="surrogateescape"))

    def _nested(self, value: Any, place: Place) -> Any:
        identity = id(value)
        if done := self._done.get((identity, place.label)):
            return done[1]
        if identity in self._open:
            raise RedactionError(f"Cannot redact a {type(value).__name__} that contains itself")
        if len(self._open) >= MAX_DEPTH:
            raise RedactionError(f"Cannot redact a value nested more than {MAX_DEPTH} levels deep")
        self._open.add(identity)
        if isinstance(value, _COLLECTIONS):
            result = self._collection(value, place)
        elif type(value) is dict or isinstance(value, Mapping):
            result = self._mapping(value, place)
        elif isinstance(value, Iterator | AsyncIterator) and not isinstance(value, IOBase):
            # Reading it would use it up, and whoever serialises it next would read it unmasked.
            raise RedactionError("Cannot redact an iterator; use a list, or `yield` its items")
        elif isinstance(value, Coroutine):
            raise RedactionError("Cannot redact a coroutine; await it in an `async def`")
        elif isinstance(value, MappingView) and isinstance(value, Iterable):
            items = list(value)  # a view cannot be rebuilt, so one that changes becomes a list
            result = value if (masked := self._collection(items, place)) is items else masked
        else:
            result = self.instance(value, place)
        self._open.remove(identity)
        self._done[identity, place.label] = value, result
        return result

    def _child(self, value: object, key: object, holder: object, place: Place) -> Any:
        if value is None:
            return None
        if self._fields.names and key in self._fields:
            mask = self._fields.mask(str(key), value)
            return value if isinstance(value, str) and value == mask else mask
        return self.visit(value, Place(label_under(place.label, key), key, holder, place))

    def _mapping(self, value: Mapping[Any, Any], place: Place) -> Any:
        items: dict[Any, Any] = {}
        changed = False
        for key, item in value.items():
            new_item = self._child(item, key, value, place)
            new_key = key if key in _COMMON_KEYS else self._key(key)
            if isinstance(new_key, str) and new_key in items:
                new_key = numbered(new_key, items, len(items) + 1)
            items[new_key] = new_item
            changed = changed or new_key is not key or new_item is not item
        return _mapping_like(value, items) if changed else value

    def _key(self, key: object) -> object:
        if isinstance(key, str):
            return self._word(key, "")
        return self._number(key, "") if type(key) is int else key

    def _collection(self, value: Any, place: Place) -> Any:
        names = getattr(value, "_fields", None)
        keyed = zip(names, value, strict=True) if names else enumerate(value)
        items = [self._child(item, key, value, place) for key, item in keyed]
        if all(new is old for new, old in zip(items, value, strict=True)):
            return value
        if isinstance(value, list | deque):
            clone = _clone(value)
            clone.clear()
            clone.extend(items)
            return clone
        return value._make(items) if names else type(value)(items)

    def instance(self, value: object, place: Place) -> Any:
        """Any other object, by its attributes."""
        changes = {}
        for name, item in attributes_of(value).items():
            if (new := self._child(item, name, value, place)) is not item:
                changes[name] = new
        if not changes:
            return value
        clone = _clone(value)
        for name, new in changes.items():
            if name in getattr(clone, "__dict__", ()):
                vars(clone)[name] = new
            else:
                object.__setattr__(clone, name, new)
        return clone


def is_record(value: object) -> bool:
    kind = type(value)
    return dataclasses.is_dataclass(kind) or hasattr(kind, "__pydantic_fields__")


@lru_cache(maxsize=1024)
def _slots(kind: type) -> tuple[str, ...]:
    return tuple(
        name
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType) and name not in _BOOKKEEPING
    )


def attributes_of(value: Any) -> dict[str, Any]:
    """An object's state, less the private handles that lead to clients, sessions and locks."""
    state = dict(getattr(value, "__dict__", ()))
    state.update((name, getattr(value, name, None)) for name in _slots(value.__class__))
    if isinstance(value, BaseException):
        state["args"] = value.args
    return {
        name: item
        for name, item in state.items()
        if not name.startswith("_") or isinstance(item, _DATA) or is_record(item)
    }


def _clone(value: Any) -> Any:
    if isinstance(value, BaseException):  # `copy` would call its constructor with `args`
        error = type(value).__new__(type(value), *value.args)
        vars(error).update(vars(value))
        return error
    try:
        clone = copy.copy(value)
    except TypeError as error:
        raise UncopyableError(f"Cannot copy a {type(value).__name__} to redact it") from error
    if clone is value:
        raise UncopyableError(f"Cannot copy a {type(value).__name__} to redact it")
    return clone


def _mapping_like(value: Any, items: dict[Any, Any]) -> Any:
    if type(value) is dict:
        return items
    if isinstance(value, dict):
        clone = _clone(value)
        clone.clear()
        for key, item in items.items():  # `Counter.update` would add
            clone[key] = item
        return clone
    try:  # a shallow copy of any other mapping may share its store with the original
        return type(value)(items)
    except TypeError:
        return items

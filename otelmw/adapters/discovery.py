"""Finds what a wrapped object holds or refers to."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Set
from contextlib import suppress
from itertools import islice
from types import CodeType, FunctionType, MethodType
from typing import Any, TypeVar

from otelmw.core.context import Context

# A longer collection is data, and searching it would slow every call.
_MAX_ITEMS = 100

T = TypeVar("T")
Wanted = Callable[[object], bool]


def reachable(root: object, inside: Callable[[Any], Iterable[object]]) -> list[Any]:
    """`root` and all that `inside` leads to, each once, nearest first. None leads nowhere."""
    found, seen = [root], {id(root), id(None)}
    for member in found:
        for inner in inside(member):
            if id(inner) not in seen:
                seen.add(id(inner))
                found.append(inner)
    return found


@functools.lru_cache(maxsize=1024)
def names_in(code: CodeType) -> tuple[str, ...]:
    """The globals and attributes that code names, also in its lambdas and comprehensions."""
    nested = (each for each in code.co_consts if isinstance(each, CodeType))
    return tuple(dict.fromkeys(code.co_names + sum(map(names_in, nested), ())))


def globals_of(function: FunctionType) -> Iterator[object]:
    return map(function.__globals__.get, names_in(function.__code__))


def closure_of(function: FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            found[name] = cell.cell_contents
    return found


def variables_of(function: FunctionType) -> list[object]:
    return [*globals_of(function), *closure_of(function).values()]


def instance_of(*kinds: type) -> Wanted:
    """By type, since asking a lazy proxy for its class would set it off."""
    wanted = frozenset(kinds)
    return lambda value: not wanted.isdisjoint(type(value).__mro__)


def used_by(function: object, is_wanted: Wanted, given: object = None) -> list[Any]:
    """What `function`, or a helper in its module, names in a closure, a module or `given`.

    No host lists the agents that a tool's own code calls, so that code is searched.
    """
    found, holders = [], []
    names: set[str] = set()
    home = None
    waiting, seen = [given, function], {id(None)}
    while waiting:
        if id(value := waiting.pop()) in seen:
            continue
        seen.add(id(value))
        if is_wanted(value):
            found.append(value)
        elif type(value) is not FunctionType:
            holders.append(value)
            waiting += _held_by(value, names, is_wanted)
        elif (inner := vars(value).get("__wrapped__")) is not None:
            waiting.append(inner)
        elif value.__module__ == (home := home or value.__module__):
            new = set(names_in(value.__code__)) - names
            names |= new
            waiting += variables_of(value)
            waiting += (each for holder in holders for each in _held_by(holder, new, is_wanted))
    return found


def _held_by(value: Any, names: Set[str], is_wanted: Wanted) -> Iterable[object]:
    kind = type(value)
    if kind is MethodType:
        return value.__self__, value.__func__
    if kind is functools.partial:
        return *value.args, *value.keywords.values(), value.func
    if kind in (dict, list, tuple):
        items = list(islice(value.values() if kind is dict else value, _MAX_ITEMS))
        return filter(is_wanted, items)
    own = vars(value) if kind.__dictoffset__ else {}
    return [holder[name] for holder in (vars(kind), own) for name in names if name in holder]


def once_a_run(run: Context | None, key: object, search: Callable[[], list[T]]) -> list[T]:
    """What `search` finds. Each run searches afresh, since variables change."""
    if run is None:
        return search()
    if (found := run.state.get((once_a_run, key))) is None:
        found = run.state[once_a_run, key] = search()
    return found

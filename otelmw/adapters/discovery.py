"""Finds what a wrapped object holds or refers to."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any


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

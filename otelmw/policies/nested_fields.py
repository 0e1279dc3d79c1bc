"""Finds the fields of given names at any depth inside a tool's arguments."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any

from otelmw.core.context import ToolContext

_SCALARS = frozenset({str, int, float, bool, bytes, type(None)})


def nested_fields(ctx: ToolContext, names: Set[str]) -> Iterator[tuple[str, object]]:
    """(name, value) of each such field below the top level, in data, models and dataclasses."""
    waiting = [_parsed(ctx, name, value) for name, value in ctx.arguments.items()]
    seen: dict[int, object] = {}
    while waiting:
        holder = waiting.pop()
        if type(holder) in _SCALARS or id(holder) in seen:
            continue
        seen[id(holder)] = holder
        for name, value in _items(holder):
            if name in names:
                yield name, value
            waiting.append(value)


def _items(holder: Any) -> Iterable[tuple[Any, object]]:
    if isinstance(holder, Mapping):
        return holder.items()
    if isinstance(holder, list | tuple | set | frozenset):
        labels = getattr(holder, "_fields", None)  # a named tuple's
        return zip(labels, holder, strict=True) if labels else enumerate(holder)
    if dataclasses.is_dataclass(holder):
        return [
            (each.name, getattr(holder, each.name, None)) for each in dataclasses.fields(holder)
        ]
    return holder if hasattr(type(holder), "model_fields") else ()  # pydantic yields its fields


def _parsed(ctx: ToolContext, parameter: str, value: object) -> object:
    """Some hosts read text as JSON where the parameter takes more than text."""
    if not isinstance(value, str) or not value.lstrip().startswith(("{", "[")):
        return value
    declared = ((ctx.schema or {}).get("properties") or {}).get(parameter)
    if not isinstance(declared, dict) or declared.get("type") == "string":
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        return value

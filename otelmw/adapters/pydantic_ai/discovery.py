"""Finds the agents that a tool calls. The host has no list of them, so its code is searched."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Set
from itertools import islice
from types import FunctionType, MethodType
from typing import Any

from pydantic_ai import Agent
from pydantic_ai.agent import WrapperAgent

from otelmw.adapters.discovery import names_in, variables_of

# A longer collection is data, and searching it would slow every call.
_MAX_ITEMS = 100


def unwrapped(agent: object) -> Any:
    while issubclass(type(agent), WrapperAgent):
        agent = agent.wrapped  # type: ignore[attr-defined]
    return agent


def agents_used_by(function: object, deps: object = None) -> list[Agent[Any, Any]]:
    """What `function`, or a helper in its module, names in a closure, a module or `deps`."""
    found, holders = [], []
    names: set[str] = set()
    home = None
    waiting, seen = [deps, function], {id(None)}
    while waiting:
        if id(value := waiting.pop()) in seen:
            continue
        seen.add(id(value))
        # By type, since asking a lazy proxy for its class would set it off.
        if _is_agent(value):
            found.append(unwrapped(value))
        elif type(value) is not FunctionType:
            holders.append(value)
            waiting += _held_by(value, names)
        elif (inner := vars(value).get("__wrapped__")) is not None:
            waiting.append(inner)
        elif value.__module__ == (home := home or value.__module__):
            new = set(names_in(value.__code__)) - names
            names |= new
            waiting += variables_of(value)
            waiting += (each for holder in holders for each in _held_by(holder, new))
    return [agent for agent in found if isinstance(agent, Agent)]


def _is_agent(value: object) -> bool:
    return not {Agent, WrapperAgent}.isdisjoint(type(value).__mro__)


def _held_by(value: Any, names: Set[str]) -> Iterable[object]:
    kind = type(value)
    if kind is MethodType:
        return value.__self__, value.__func__
    if kind is functools.partial:
        return *value.args, *value.keywords.values(), value.func
    if kind in (dict, list, tuple):
        items = list(islice(value.values() if kind is dict else value, _MAX_ITEMS))
        return filter(_is_agent, items)
    own = vars(value) if kind.__dictoffset__ else {}
    return [holder[name] for holder in (vars(kind), own) for name in names if name in holder]

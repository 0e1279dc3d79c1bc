"""Follows the tool calls in a reply, until a tool runs or the graph goes on without it."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import ToolMessage

from otelmw.adapters.bypassed import PAUSED, Ending, Requested, answered
from otelmw.adapters.langchain import structure
from otelmw.adapters.langchain.scope import Scope


def expect(scope: Scope, model_call: Any, reply: Any) -> None:
    calls = [*getattr(reply, "tool_calls", ()), *getattr(reply, "invalid_tool_calls", ())]
    if not calls:
        return
    known = scope.tools
    if any(call["name"] not in known for call in calls):
        offered = model_call.options.get("tools") or ()
        known = known.union(*map(structure.declared_names, offered))
    requested = Requested(model_call) if scope.run is None else Requested.of(scope.run)
    for call in calls:
        requested.add(call["id"] or "", call["name"], call["args"], known)
    scope.asked[:] = calls
    if scope.run is None:  # there will be no later chance
        requested.settle()


def take(scope: Scope, call_id: str | None, name: str, arguments: dict[str, Any]) -> str | None:
    """The ID of a tool call. A hand-written node may pass a model's arguments without it."""
    if call_id is None:
        alike = (each for each in scope.asked if (each["name"], each["args"]) == (name, arguments))
        if (call := next(alike, None)) is not None:
            call_id = call["id"]
            scope.asked[:] = [each for each in scope.asked if each is not call]
    if scope.run is not None:
        Requested.of(scope.run).take(call_id)
    return call_id


def settle(scope: Scope, messages: Sequence[Any]) -> None:
    """Record the calls that no tool has taken. `messages` hold any results they got."""
    if scope.run is not None:
        Requested.of(scope.run).settle(functools.partial(_fate, scope, messages))


def _fate(scope: Scope, messages: Sequence[Any], call_id: str) -> Ending | None:
    name = next((call["name"] for call in scope.asked if call["id"] == call_id), None)
    if name not in scope.tools:
        return None  # structured output, which only looks like a tool call
    for message in reversed(messages):
        if isinstance(message, ToolMessage) and message.tool_call_id == call_id:
            return answered(is_error=message.status == "error")
    return PAUSED if scope.paused else None

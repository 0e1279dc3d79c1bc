"""Follows the tool calls in a reply, until a tool runs or the graph goes on without it."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import ToolMessage
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel
from langgraph.types import Command

from otelmw.adapters.bypassed import PAUSED, Ending, Requested, answered, record_unknown
from otelmw.adapters.hooks import hook
from otelmw.adapters.langchain import structure
from otelmw.adapters.langchain.scope import Scope, active_scope
from otelmw.core.context import AgentContext

#: In a run's state: the IDs of the calls in those of its replies that name a tool it lacks.
_UNKNOWN = object()


def expect(scope: Scope, model_call: Any, reply: Any) -> None:
    calls = [*getattr(reply, "tool_calls", ()), *getattr(reply, "invalid_tool_calls", ())]
    if not calls:
        return
    known = scope.tools
    if any(call["name"] not in known for call in calls):
        offered = model_call.options.get("tools") or ()
        if scope.run is not None:
            scope.run.state.setdefault(_UNKNOWN, set()).update(call["id"] for call in calls)
        known = known.union(*map(structure.declared_names, offered))
    requested = Requested(model_call) if scope.run is None else Requested.of(scope.run)
    for call in calls:
        requested.add(call["id"] or "", call["name"], call["args"], known)
    scope.asked[:] = calls
    if scope.run is None:  # there will be no later chance
        requested.settle()


def watch(node: ToolNode) -> None:
    """A tool node may be given calls that came from no chat model."""
    hook(node, "_validate_tool_call", _note_unknown, lambda node: active_scope())


def _note_unknown(scope: Scope, node: ToolNode, validate: Any, call: Any) -> Any:
    refusal = validate(call)
    if refusal is not None and scope.run is not None and not _is_known_of(scope.run, call["id"]):
        record_unknown(scope.binding.plan, call["name"], call["id"])
    return refusal


def _is_known_of(run: AgentContext | None, call_id: str) -> bool:
    """Whether a reply has held this call. A resumed run's was recorded before the pause."""
    while run is not None:
        is_resumed = isinstance(run.native, Pregel) and isinstance(run.messages, Command | None)
        if call_id in run.state.get(_UNKNOWN, ()) or (is_resumed and not run.model_calls):
            return True
        run = run.caller
    return False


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

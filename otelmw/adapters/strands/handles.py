"""Keeps the host's live state out of what middleware judges and telemetry captures as output.

Events carry the whole `invocation_state`, with the model and its key. A result's metrics hold the
messages of every earlier run.
"""

import copy
from collections.abc import Callable
from typing import Any

from strands import Agent
from strands.agent import AgentResult
from strands.multiagent.base import MultiAgentResult, NodeResult

_RESULTS = AgentResult, MultiAgentResult, NodeResult
_HANDLES = frozenset(
    {"edges", "entry_points", "execution_order", "invocation_context", "metrics", "node_history"}
)
# What an event holds before the host adds the invocation's state to it.
_OUTPUT = frozenset(
    {"citation", "current_tool_use", "data", "delta", "init_event_loop", "reasoningText", "type"}
)


class Sealed:
    """Call it for the value. Redaction and capture pass over what can be called."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __call__(self) -> Any:
        return self._value


def sealed(value: Any) -> Any:
    if isinstance(value, _RESULTS):
        return _mapped(value, lambda name, part: (Sealed if name in _HANDLES else sealed)(part))
    if type(value) is not dict:
        return value
    if "init_event_loop" in value or isinstance(value.get("agent"), Agent):
        return _mapped(value, lambda name, part: part if name in _OUTPUT else Sealed(part))
    return _mapped(value, lambda name, part: sealed(part))


def unsealed(value: Any) -> Any:
    if isinstance(value, Sealed):
        return value()
    if type(value) is dict or isinstance(value, _RESULTS):
        return _mapped(value, lambda name, part: unsealed(part))
    return value


def _mapped(holder: Any, change: Callable[[str, Any], Any]) -> Any:
    if isinstance(holder, dict):
        return {name: change(name, part) for name, part in holder.items()}
    changed = copy.copy(holder)
    vars(changed).update(_mapped(vars(holder), change))
    return changed

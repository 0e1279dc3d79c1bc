"""Strands Agents: agents, swarms and graphs, guarded in place."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from strands import Agent
from strands.multiagent import MultiAgentBase
from strands.plugins import Plugin

from otelmw.adapters.binding import Binding
from otelmw.adapters.coverage import Seam
from otelmw.adapters.scope import has_current_span
from otelmw.adapters.strands import agents, structure
from otelmw.core.context import Context
from otelmw.telemetry.twins import declare_twins

_TWINS = frozenset(
    {"chat", "execute_event_loop_cycle", "execute_structured_output", "execute_tool"}
    | {"invoke_graph", "invoke_swarm"}
)


def supports(target: object) -> bool:
    return isinstance(target, Agent | MultiAgentBase)


def seams(target: object) -> Iterator[Seam]:
    return structure.seams(target)


def wrap(target: Any, binding: Binding) -> Any:
    agents.guard(target, binding)
    return target


def native(binding: Binding) -> Plugin:
    """For `Agent(plugins=[...])`."""
    return _Plugin(binding)


class _Plugin(Plugin):
    def __init__(self, binding: Binding) -> None:
        self._binding = binding
        super().__init__()

    @property
    def name(self) -> str:
        return f"otelmw:{id(self):x}"  # an agent takes one plugin of each name

    def init_agent(self, agent: Agent) -> None:
        self._binding.adopt(seams(agent))
        wrap(agent, self._binding)


def _is_twin(name: str, ctx: Context) -> bool:
    if ctx.layer != "agent" or Binding not in ctx.state:
        return False
    is_named = name.partition(" ")[0] in _TWINS or name == f"invoke_agent {ctx.name}"
    return is_named and has_current_span(ctx)


declare_twins("strands.telemetry.tracer", _is_twin)

"""Pydantic AI: agents, guarded in place, and the same guard as a capability."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from pydantic_ai import Agent, RunContext

from otelmw.adapters.binding import Binding
from otelmw.adapters.coverage import Seam
from otelmw.adapters.pydantic_ai import agents, structure
from otelmw.adapters.pydantic_ai.capability import Guard
from otelmw.adapters.pydantic_ai.structure import unwrapped
from otelmw.adapters.scope import has_current_span
from otelmw.core.context import Context
from otelmw.telemetry.twins import declare_twins

# The last two are the names in its older formats.
_RUN_SPANS = ("invoke_agent ", "chat ", "execute_tool ", "agent run", "running ")


def supports(target: object) -> bool:
    return isinstance(unwrapped(target), Agent)


def seams(target: object) -> Iterator[Seam]:
    for member in structure.members(unwrapped(target)):
        yield from structure.seams(member)


def wrap(target: Any, binding: Binding) -> Any:
    agents.guard(unwrapped(target), binding)
    return target


def native(binding: Binding) -> Guard:
    """For `Agent(capabilities=[...])` or `agent.run(capabilities=[...])`."""
    return Guard(binding, agents.hook)


def _is_twin(name: str, ctx: Context) -> bool:
    """The host starts its model and tool spans just outside ours, where the run is current."""
    if ctx.layer == "agent" and isinstance(ctx.native, RunContext):
        is_another = name.startswith("invoke_agent ") and name != f"invoke_agent {ctx.name}"
        if is_another or not name.startswith(_RUN_SPANS):
            return False
    elif not (ctx.layer == "model" and name.startswith("chat ")):
        return False
    return has_current_span(ctx)


declare_twins("pydantic-ai", _is_twin)

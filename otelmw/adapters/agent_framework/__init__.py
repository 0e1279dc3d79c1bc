"""Microsoft Agent Framework: agents and workflows, guarded in place."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import agent_framework as af

from otelmw.adapters.agent_framework import runs, structure
from otelmw.adapters.binding import Binding
from otelmw.adapters.coverage import Seam
from otelmw.adapters.scope import has_current_span
from otelmw.core.context import Context
from otelmw.telemetry.twins import declare_twins

_CONTEXTS = af.AgentContext, af.ChatContext, af.FunctionInvocationContext


def supports(target: object) -> bool:
    return isinstance(target, af.Agent | af.Workflow | af.WorkflowAgent)


def seams(target: object) -> Iterator[Seam]:
    return structure.seams(target)


def wrap(target: Any, binding: Binding) -> Any:
    runs.guard(target, binding)
    return target


def native(binding: Binding) -> list[af.AgentMiddleware | af.ChatMiddleware]:
    """For `Agent(middleware=...)` or `agent.run(middleware=...)`."""
    return [runs.RunHook(binding), runs.NeedsAgent()]


def _is_twin(name: str, ctx: Context) -> bool:
    operation, _, subject = name.partition(" ")
    if operation != ctx.operation or not isinstance(ctx.native, _CONTEXTS):
        return False
    agent = getattr(ctx.native, "agent", None)
    is_named = agent is None or subject == (agent.name or agent.id)
    return is_named and has_current_span(ctx)


declare_twins("agent_framework", _is_twin, keeps_current=True)

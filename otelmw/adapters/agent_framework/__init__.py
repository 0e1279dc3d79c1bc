"""Microsoft Agent Framework: agents and workflows, guarded in place."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import agent_framework as af
from opentelemetry import trace

from otelmw.adapters.agent_framework import runs, structure
from otelmw.adapters.binding import Binding
from otelmw.adapters.coverage import Seam
from otelmw.core.context import Context
from otelmw.telemetry.twins import declare_twins

_CONTEXTS = af.AgentContext, af.ChatContext, af.FunctionInvocationContext


def supports(target: object) -> bool:
    return isinstance(target, af.Agent | af.Workflow | af.WorkflowAgent)


def seams(target: object) -> Iterator[Seam]:
    for member in structure.members(target):
        yield from structure.seams(member)


def wrap(target: Any, binding: Binding) -> Any:
    runs.guard(target, binding)
    return target


def native(binding: Binding) -> list[af.AgentMiddleware]:
    """For `Agent(middleware=...)` or `agent.run(middleware=...)`."""
    return [runs.RunHook(binding)]


def _is_twin(name: str, ctx: Context) -> bool:
    if not isinstance(ctx.native, _CONTEXTS) or name.partition(" ")[0] != ctx.operation:
        return False
    # Under any other span, it belongs to an unwrapped agent that this call has started.
    is_child = trace.get_current_span().get_span_context() == ctx.span.get_span_context()
    if isinstance(ctx.native, af.AgentContext):
        return is_child and name.partition(" ")[2] == (ctx.native.agent.name or ctx.native.agent.id)
    return is_child


declare_twins("agent_framework", _is_twin, keeps_current=True)

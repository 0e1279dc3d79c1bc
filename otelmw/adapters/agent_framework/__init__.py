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


def native(binding: Binding) -> list[af.AgentMiddleware | af.ChatMiddleware]:
    """For `Agent(middleware=...)` or `agent.run(middleware=...)`."""
    return [runs.RunHook(binding), runs.NeedsAgent()]


def _is_twin(name: str, ctx: Context) -> bool:
    operation, _, subject = name.partition(" ")
    if operation != ctx.operation or not isinstance(ctx.native, _CONTEXTS):
        return False
    agent = getattr(ctx.native, "agent", None)
    if agent is not None and subject != (agent.name or agent.id):
        return False
    # Under any other span, it belongs to an unwrapped agent that this call has started.
    ours: trace.SpanContext = ctx.span.get_span_context()
    return trace.get_current_span().get_span_context() == ours


declare_twins("agent_framework", _is_twin, keeps_current=True)

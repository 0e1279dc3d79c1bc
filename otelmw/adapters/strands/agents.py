"""Puts the hooks on an agent, with the host's own middleware outside them."""

from __future__ import annotations

import functools
from typing import Any

from strands import Agent
from strands.hooks import AfterToolCallEvent, AfterToolsEvent, MessageAddedEvent
from strands.middleware import (
    ExecuteToolContext,
    ExecuteToolStage,
    InvokeModelContext,
    InvokeModelStage,
)
from strands.retry import RetryDecision

from otelmw.adapters.binding import Binding
from otelmw.adapters.bypassed import record_unknown
from otelmw.adapters.discovery import once_a_run
from otelmw.adapters.hooks import intercept
from otelmw.adapters.strands import bypassed, models, runs, structure
from otelmw.adapters.strands.scope import binding_of, call_of, raise_swallowed
from otelmw.adapters.strands.tools import GuardedTool
from otelmw.core.signals import Signal

_HOOKED = "_otelmw_hooked"


def guard(root: object, binding: Binding) -> None:
    for member in structure.members(root):
        binding.claim(member)
    _hook_members(root)


def _hook_members(root: object) -> None:
    for member in structure.members_and_called(root):
        if _HOOKED not in vars(member):
            vars(member)[_HOOKED] = True
            runs.hook(member)
            if isinstance(member, Agent):
                _hook_agent(member)


def _hook_agent(agent: Agent) -> None:
    for model in structure.models(agent):
        models.guard(model)
    intercept(agent._middleware_registry, "invoke", functools.partial(_run_stage, agent))
    agent.add_hook(bypassed.message_added, MessageAddedEvent)
    agent.add_hook(bypassed.tool_ended, AfterToolCallEvent)
    agent.add_hook(bypassed.batch_ended, AfterToolsEvent)
    intercept(agent._retry_strategy, "compute_retry_decision", _retry_decision)


def _run_stage(
    agent: Agent, registry: object, invoke: Any, stage: Any, context: Any, terminal: Any
) -> Any:
    """Unlike `add_middleware`, this stays inside the middleware that is added later."""
    if stage is ExecuteToolStage and (binding := binding_of(agent)) is not None:
        return invoke(stage, context, lambda final: terminal(_before_tool(binding, final)))
    if stage is InvokeModelStage:
        return invoke(stage, context, lambda final: terminal(_before_model(final)))
    return invoke(stage, context, terminal)


def _before_model(context: InvokeModelContext) -> InvokeModelContext:
    if (run := call_of(context.agent)) is not None:
        bypassed.settle(run)
        raise_swallowed(run)
    models.guard(context.model)  # a router or middleware may have chosen it
    return context


def _before_tool(binding: Binding, context: ExecuteToolContext) -> ExecuteToolContext:
    tool, call_id = context.tool, context.tool_use["toolUseId"]
    if structure.is_handoff(tool) and call_of(context.agent) is not None:
        return context  # it is recorded as it ends, and agent policies judge its target
    bypassed.take(context.agent, call_id)
    if tool is None:
        record_unknown(binding.plan, context.tool_use["name"], call_id)
        return context
    if tool.tool_type == "structured_output":  # the model's answer, in the form of a call
        return context
    guarded: Any = GuardedTool(binding, context)
    if gaps := structure.builder_gaps(tool):
        binding.refuse_gaps(guarded.ctx, gaps)
    called = once_a_run(guarded.ctx.caller, tool.tool_name, lambda: structure.called_by(tool))
    for agent in (structure.sub_agent(tool), *called):
        if agent is not None and _HOOKED not in vars(agent):  # it came after wrapping
            binding.refuse_gaps(guarded.ctx, structure.seams(agent))
            if guarded.ctx.latched is None:
                _hook_members(agent)
    return context.replace(tool=guarded)


async def _retry_decision(strategy: object, method: Any, event: Any) -> Any:
    """The host repeats neither a verdict nor a call that middleware may have repeated."""
    if (run := call_of(event.agent)) is not None:
        call = run.state.get(models.LAST_CALL)
        is_spent = call is not None and call.error is event.exception and call.chain.repeats
        if is_spent or isinstance(event.exception, Signal):
            return RetryDecision(retry=False)
    return await method(event)

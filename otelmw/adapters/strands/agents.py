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
from otelmw.adapters.hooks import intercept
from otelmw.adapters.strands import bypassed, models, runs, structure
from otelmw.adapters.strands.scope import call_of, raise_swallowed
from otelmw.adapters.strands.tools import GuardedTool
from otelmw.core.signals import Signal


def guard(root: object, binding: Binding) -> None:
    for member in structure.members(root):
        if own := binding.claim(member):
            runs.guard(member, own)
            if isinstance(member, Agent):
                _guard_agent(member, own)


def _guard_agent(agent: Agent, binding: Binding) -> None:
    for model in structure.models(agent):
        models.guard(model)
    intercept(agent._middleware_registry, "invoke", functools.partial(_run_stage, binding))
    agent.add_hook(bypassed.message_added, MessageAddedEvent)
    agent.add_hook(functools.partial(bypassed.tool_ended, binding), AfterToolCallEvent)
    agent.add_hook(bypassed.batch_ended, AfterToolsEvent)
    intercept(agent._retry_strategy, "compute_retry_decision", _retry_decision)


def _run_stage(
    binding: Binding, registry: object, invoke: Any, stage: Any, context: Any, terminal: Any
) -> Any:
    """Unlike `add_middleware`, this stays inside the middleware that is added later."""
    if stage is ExecuteToolStage:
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
    if (agent := structure.sub_agent(tool)) is not None and Binding.on(agent) is None:
        binding.refuse_gaps(guarded.ctx, structure.seams(agent))  # it was added after wrapping
        if guarded.ctx.latched is None:
            guard(agent, binding)
    return context.replace(tool=guarded)


async def _retry_decision(strategy: object, method: Any, event: Any) -> Any:
    """The host repeats neither a verdict nor a call that middleware may have repeated."""
    if (run := call_of(event.agent)) is not None:
        call = run.state.get(models.LAST_CALL)
        is_spent = call is not None and call.error is event.exception and call.chain.repeats
        if is_spent or isinstance(event.exception, Signal):
            return RetryDecision(retry=False)
    return await method(event)

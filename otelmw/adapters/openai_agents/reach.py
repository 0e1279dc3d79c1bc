"""Hooks each agent that a run comes to, with its model, tools and handoffs.

The SDK has no middleware, and tells agents and tools apart by identity, so guarded copies would
not survive a `RunState` or `as_tool`.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

import agents as sdk
from agents._public_agent import get_public_agent

from otelmw.adapters.hooks import hook
from otelmw.adapters.openai_agents import executors, models, tools
from otelmw.adapters.openai_agents.acting import Run, active_run


def guard_agent(agent: Any) -> Any:
    hook(agent, "get_all_tools", _begin_turn, active_run)
    if type(agent) is not sdk.Agent:
        hook(agent, "clone", _clone, active_run)
    return agent


def _clone(run: Run, agent: object, clone: Callable[..., Any], **changes: Any) -> Any:
    """A sandbox agent acts through a clone, which has more tools."""
    return guard_agent(clone(**changes))


async def _begin_turn(
    run: Run, agent: Any, get_all_tools: Callable[..., Awaitable[Any]], *args: Any, **kwargs: Any
) -> Any:
    """The SDK asks for the tools before each model call, and when it resumes."""
    found = await get_all_tools(*args, **kwargs)
    run.next_agent = get_public_agent(agent)
    models.guard(agent.model)
    for tool in found:
        (tools if isinstance(tool, sdk.FunctionTool) else executors).guard(tool)
    for handoff in agent.handoffs:
        if isinstance(handoff, sdk.Handoff):
            hook(handoff, "on_invoke_handoff", _hand_off, active_run)
        elif isinstance(handoff, sdk.Agent):
            guard_agent(handoff)
    return found


async def _hand_off(
    run: Run, handoff: object, choose: Callable[..., Awaitable[Any]], *args: Any
) -> Any:
    return guard_agent(await choose(*args))

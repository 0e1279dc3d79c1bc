"""Finds the agents and models inside a target, and says what middleware can do at each."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from strands import Agent
from strands.models import Model
from strands.multiagent import MultiAgentBase, Swarm

from otelmw.adapters.coverage import ANY_NAME, CALLS, Seam, out_of_reach
from otelmw.adapters.discovery import instance_of, reachable, used_by
from otelmw.adapters.strands import settings

_AGENT_BUILDERS = tuple(f"strands.vended_tools.{name}." for name in ("graph", "subagent", "swarm"))
_SEARCH_DEPTH = 8
_is_member = instance_of(Agent, MultiAgentBase)


def members(root: object) -> list[Any]:
    """`root`, and every agent, swarm and graph that the host can reach from it."""
    return reachable(root, _inside)


def members_and_called(root: object) -> list[Any]:
    return reachable(root, lambda member: [*_inside(member), *_called_by_tools(member)])


def _called_by_tools(member: object) -> list[object]:
    own = tools(member).values() if isinstance(member, Agent) else ()
    return [agent for tool in own for agent in called_by(tool)]


def called_by(tool: object) -> list[Any]:
    """The agents, swarms and graphs that a tool's own code names."""
    return [] if is_handoff(tool) else used_by(getattr(tool, "_tool_func", None), _is_member)


def _inside(member: object) -> Iterable[object]:
    if isinstance(member, Agent):
        summariser = getattr(member.conversation_manager, "summarization_agent", None)
        return [summariser, *map(sub_agent, tools(member).values())]
    return [getattr(node, "executor", None) for node in getattr(member, "nodes", {}).values()]


def tools(agent: Any) -> dict[str, Any]:
    return {**agent.tool_registry.registry, **agent.tool_registry.dynamic_tools}


def sub_agent(tool: Any) -> object:
    """The agent behind an `as_tool()` tool."""
    return getattr(tool, "agent", None) if tool.tool_type == "agent" else None


def is_handoff(tool: object) -> bool:
    """Whether a swarm has made this tool. Its name alone would exempt an application's too."""
    return getattr(getattr(tool, "_tool_func", None), "__module__", None) == Swarm.__module__


def name_of(member: object) -> str:
    return getattr(member, "name", None) or getattr(member, "id", None) or type(member).__name__


def models(agent: Agent) -> list[Model]:
    """The agent's models, and those given to its router, context manager and other plugins."""
    level: list[Any] = [agent.model, agent.aux_model]
    level += agent._plugin_registry, agent._intervention_registry
    seen: dict[int, object] = {}
    for _ in range(_SEARCH_DEPTH):
        fresh = {id(each): each for each in level if id(each) not in seen}
        seen |= fresh
        level = [part for each in fresh.values() for part in _parts(each)]
    return [each for each in seen.values() if isinstance(each, Model)]


def _parts(holder: object) -> Iterable[object]:
    if isinstance(holder, dict):
        return holder.values()
    if isinstance(holder, list | tuple):
        return holder
    is_hosts = any(kind.__module__.startswith("strands.") for kind in type(holder).__mro__)
    if is_hosts and not isinstance(holder, Agent | Model | MultiAgentBase):
        return getattr(holder, "__dict__", {}).values()
    return ()


def seams(root: object) -> Iterator[Seam]:
    for member in members_and_called(root):
        name = name_of(member)
        yield Seam("agent", name)
        if isinstance(member, Agent):
            yield from _models_and_tools(member, name)
        elif not isinstance(member, MultiAgentBase):
            yield from out_of_reach(f"{type(member).__name__} takes no middleware", CALLS)


def _models_and_tools(agent: Agent, name: str) -> Iterator[Seam]:
    for model in models(agent):
        config = settings.config_of(model)
        yield Seam("model", settings.model_name(config) or ANY_NAME)
        yield from settings.hosted_tools(config, name)
    for tool in tools(agent).values():
        if not is_handoff(tool):
            yield Seam("tool", tool.tool_name, agent=name)
        yield from builder_gaps(tool)


def builder_gaps(tool: Any) -> list[Seam]:
    if not str(tool.__module__).startswith(_AGENT_BUILDERS):
        return []
    return out_of_reach(f"the tool {tool.tool_name} builds agents of its own at run time")

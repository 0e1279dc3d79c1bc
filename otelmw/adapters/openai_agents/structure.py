"""Finds the agents that a run can reach, and says what middleware can do at each."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import agents as sdk
from agents import Runner

from otelmw.adapters.coverage import ANY_NAME, Seam, out_of_reach
from otelmw.adapters.discovery import instance_of, reachable, used_by
from otelmw.adapters.tool_calls import hosted_tool

_GUARDED = sdk.FunctionTool, sdk.CustomTool, sdk.LocalShellTool, sdk.ApplyPatchTool
_is_agent = instance_of(sdk.Agent)


def members(root: sdk.Agent[Any]) -> list[sdk.Agent[Any]]:
    """`root`, and the sub-agents and handoff targets that are known before it runs."""
    return reachable(root, _inside)


def _inside(agent: sdk.Agent[Any]) -> list[sdk.Agent[Any]]:
    called = (getattr(tool, "_agent_instance", None) for tool in agent.tools)
    others = (*called, *map(_target, agent.handoffs))
    return [other for other in others if isinstance(other, sdk.Agent)]


def _target(handoff: object) -> object:
    reference = getattr(handoff, "_agent_ref", None)
    return handoff if reference is None else reference()


def seams(root: sdk.Agent[Any]) -> Iterator[Seam]:
    for agent in members(root):
        yield from _own_seams(agent)
        for tool in agent.tools:
            yield from plain_runs(tool)


def _own_seams(agent: sdk.Agent[Any]) -> Iterator[Seam]:
    yield Seam("agent", agent.name)
    yield Seam("model", model_name(agent.model) or ANY_NAME)
    yield from (Seam("tool", name, agent=agent.name) for name in guarded_names(agent.tools))
    yield from gaps(agent.tools, agent.name)
    if agent.mcp_servers:
        yield Seam("tool", ANY_NAME)


def plain_runs(tool: Any) -> list[Seam]:
    """What a tool's own code runs with the SDK's `Runner`, which no hook can get around."""
    function = getattr(tool, "__wrapped__", None)
    if not used_by(function, lambda value: value is Runner):
        return []
    why = f"the tool {tool.name} uses the plain Runner; call the wrapped one there"
    agents = (member for agent in used_by(function, _is_agent) for member in members(agent))
    found = (seam for agent in agents for seam in _own_seams(agent))
    gaps = [dataclasses.replace(seam, allows=frozenset(), why=why) for seam in found]
    return gaps or out_of_reach(why)


def model_name(model: object) -> str | None:
    name = getattr(model, "model", model)
    return name if isinstance(name, str) else None


def guarded_names(tools: Iterable[Any]) -> list[str]:
    return [getattr(tool, "qualified_name", tool.name) for tool in tools if _is_guarded(tool)]


def gaps(tools: Iterable[Any], agent: str) -> list[Seam]:
    return [_gap(tool, agent) for tool in tools if not _is_guarded(tool) and _acts(tool)]


def _is_guarded(tool: object) -> bool:
    return isinstance(tool, _GUARDED) or (isinstance(tool, sdk.ShellTool) and bool(tool.executor))


def _acts(tool: object) -> bool:
    """A tool search only shows the model more of the agent's tools."""
    return not isinstance(tool, sdk.ToolSearchTool)


def _gap(tool: Any, agent: str) -> Seam:
    if isinstance(tool, sdk.ComputerTool):
        why = "a computer action is answered with a screenshot, which cannot carry a refusal"
        return Seam("tool", tool.trace_name, frozenset(), why, agent)
    if isinstance(tool, sdk.HostedMCPTool):
        return hosted_tool(tool.tool_config["server_label"], agent)
    return hosted_tool(tool.name, agent)

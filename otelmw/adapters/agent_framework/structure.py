"""Finds the agents inside an agent or workflow, and says what middleware can do at each."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import agent_framework as af

from otelmw.adapters.coverage import ANY_NAME, CALLS, Seam, out_of_reach
from otelmw.adapters.discovery import instance_of, reachable, used_by
from otelmw.adapters.tool_calls import external_tool, hosted_name, hosted_tool

_HOOKABLE = af.ChatMiddlewareLayer, af.BaseChatClient
_is_member = instance_of(af.Agent, af.Workflow, af.WorkflowAgent)


def members(root: object) -> list[Any]:
    """`root`, and every agent and workflow that the host can reach from it."""
    return reachable(root, _inside)


def _called_by_tools(member: object) -> list[object]:
    tools = member.default_options.get("tools", ()) if isinstance(member, af.Agent) else ()
    return [agent for tool in tools for agent in called_by(tool)]


def called_by(tool: object) -> list[Any]:
    """The agents and workflows that a tool's own code names."""
    return used_by(getattr(tool, "func", None), _is_member)


def _inside(member: object) -> Iterable[object]:
    if isinstance(member, af.Agent):
        return map(sub_agent, member.default_options.get("tools", ()))
    if isinstance(member, af.WorkflowAgent):
        return [member.workflow]
    if isinstance(member, af.Workflow):
        executors = member.get_executors_list()
        return [getattr(each, key, None) for each in executors for key in ("agent", "workflow")]
    return ()


def sub_agent(tool: object) -> object:
    """The agent behind an `as_tool()` tool."""
    return getattr(tool, "_wrapped_agent", None)


def name_of(member: Any) -> str:
    if isinstance(member, af.Workflow):  # its default name holds a random ID
        return "workflow" if member.name.startswith("WorkflowBuilder-") else member.name
    return getattr(member, "name", None) or "agent"


def seams(root: object) -> Iterator[Seam]:
    for member in reachable(root, lambda each: [*_inside(each), *_called_by_tools(each)]):
        if not isinstance(member, af.WorkflowAgent):
            yield from _own_seams(member)


def _own_seams(member: Any) -> Iterator[Seam]:
    name = name_of(member)
    if isinstance(member, af.Workflow):
        yield Seam("agent", name)
    elif isinstance(member, af.Agent):
        yield Seam("agent", name)
        yield from _model_and_tools(member, name)
    else:
        why = f"{type(member).__name__} takes no middleware"
        yield Seam("agent", name, frozenset(), why)
        yield from out_of_reach(why, CALLS)


def _model_and_tools(agent: af.Agent[Any], name: str) -> Iterator[Seam]:
    client = agent.client
    yield from client_gaps(agent)
    if isinstance(client, _HOOKABLE):
        yield Seam("model", agent.default_options.get("model") or ANY_NAME)
    tools = [*agent.default_options.get("tools", ())]
    for server in agent.mcp_tools:
        tools += server.functions
        if not server.functions:
            yield Seam("tool", ANY_NAME)
    yield from tool_gaps(client, tools, name)
    yield from (Seam("tool", tool.name, agent=name) for tool in tools if _runs(client, tool))


def client_gaps(agent: Any) -> Iterator[Seam]:
    client = getattr(agent, "client", None)
    if not isinstance(client, _HOOKABLE):
        why = "the chat client is no BaseChatClient"
        yield Seam("model", ANY_NAME, frozenset(), why)
        if not isinstance(client, af.FunctionInvocationLayer):
            yield Seam("tool", ANY_NAME, frozenset(), why)


def tool_gaps(client: object, tools: Iterable[Any], agent: str) -> list[Seam]:
    return [_gap(tool, agent) for tool in tools if not _runs(client, tool)]


def _runs(client: object, tool: object) -> bool:
    is_callable = isinstance(tool, af.FunctionTool) and not tool.declaration_only
    return is_callable and isinstance(client, af.FunctionInvocationLayer)


def _gap(tool: Any, agent: str) -> Seam:
    if isinstance(tool, af.FunctionTool):
        return external_tool(tool.name, agent)
    return hosted_tool(hosted_name(tool), agent)

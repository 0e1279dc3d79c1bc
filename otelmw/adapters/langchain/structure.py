"""Finds the subgraphs, models and tools of a graph, and says what middleware can do at each."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Collection, Iterable, Iterator
from types import FunctionType, MethodType
from typing import Any

from langchain_core.language_models import BaseChatModel, BaseLLM
from langchain_core.runnables import Runnable, RunnableBinding
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel
from langgraph.pregel.protocol import PregelProtocol

from otelmw.adapters.coverage import ANY_NAME, CALLS, Seam, out_of_reach
from otelmw.adapters.discovery import closure_of, globals_of
from otelmw.adapters.tool_calls import hosted_name, hosted_tool

_FUNCTION_TYPES = ("function", "custom", "namespace")
_FUNCTION_KEYS = frozenset({"name", "function_declarations", "toolSpec", "cachePoint"})
# Larger collections are an application's data.
_MAX_ITEMS = 1000


def members(root: Any) -> Iterator[tuple[Any, Any]]:
    """Everything that can be reached from a graph, each with the innermost graph that holds it."""
    seen: dict[int, object] = {}
    waiting = [(root, root)]
    while waiting:
        member, graph = waiting.pop()
        if id(member) not in seen:
            seen[id(member)] = member
            graph = member if isinstance(member, Pregel) else graph
            waiting += ((each, graph) for each in reversed(list(_inside(member))))
            yield member, graph


def seams(member: Any, graph: Any) -> Iterator[Seam]:
    if isinstance(member, Pregel):
        yield Seam("agent", graph.name)
    elif isinstance(member, PregelProtocol):
        why = f"{member.get_name()} is a remote graph"
        yield Seam("agent", member.get_name(), frozenset(), why)
        yield from out_of_reach(why, CALLS)
    elif isinstance(member, BaseChatModel):
        yield Seam("model", member._get_ls_params().get("ls_model_name") or ANY_NAME)
    elif isinstance(member, BaseLLM):
        yield plain_model(member._get_ls_params().get("ls_model_name") or "unknown")
    elif isinstance(member, BaseTool):
        yield Seam("tool", member.name, agent=graph.name)
    elif isinstance(member, RunnableBinding):
        yield from hosted_tools(member.kwargs.get("tools") or (), tool_names(graph), graph.name)
    elif isinstance(member, FunctionType) and member.__module__ == "langchain.agents.factory":
        offered = closure_of(member).get("default_tools", ())
        yield from hosted_tools(offered, tool_names(graph), graph.name)


def plain_model(name: str) -> Seam:
    return Seam("model", name, frozenset(), "it is not a chat model")


def _inside(member: Any) -> Iterable[Any]:
    if isinstance(member, Pregel):
        return [node.bound for node in member.nodes.values()]
    if isinstance(member, ToolNode):
        return member.tools_by_name.values()
    if isinstance(member, BaseChatModel | BaseLLM):
        return ()
    if isinstance(member, FunctionType):
        return _named_by(member)
    if isinstance(member, MethodType):
        return [member.__func__, *getattr(member.__self__, "__dict__", {}).values()]
    if isinstance(member, functools.partial):
        return [member.func, *member.args, *member.keywords.values()]
    if isinstance(member, dict | list | tuple) and len(member) <= _MAX_ITEMS:
        return member.values() if isinstance(member, dict) else member
    if isinstance(member, Runnable) or (callable(member) and not isinstance(member, type)):
        return getattr(member, "__dict__", {}).values()
    return ()


def _named_by(function: FunctionType) -> list[Any]:
    """What a function refers to, less the functions of other modules."""
    named = globals_of(function)
    home = function.__module__
    own = (each for each in named if not inspect.isfunction(each) or each.__module__ == home)
    return [*closure_of(function).values(), *own]


def tool_names(graph: Any) -> set[str]:
    """The tools of the graph's own tool nodes."""
    nodes = (node.bound for node in graph.nodes.values())
    return {name for node in nodes if isinstance(node, ToolNode) for name in node.tools_by_name}


def declared_names(tool: Any) -> Collection[str]:
    """The functions in one entry of a request's `tools`, in any provider's form."""
    if not isinstance(tool, dict):
        return [getattr(tool, "name", None) or getattr(tool, "__name__", "")]
    if several := tool.get("function_declarations") or tool.get("tools"):
        return [name for each in several for name in declared_names(each)]
    return [(tool.get("function") or tool.get("toolSpec") or tool).get("name", "")]


def hosted_tools(tools: Iterable[Any], local: Collection[str], agent: str) -> list[Seam]:
    """Some tools that a provider defines, such as a shell, run in the graph all the same."""
    names = [hosted_name(tool) for tool in tools if isinstance(tool, dict) and _is_built_in(tool)]
    return [hosted_tool(name, agent) for name in names if name not in local]


def _is_built_in(tool: dict[str, Any]) -> bool:
    kind = tool.get("type")
    return kind not in _FUNCTION_TYPES if kind else _FUNCTION_KEYS.isdisjoint(tool)

"""What `wrap` takes, what its nodes hold, and what middleware can do at each."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import FunctionType
from typing import Any

from langchain_core.language_models import BaseChatModel, BaseLLM
from langchain_core.runnables import Runnable, RunnableBinding
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel
from langgraph.pregel.protocol import PregelProtocol

from otelmw.adapters import base
from otelmw.adapters.base import Plan, Seam
from otelmw.adapters.langchain_core.model_call import hosted_tools
from otelmw.adapters.langchain_core.models import plain_model
from otelmw.adapters.langchain_core.tools import schema_of


def supports(target: object) -> bool:
    return isinstance(target, Pregel)


wrap = base.bind


def native(plan: Plan) -> list[Any]:
    """For `create_agent(middleware=...)`."""
    from otelmw.adapters.langchain.middleware import PipelineMiddleware

    return [PipelineMiddleware(plan)]


def copied(plan: Plan, graph: Any, copy: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Copies stay guarded, such as those that `with_config` makes."""
    made, own = copy(*args, **kwargs), base.own_plan(graph)
    return made if own is None else wrap(made, own)


def tool_names(graph: Any) -> set[str]:
    """The tools of the graph's own tool nodes."""
    nodes = (node.bound for node in graph.nodes.values())
    return {name for node in nodes if isinstance(node, ToolNode) for name in node.tools_by_name}


def seams(root: Any) -> Iterator[Seam]:
    for graph in base.reachable(root, lambda graph: filter(supports, _members(graph))):
        yield Seam("agent", graph.name)
        for member in _members(graph):
            yield from _seams(member, graph)


def _members(graph: Any) -> list[Any]:
    nodes = [node.bound for node in graph.nodes.values()]
    return base.reachable(nodes, lambda member: nodes if member is nodes else _inside(member))[1:]


def _inside(member: Any) -> Iterable[Any]:
    if isinstance(member, ToolNode):
        return member.tools_by_name.values()
    if isinstance(member, BaseChatModel | BaseLLM | BaseTool | PregelProtocol):
        return ()
    if isinstance(member, FunctionType):  # `create_agent` keeps its model only in a closure
        held = _closure(member).values()
        return (each for each in held if isinstance(each, Runnable) or _is_factorys(each))
    return vars(member).values() if Runnable in type(member).__mro__ else ()


def _seams(member: Any, graph: Any) -> Iterator[Seam]:
    if isinstance(member, PregelProtocol) and not supports(member):
        why = f"{member.get_name()} is a remote graph"
        yield Seam("agent", member.get_name(), frozenset(), why)
        yield from base.out_of_reach(why, base.CALLS)
    elif isinstance(member, BaseChatModel):
        yield Seam("model", member._get_ls_params().get("ls_model_name") or base.ANY_NAME)
    elif isinstance(member, BaseLLM):
        yield plain_model(member)
    elif isinstance(member, BaseTool):
        yield Seam("tool", member.name, agent=graph.name, schema=partial(schema_of, member))
    elif isinstance(member, RunnableBinding):
        yield from hosted_tools(member.kwargs.get("tools") or (), tool_names(graph), graph.name)
    elif _is_factorys(member):
        offered = _closure(member).get("default_tools", ())
        yield from hosted_tools(offered, tool_names(graph), graph.name)


def _is_factorys(member: object) -> bool:
    return isinstance(member, FunctionType) and member.__module__ == "langchain.agents.factory"


def _closure(function: FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            found[name] = cell.cell_contents
    return found

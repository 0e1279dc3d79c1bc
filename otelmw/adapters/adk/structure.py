"""Finds the agents and tools under a root, and says what middleware can do at each."""

from __future__ import annotations

from collections.abc import Iterator
from types import FunctionType
from typing import Any

from google.adk.agents import BaseAgent, LlmAgent, LoopAgent, ParallelAgent, SequentialAgent
from google.adk.code_executors import BuiltInCodeExecutor
from google.adk.models.llm_request import LlmRequest
from google.adk.runners import Runner
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.base_toolset import BaseToolset
from google.adk.workflow import BaseNode, FunctionNode, Workflow

from otelmw.adapters.coverage import ANY_NAME, CALLS, Seam, out_of_reach
from otelmw.adapters.discovery import instance_of, reachable, used_by, variables_of
from otelmw.adapters.tool_calls import hosted_tool
from otelmw.core.middleware import ABILITIES
from otelmw.core.signals import Layer

#: The tool name under which a code executor's runs are recorded.
EXECUTE_CODE = "execute_code"

LIVE = tuple(
    Seam(layer, ANY_NAME, frozenset(), "only in live mode, which is one open stream", on_use=True)
    for layer in CALLS
)

# Classes go by name, since importing some of them needs packages that ADK leaves optional.
# A hosted tool is named by its field in a request, which is all that a model call shows of it.
_HOSTED = {
    "EnterpriseWebSearchTool": "enterprise_web_search",
    "GoogleMapsGroundingTool": "google_maps",
    "GoogleSearchTool": "google_search",
    "UrlContextTool": "url_context",
    "VertexAiSearchTool": "retrieval",
}
_CALLS_OF_THEIR_OWN: dict[str, tuple[Layer, ...]] = {
    "AntigravityAgent": CALLS,
    "ClassifierNode": ("model",),
    "LangGraphAgent": CALLS,
    "ManagedAgent": CALLS,
    "RemoteA2aAgent": CALLS,
}
_LOCAL_FIELDS = ("function_declarations", "computer_use")
_SEQUENCERS = (SequentialAgent, ParallelAgent, LoopAgent)
_is_runnable = instance_of(BaseNode, Runner)


def by_class(table: dict[str, Any], instance: object) -> Any:
    """The entry for the nearest of an object's classes, or None."""
    for kind in type(instance).__mro__:
        if kind.__name__ in table:
            return table[kind.__name__]
    return None


def members(root: BaseNode) -> list[BaseNode]:
    """`root`, and every agent and workflow node that ADK can reach from it."""
    return reachable(root, _inside)


def members_and_called(root: BaseNode) -> list[BaseNode]:
    return reachable(root, lambda member: [*_inside(member), *_called_by_tools(member)])


def _called_by_tools(member: BaseNode) -> list[BaseNode]:
    tools = member.tools if isinstance(member, LlmAgent) else ()
    return [agent for tool in tools for agent in called_by(tool)]


def called_by(tool: object) -> list[BaseNode]:
    """The agents that a tool's own code names, and may run under another runner."""
    function = getattr(tool, "func", None) if isinstance(tool, BaseTool | BaseToolset) else tool
    found = used_by(function, _is_runnable)
    return [each.agent if isinstance(each, Runner) else each for each in found]


def _inside(member: BaseNode) -> Iterator[object]:
    if isinstance(member, Workflow):
        yield from map(delegate, member.graph.nodes if member.graph else ())
    elif isinstance(member, FunctionNode):
        if isinstance(function := member._unwrapped_func, FunctionType):
            yield from map(delegate, variables_of(function))  # it may pass them to `run_node`
    elif type(member) is LlmAgent:
        yield from member.sub_agents
        yield from map(delegate, member.tools)
    else:  # a subclass may keep its agents in any field
        for name, value in {**vars(member), **(member.__pydantic_private__ or {})}.items():
            if name != "parent_agent":
                held = value.values() if isinstance(value, dict) else value
                yield from map(delegate, held if isinstance(value, dict | list) else [value])


def delegate(tool: object) -> BaseNode | None:
    """The agent or workflow that a tool runs."""
    if isinstance(tool, BaseTool):
        tool = getattr(tool, "agent", None) or getattr(tool, "node", None)
    return tool if BaseNode in type(tool).__mro__ else None  # type: ignore[return-value]


def seams(member: Any, *, has_runner: bool) -> Iterator[Seam]:
    yield from foreign_gaps(member)
    if isinstance(member, LlmAgent):
        yield Seam("agent", member.name)
        yield from _models(member)
        yield from _tools(member)
    elif isinstance(member, BaseAgent):
        is_covered = has_runner or isinstance(member, _SEQUENCERS)
        yield Seam("agent", member.name) if is_covered else unheld(member.name)
    elif isinstance(tool := getattr(member, "tool", None), BaseTool):
        yield Seam("tool", tool.name)


def unheld(name: str) -> Seam:
    why = "only an LlmAgent's answer can be held back, or that of a wrapped Runner"
    return Seam("agent", name, ABILITIES - {"replace"}, why)


def unseen(name: str) -> Seam:
    return Seam("agent", name, frozenset(), "code starts this agent at run time; wrap it too")


def latecomer(name: str) -> list[Seam]:
    return out_of_reach(f"{name} was added after its parent was wrapped; wrap the parent again")


def foreign_gaps(member: object) -> list[Seam]:
    why = f"a {type(member).__name__} makes its calls outside ADK"
    return out_of_reach(why, by_class(_CALLS_OF_THEIR_OWN, member) or ())


def _models(agent: LlmAgent) -> Iterator[Seam]:
    for model in getattr(agent.model, "models", [agent.model]):
        name = model if isinstance(model, str) else model.model
        yield Seam("model", name.rpartition("/")[2] or ANY_NAME)


def _tools(agent: LlmAgent) -> Iterator[Seam]:
    for tool in agent.tools:
        if isinstance(tool, BaseToolset):
            yield Seam("tool", ANY_NAME)
        elif hosted := by_class(_HOSTED, tool):
            yield hosted_tool(hosted, agent.name)
        elif is_task(tool):
            yield _task_gap(tool, agent.name)
        else:
            name = getattr(tool, "name", None) or getattr(tool, "__name__", ANY_NAME)
            yield Seam("tool", str(name), agent=agent.name)
    if isinstance(agent.code_executor, BuiltInCodeExecutor):
        yield hosted_tool("code_execution", agent.name)
    elif agent.code_executor is not None:
        yield Seam("tool", EXECUTE_CODE, agent=agent.name)


def is_task(tool: object) -> bool:
    return getattr(tool, "_defers_response", False) and delegate(tool) is not None


def _task_gap(tool: Any, agent: str) -> Seam:
    why = "ADK starts a task-mode sub-agent without running its tool"
    return Seam("tool", tool.name, frozenset(), why, agent)


def request_gaps(request: LlmRequest, agent: str) -> list[Seam]:
    gaps = [_task_gap(tool, agent) for tool in request.tools_dict.values() if is_task(tool)]
    for tool in request.config.tools or ():
        for name, value in vars(tool).items():
            if value is not None and name not in _LOCAL_FIELDS:
                gaps.append(hosted_tool(name, agent))
    return gaps

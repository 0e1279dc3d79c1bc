"""What `wrap` takes, the agents and tools under it, and what middleware can do at each."""

import functools
from collections.abc import Iterator
from typing import Any

from google.adk.agents import BaseAgent, LlmAgent, LoopAgent, ParallelAgent, SequentialAgent
from google.adk.code_executors import BuiltInCodeExecutor
from google.adk.models.llm_request import LlmRequest
from google.adk.runners import Runner
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.base_toolset import BaseToolset
from google.adk.tools.function_tool import FunctionTool
from google.adk.workflow import BaseNode, Workflow

from otelmw.adapters import base
from otelmw.adapters.base import Schema, Seam

#: The tool name under which a code executor's runs are recorded.
EXECUTE_CODE = "execute_code"

LIVE = tuple(
    Seam(
        layer,
        base.ANY_NAME,
        frozenset(),
        "only in live mode, which is one open stream",
        on_use=True,
    )
    for layer in base.CALLS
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
_CALLS_ELSEWHERE = {
    "ClassifierNode": base.CALLS[:1],
    **dict.fromkeys(("AntigravityAgent", "ManagedAgent", "RemoteA2aAgent"), base.CALLS),
}
_LOCAL_FIELDS = ("function_declarations", "computer_use")
_SEQUENCERS = (SequentialAgent, ParallelAgent, LoopAgent)


def supports(target: object) -> bool:
    return isinstance(target, Runner | BaseAgent)


wrap = base.bind


def by_class(table: dict[str, Any], instance: object) -> Any:
    """The entry for the nearest of an object's classes, or None."""
    for kind in type(instance).__mro__:
        if kind.__name__ in table:
            return table[kind.__name__]
    return None


def _inside(member: BaseNode) -> list[object]:
    if isinstance(member, Workflow):
        return [_delegate(node) for node in (member.graph.nodes if member.graph else ())]
    return [*getattr(member, "sub_agents", ()), *map(_delegate, getattr(member, "tools", ()))]


def _delegate(tool: object) -> object:
    """The agent or workflow that a tool runs."""
    if isinstance(tool, BaseTool):
        tool = getattr(tool, "agent", None) or getattr(tool, "node", None)
    return tool if BaseNode in type(tool).__mro__ else None


def seams(target: Any) -> Iterator[Seam]:
    root = target.agent if isinstance(target, Runner) else target
    yield Seam("agent", root.name)
    for member in base.reachable(root, _inside):
        yield from own_seams(member)
    if root is target and root.parent_agent and not isinstance(root, (LlmAgent, *_SEQUENCERS)):
        yield unheld(root.name)
    yield from LIVE


def own_seams(member: Any) -> Iterator[Seam]:
    if layers := by_class(_CALLS_ELSEWHERE, member):
        yield from base.out_of_reach(
            f"a {type(member).__name__} makes its calls outside ADK", layers
        )
    if isinstance(member, BaseAgent):
        yield Seam("agent", member.name)
    elif isinstance(tool := getattr(member, "tool", None), BaseTool):
        yield Seam("tool", tool.name)
    if isinstance(member, LlmAgent):
        yield from _models(member)
        yield from _tools(member)


def schema_of(tool: Any) -> Schema | None:
    declaration = (tool if isinstance(tool, BaseTool) else FunctionTool(tool))._get_declaration()
    if declaration is None or declaration.parameters is None:
        return declaration.parameters_json_schema if declaration else None
    schema = declaration.parameters.json_schema
    return schema.model_dump(mode="json", by_alias=True, exclude_none=True)


def unheld(name: str) -> Seam:
    why = "only an LlmAgent's answer can be held back, or that of a runner's root"
    return Seam("agent", name, base.ABILITIES - {"replace"}, why)


def _models(agent: LlmAgent) -> Iterator[Seam]:
    for model in getattr(agent.model, "models", [agent.model]):
        name = model if isinstance(model, str) else model.model
        yield Seam("model", name.rpartition("/")[2] or base.ANY_NAME)


def _tools(agent: LlmAgent) -> Iterator[Seam]:
    for tool in agent.tools:
        if isinstance(tool, BaseToolset):
            yield Seam("tool", base.ANY_NAME)
        elif hosted := by_class(_HOSTED, tool):
            yield base.hosted_tool(hosted, agent.name)
        elif is_task(tool):
            yield _task_gap(tool, agent.name)
        else:
            name = getattr(tool, "name", None) or getattr(tool, "__name__", base.ANY_NAME)
            yield Seam(
                "tool", str(name), agent=agent.name, schema=functools.partial(schema_of, tool)
            )
    if isinstance(agent.code_executor, BuiltInCodeExecutor):
        yield base.hosted_tool("code_execution", agent.name)
    elif agent.code_executor is not None:
        yield Seam("tool", EXECUTE_CODE, agent=agent.name)


def is_task(tool: object) -> bool:
    return getattr(tool, "_defers_response", False) and _delegate(tool) is not None


def _task_gap(tool: Any, agent: str) -> Seam:
    why = "ADK starts a task-mode sub-agent without running its tool"
    return Seam("tool", tool.name, frozenset(), why, agent)


def request_gaps(request: LlmRequest, agent: str) -> list[Seam]:
    gaps = [_task_gap(tool, agent) for tool in request.tools_dict.values() if is_task(tool)]
    for tool in request.config.tools or ():
        for name, value in vars(tool).items():
            if value is not None and name not in _LOCAL_FIELDS:
                gaps.append(base.hosted_tool(name, agent))
    return gaps

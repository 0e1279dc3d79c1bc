"""What `wrap` takes, and what middleware can do at each of its calls."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from inspect import isroutine
from typing import Any

from pydantic_ai import (
    Agent,
    CombinedToolset,
    ExternalToolset,
    FunctionToolset,
    NativeOutput,
    PrefixedToolset,
    PromptedOutput,
    RenamedToolset,
    ToolDefinition,
    ToolOutput,
    WrapperToolset,
)
from pydantic_ai.agent import WrapperAgent
from pydantic_ai.capabilities import AbstractCapability, WrapperCapability
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.native_tools import AbstractNativeTool

from otelmw.adapters import base
from otelmw.adapters.base import Plan, Seam

REALTIME = Seam(
    "model", base.ANY_NAME, frozenset(), "a realtime session has no model calls to guard"
)
OUTPUT_UNION = Seam(
    "tool",
    base.ANY_NAME,
    frozenset({"observe"}),
    "among several native or prompted outputs, the host hides which function it calls",
)


def supports(target: object) -> bool:
    return isinstance(_unwrapped(target), Agent)


def wrap(target: Any, plan: Plan) -> Any:
    base.bind(_unwrapped(target), plan)
    return target


def native(plan: Plan) -> AbstractCapability[Any]:
    """For `Agent(capabilities=[...])` or `agent.run(capabilities=[...])`."""
    from otelmw.adapters.pydantic_ai.capability import Guarding

    return Guarding(plan)


def _unwrapped(agent: object) -> Any:
    while isinstance(agent, WrapperAgent):
        agent = agent.wrapped
    return agent


def seams(target: object) -> Iterator[Seam]:
    agent = _unwrapped(target)
    name = agent.name or "agent"
    yield Seam("agent", name)
    yield from (Seam("model", model) for model in _model_names(agent.model))
    for tool_name, tool in _tools(agent.toolsets):
        if isinstance(tool, ToolDefinition):
            yield base.external_tool(tool_name, name)
        else:
            schema = getattr(getattr(tool, "function_schema", None), "json_schema", None)
            yield Seam("tool", tool_name, agent=name, schema=schema)
    yield from _output_seams(agent.output_type, name)
    yield from hosted_tools(agent.root_capability.get_native_tools(), name)
    capabilities: list[AbstractCapability[Any]] = []
    agent.root_capability.apply(capabilities.append)
    yield from capability_gaps(capabilities)


def hosted_tools(tools: Iterable[object], agent: str) -> list[Seam]:
    """Every agent offers tool search, which only reveals tools that are guarded."""
    native = (tool.unique_id for tool in tools if isinstance(tool, AbstractNativeTool))
    return [base.hosted_tool(name, agent) for name in native if name != "tool_search"]


def capability_gaps(capabilities: Iterable[object]) -> Iterator[Seam]:
    for capability in capabilities:
        while WrapperCapability in type(capability).__mro__:
            capability = capability.wrapped  # type: ignore[attr-defined]
        yield from _gaps_of(type(capability))  # type: ignore[arg-type]


@functools.lru_cache(maxsize=256)
def _gaps_of(kind: type) -> list[Seam]:
    is_durable = any(
        each.__module__.startswith("pydantic_ai.durable_exec") for each in kind.__mro__
    )
    return base.out_of_reach("durable execution replays calls and runs them elsewhere") * is_durable


def _model_names(model: Any) -> list[str]:
    if isinstance(model, FallbackModel):
        return [name for each in model.models for name in _model_names(each)]
    if isinstance(model, str):
        return [model.partition(":")[2] or model]
    return [base.ANY_NAME if model is None else model.model_name]


def _tools(toolsets: Iterable[object]) -> Iterator[tuple[str, object]]:
    """Each tool under the name that the model sees. An external tool is only a definition."""
    for toolset in toolsets:
        if isinstance(toolset, FunctionToolset):
            yield from toolset.tools.items()
        elif isinstance(toolset, ExternalToolset):
            yield from ((tool.name, tool) for tool in toolset.tool_defs)
        elif isinstance(toolset, CombinedToolset):
            yield from _tools(toolset.toolsets)
        elif isinstance(toolset, WrapperToolset):
            inside = _tools([toolset.wrapped])
            yield from ((_renamed(toolset, name), tool) for name, tool in inside)
        else:  # such as an MCP server, which lists its tools once it is connected
            yield base.ANY_NAME, None


def _renamed(toolset: WrapperToolset[Any], name: str) -> str:
    if isinstance(toolset, PrefixedToolset) and name != base.ANY_NAME:
        return f"{toolset.prefix}_{name}"
    if isinstance(toolset, RenamedToolset):
        return next((new for new, old in toolset.name_map.items() if old == name), name)
    return name


def _output_seams(output: object, agent: str) -> list[Seam]:
    functions = _output_functions(output)
    choices = output.outputs if isinstance(output, NativeOutput | PromptedOutput) else None
    if functions and isinstance(choices, Sequence) and len(choices) > 1:
        return [OUTPUT_UNION]
    return [Seam("tool", function.__name__, agent=agent) for function in functions]


def _output_functions(output: object) -> list[Any]:
    if isinstance(output, ToolOutput):
        return _output_functions(output.output)
    if isinstance(output, NativeOutput | PromptedOutput):
        return _output_functions(output.outputs)
    if isinstance(output, Sequence):
        return [function for each in output for function in _output_functions(each)]
    return [output] if isroutine(output) else []

"""What `wrap` takes, the agents that a run can reach, and what middleware can do at each."""

from collections.abc import Iterable, Iterator
from typing import Any

import agents as sdk

from otelmw.adapters import base
from otelmw.adapters.base import Plan, Seam
from otelmw.adapters.base.hosts import UnsupportedError
from otelmw.core.signals import LAYERS

_GUARDED = sdk.FunctionTool, sdk.CustomTool, sdk.LocalShellTool, sdk.ApplyPatchTool


def supports(target: object) -> bool:
    return issubclass(target if isinstance(target, type) else type(target), sdk.Runner | sdk.Agent)


def wrap(target: Any, plan: Plan, *, agents: Iterable[sdk.Agent[Any]] = ()) -> Any:
    """`agents` are checked for gaps now. Any other agent is checked when it is run."""
    if isinstance(target, sdk.Agent):
        raise UnsupportedError(
            "An OpenAI Agents SDK agent is guarded through its runner:"
            " `runner = pipeline.wrap(Runner)`, then `await runner.run(agent, ...)`."
        )
    base.adopt(plan, [seam for agent in agents for seam in seams(agent)])
    # Its methods are class methods, so only a class can hold the plan.
    kind = target.run.__self__
    guarded = kind if base.own_plan(kind) else type(kind.__name__, (kind,), {})
    setattr(guarded, base.OWN_PLAN, base.around(plan, getattr(kind, base.OWN_PLAN, None)))
    if isinstance(target, type):
        return guarded
    vars(target).update(
        {name: getattr(guarded, name) for name in ("run", "run_sync", "run_streamed")}
    )
    return target


def _inside(agent: sdk.Agent[Any]) -> list[sdk.Agent[Any]]:
    called = (getattr(tool, "_agent_instance", None) for tool in agent.tools)
    others = (*called, *map(_target, agent.handoffs))
    return [other for other in others if isinstance(other, sdk.Agent)]


def _target(handoff: object) -> object:
    reference = getattr(handoff, "_agent_ref", None)
    return handoff if reference is None else reference()


def seams(target: object) -> Iterator[Seam]:
    if not isinstance(target, sdk.Agent):
        yield from (Seam(layer, base.ANY_NAME) for layer in LAYERS)
        return
    for agent in base.reachable(target, _inside):
        yield Seam("agent", agent.name)
        yield Seam("model", model_name(agent.model) or base.ANY_NAME)
        for tool in filter(_is_guarded, agent.tools):
            schema = getattr(tool, "params_json_schema", None)
            yield Seam("tool", _name_of(tool), agent=agent.name, schema=schema)
        yield from gaps(agent.tools, agent.name)
        if agent.mcp_servers:
            yield Seam("tool", base.ANY_NAME)


def model_name(model: object) -> str | None:
    name = getattr(model, "model", model)
    return name if isinstance(name, str) else None


def guarded_names(tools: Iterable[Any]) -> list[str]:
    return [_name_of(tool) for tool in tools if _is_guarded(tool)]


def _name_of(tool: Any) -> str:
    return getattr(tool, "qualified_name", tool.name)  # type: ignore[no-any-return]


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
        return base.hosted_tool(tool.tool_config["server_label"], agent)
    return base.hosted_tool(tool.name, agent)

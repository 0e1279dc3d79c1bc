"""What `wrap` takes, the agents inside it, and what middleware can do at each."""

from collections.abc import Iterable, Iterator
from typing import Any

from strands import Agent
from strands.models import Model
from strands.multiagent import MultiAgentBase, Swarm
from strands.plugins import Plugin

from otelmw.adapters import base
from otelmw.adapters.base import Plan, Schema, Seam
from otelmw.adapters.strands import settings


def supports(target: object) -> bool:
    return isinstance(target, Agent | MultiAgentBase)


def wrap(target: Any, plan: Plan) -> Any:
    for member in filter(supports, base.reachable(target, _inside)):
        base.bind(member, plan)
    return target


def native(plan: Plan) -> Plugin:
    """For `Agent(plugins=[...])`."""
    return _Plugin(plan)


class _Plugin(Plugin):
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        super().__init__()

    @property
    def name(self) -> str:
        return f"otelmw:{id(self):x}"  # an agent takes one plugin of each name

    def init_agent(self, agent: Agent) -> None:
        base.adopt(self._plan, list(seams(agent)))
        wrap(agent, self._plan)


def _inside(member: object) -> Iterable[object]:
    if isinstance(member, Agent):
        summariser = getattr(member.conversation_manager, "summarization_agent", None)
        delegates = (each for each in tools(member).values() if each.tool_type == "agent")
        return [summariser, *(getattr(each, "agent", None) for each in delegates)]
    return [getattr(node, "executor", None) for node in getattr(member, "nodes", {}).values()]


def tools(agent: Any) -> dict[str, Any]:
    return {**agent.tool_registry.registry, **agent.tool_registry.dynamic_tools}


def schema_of(tool: Any) -> Schema:
    schema: Schema = tool.tool_spec["inputSchema"]
    return schema.get("json", schema)  # type: ignore[no-any-return]


def is_handoff(tool: object) -> bool:
    """Whether a swarm has made this tool. Its name alone would exempt an application's too."""
    return getattr(getattr(tool, "_tool_func", None), "__module__", None) == Swarm.__module__


def name_of(member: object) -> str:
    return getattr(member, "name", None) or getattr(member, "id", None) or type(member).__name__


def seams(root: object) -> Iterator[Seam]:
    for member in base.reachable(root, _inside):
        name = name_of(member)
        yield Seam("agent", name)
        if isinstance(member, Agent):
            yield from _models_and_tools(member, name)
        elif not isinstance(member, MultiAgentBase):
            yield from base.out_of_reach(f"{type(member).__name__} takes no middleware", base.CALLS)


def _models_and_tools(agent: Agent, name: str) -> Iterator[Seam]:
    routed = (each.model for each in getattr(agent._model_router, "candidates", ()))
    for model in filter(
        lambda each: isinstance(each, Model), (agent.model, agent.aux_model, *routed)
    ):
        config = settings.config_of(model)
        yield Seam("model", settings.model_name(config) or base.ANY_NAME)
        yield from settings.hosted_tools(config, name)
    for tool in tools(agent).values():
        if not is_handoff(tool):
            yield Seam("tool", tool.tool_name, agent=name, schema=schema_of(tool))

"""What `wrap` takes, the agents inside it, and what middleware can do at each."""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any

import agent_framework as af

from otelmw.adapters import base
from otelmw.adapters.base import Plan, RunCall, Seam


def supports(target: object) -> bool:
    return isinstance(target, af.RawAgent | af.Workflow | af.WorkflowAgent)


def wrap(target: Any, plan: Plan) -> Any:
    for member in filter(supports, base.reachable(target, _inside)):
        base.bind(member, plan)
        if isinstance(member, af.Agent) and plan not in map(base.own_plan, member.middleware or ()):
            member.middleware = [_Bearer(plan), *(member.middleware or ())]
    return target


def native(plan: Plan) -> list[af.AgentMiddleware | af.ChatMiddleware]:
    """For `Agent(middleware=...)` or `agent.run(middleware=...)`."""
    return [_Bearer(plan), _NeedsAgent()]


class _Bearer(af.AgentMiddleware):
    """Holds a plan where the hook on `run` will find it."""

    def __init__(self, plan: Plan) -> None:
        base.bind(self, plan)

    async def process(self, context: object, call_next: Callable[[], Awaitable[None]]) -> None:
        await call_next()


class _NeedsAgent(af.ChatMiddleware):
    """A chat client ignores agent middleware, and must not then run unguarded."""

    async def process(self, context: object, call_next: Callable[[], Awaitable[None]]) -> None:
        if RunCall.current() is None:
            raise TypeError("pass pipeline.native(...) to an Agent or its run(), not a chat client")
        await call_next()


def _inside(member: object) -> Iterable[object]:
    if isinstance(member, af.RawAgent):
        tools = member.default_options.get("tools", ())
        return (getattr(tool, "_wrapped_agent", None) for tool in tools)
    if isinstance(member, af.WorkflowAgent):
        return [member.workflow]
    executors = member.get_executors_list() if isinstance(member, af.Workflow) else ()
    return [getattr(each, key, None) for each in executors for key in ("agent", "workflow")]


def name_of(member: Any) -> str:
    if isinstance(member, af.Workflow):  # its default name holds a random ID
        return "workflow" if member.name.startswith("WorkflowBuilder-") else member.name
    return getattr(member, "name", None) or "agent"


def seams(root: object) -> Iterator[Seam]:
    for member in base.reachable(root, _inside):
        name = name_of(member)
        if not supports(member):
            why = f"{type(member).__name__} makes its calls outside the framework"
            yield Seam("agent", name, frozenset(), why)
            yield from base.out_of_reach(why, base.CALLS)
        elif not isinstance(member, af.WorkflowAgent):
            yield Seam("agent", name)
        if isinstance(member, af.RawAgent):
            yield from _model_and_tools(member, name)


def _model_and_tools(agent: af.RawAgent[Any], name: str) -> Iterator[Seam]:
    client = agent.client
    if isinstance(client, af.BaseChatClient):
        yield Seam("model", agent.default_options.get("model") or base.ANY_NAME)
    else:
        layers = base.CALLS[:1] if isinstance(client, af.FunctionInvocationLayer) else base.CALLS
        yield from base.out_of_reach("the chat client is no BaseChatClient", layers)
    tools = [*agent.default_options.get("tools", ())]
    for server in agent.mcp_tools:
        tools += server.functions
        if not server.functions:
            yield Seam("tool", base.ANY_NAME)
    yield from tool_gaps(client, tools, name)
    for tool in tools:
        if _runs(client, tool):
            yield Seam("tool", tool.name, agent=name, schema=tool.parameters)


def tool_gaps(client: object, tools: Iterable[Any], agent: str) -> list[Seam]:
    return [_gap(tool, agent) for tool in tools if not _runs(client, tool)]


def _runs(client: object, tool: object) -> bool:
    is_callable = isinstance(tool, af.FunctionTool) and not tool.declaration_only
    return is_callable and isinstance(client, af.FunctionInvocationLayer)


def _gap(tool: Any, agent: str) -> Seam:
    if isinstance(tool, af.FunctionTool):
        return base.external_tool(tool.name, agent)
    return base.hosted_tool(base.hosted_name(tool), agent)

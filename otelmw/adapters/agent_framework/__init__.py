"""Microsoft Agent Framework: agents and workflows.

`Agent.run` passes through the agent's middleware to its client, whose `FunctionInvocationLayer`
loops: it asks the model, then runs each tool through function middleware. Every client sends a
request in `_inner_get_response`, inside all chat middleware. So the run is around `run`, the model
call around `_inner_get_response`, and the tool call is the last function middleware, added as the
loop starts; with no middleware of ours it is around the tool's `invoke`. The loop swallows any
exception but a `MiddlewareFailure`, which carries our signals.
"""

from typing import Any

from otelmw.adapters.base import OWN_PLAN, EntryPoint, Plan, Twins, around, own_plan


def _agents_plan(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Plan | None:
    """A plan also travels as middleware: in the native form, and to the clones of a handoff."""
    fields, plan = args[0].__dict__, None
    for listed in (kwargs.get("middleware"), fields.get("middleware")):
        if listed and isinstance(listed, (list, tuple)):
            for each in reversed(listed):
                plan = around(own_plan(each), plan)
    return around(fields.get(OWN_PLAN), plan) if plan else fields.get(OWN_PLAN)


ENTRY_POINTS = (
    EntryPoint("agent_framework:RawAgent.run", ".runs:run_agent", "agent", own=_agents_plan),
    EntryPoint("agent_framework:Workflow.run", ".runs:run_workflow", "agent"),
    EntryPoint("agent_framework:BaseChatClient._inner_get_response", ".models:send", "model"),
    EntryPoint(
        "agent_framework:FunctionInvocationLayer.get_response", ".tools:loop", hooked_on="class"
    ),
    EntryPoint("agent_framework:FunctionTool.invoke", ".tools:invoke"),
)
PRIVATE_NAMES = {
    "_inner_get_response": "the method that each chat client must implement",
    "_wrapped_agent": "the agent behind an `as_tool()` tool",
    "_tools _FunctionArgumentValidationError": "tells bad arguments from a tool's failure",
    "_FunctionArgumentsChangedAfterApproval": "tells that the tool did not start",
}
TWIN_SPANS = [
    Twins("agent_framework", ("invoke_agent", "chat", "execute_tool"), keeps_current=True)
]

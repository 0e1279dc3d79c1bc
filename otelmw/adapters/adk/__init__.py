"""Google's Agent Development Kit: runners and agents.

A runner's `run_async` stores the user's message and starts an agent's `run_async`, whose events it
stores one by one before the agent goes on. The runner's record stands for its root agent's run. A
transfer ends one agent's run and starts another's. ADK runs tools while it is still reading the
model's reply, so the last response is held until the model call has ended. Each tool call is shown
to the plugin manager, then to callbacks, any of which may answer it, and then to `run_async`.
"""

from typing import Any

from otelmw.adapters.base import OWN_PLAN, EntryPoint, Plan, Twins, around, own_plan


def _agents_plan(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Plan | None:
    """Its parents' too, since a runner starts a turn at whichever agent spoke last."""
    agent, plan = args[0], None
    while agent is not None:
        if OWN_PLAN in (fields := agent.__dict__):
            plan = around(fields[OWN_PLAN], plan)
        agent = fields.get("parent_agent")
    return plan


def _runners_plan(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Plan | None:
    own, roots = args[0].__dict__.get(OWN_PLAN), own_plan(getattr(args[0], "agent", None))
    return own if roots is None else around(own, roots)


_RUNNER, _AGENT = "google.adk.runners:Runner", "google.adk.agents.base_agent:BaseAgent"
_PLUGINS = "google.adk.plugins.plugin_manager:PluginManager"
_CODE = "google.adk.code_executors.base_code_executor:BaseCodeExecutor"
ENTRY_POINTS = (
    EntryPoint(f"{_RUNNER}.run", ".runs:run_blocking", own=_runners_plan),
    EntryPoint(f"{_RUNNER}.run_async", ".runs:run_runner", "agent", own=_runners_plan),
    EntryPoint(f"{_RUNNER}.run_live", ".runs:run_runner", "agent", own=_runners_plan),
    EntryPoint(f"{_AGENT}.run_async", ".agents:run_agent", "agent", own=_agents_plan),
    EntryPoint(f"{_AGENT}.run_live", ".agents:run_agent", "agent", own=_agents_plan),
    EntryPoint(
        "google.adk.models.base_llm:BaseLlm.generate_content_async", ".models:send", "model"
    ),
    EntryPoint(f"{_PLUGINS}.run_before_tool_callback", ".tools:announce"),
    EntryPoint(f"{_PLUGINS}.run_after_tool_callback", ".tools:conclude"),
    EntryPoint("google.adk.tools.base_tool:BaseTool.run_async", ".tools:run_tool"),
    EntryPoint(f"{_CODE}.execute_code", ".tools:execute_code"),
)
PRIVATE_NAMES = {
    "_event_queue": "what the agents of one turn share when no run is around them",
    "_defers_response": "marks a tool that ADK never runs",
    "_get_declaration": "a tool's schema",
}
SCOPE = "gcp.vertex.agent"
# The spans of workflows and their nodes go too, since they carry the text of exceptions.
_SPANS = ("invocation", "invoke_", "call_llm", "generate_content", "execute_tool")
TWIN_SPANS = [Twins(SCOPE, _SPANS)]

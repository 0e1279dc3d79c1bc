"""OpenAI Agents SDK: a runner, which guards whichever agent it is given.

The SDK has no middleware. `Runner.run` loops: it asks the acting agent for its tools, calls the
model, and runs the calls in the reply through approvals, guardrails and each tool's own function.
That function is a field, and the SDK tells tools apart by identity, so each tool is hooked in place
as it is asked for. After a handoff another agent acts, and its part is a run inside the first. The
SDK turns a tool's exception into text, so a signal waits on the run until the next model call.
"""

from typing import Any

from otelmw.adapters.base import OWN_PLAN, EntryPoint, Plan


def _runners_plan(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Plan | None:
    return getattr(args[0], OWN_PLAN, None)  # a subclass inherits it


_MODEL = "agents.models.interface:Model"
ENTRY_POINTS = (
    EntryPoint("agents.run:Runner.run", ".runs:run", "agent", own=_runners_plan),
    EntryPoint("agents.run:Runner.run_sync", ".runs:run_sync", "agent", own=_runners_plan),
    EntryPoint("agents.run:Runner.run_streamed", ".streams:start", "agent", own=_runners_plan),
    EntryPoint("agents.realtime.runner:RealtimeRunner.run", ".runs:run_realtime", "agent"),
    EntryPoint("agents.agent:AgentBase.get_all_tools", ".tools:begin_turn"),
    EntryPoint(f"{_MODEL}.get_response", ".models:get_response", "model"),
    EntryPoint(f"{_MODEL}.stream_response", ".models:stream_response", "model"),
    EntryPoint("agents.mcp.server:MCPServer.call_tool", ".tools:call_mcp_tool"),
)
PRIVATE_NAMES = {
    "_public_agent": "a sandbox agent acts through a clone",
    "_agent_instance _agent_ref _is_agent_tool": "the agent behind a tool or a handoff",
    "_current_agent _last_processed_response _binding": "where a stored run goes on",
    "_last_agent _current_agent_output_schema": "make a result of middleware's answer",
    "_cancel_mode _triggered_input_guardrail_result": "tell why a streamed run has stopped",
    "_client": "a model's address",
    "_invoke_tool_impl _invoke __agents_bind_function_tool__": "see a tool's own exception",
    "_function_tool_arguments": "drop arguments that were parsed before middleware changed them",
    "_DEFAULT_FAILURE_HANDLED_ATTR": "tell an error text from a result",
}
TWIN_SPANS = ()

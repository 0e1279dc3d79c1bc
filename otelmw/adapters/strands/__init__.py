"""Strands Agents: agents, swarms and graphs.

The blocking forms of a run call `invoke_async`, which reads `stream_async`. Each turn streams from
the model, adds its reply to the history, and sends each tool call through hooks and then the
middleware of the tool stage. The tool call is the end of that stage, and the hook events tell of
calls that never get there. Summaries skip the model stage, so the model itself is hooked. The host
turns any exception from a tool into a result, so a signal waits on the run until its next step.
"""

from typing import Any

from otelmw.adapters.base import EntryPoint, Plan, Twins, own_plan


def _agents_plan(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Plan | None:
    """From a hook event or a stage's context. A direct tool call has no run around it."""
    return own_plan(getattr(args[1 if len(args) < 3 else 2], "agent", None)) if args[1:] else None


_TEAM = "strands.multiagent.base:MultiAgentBase"
_STAGES = "strands.middleware._registry:MiddlewareRegistry"
ENTRY_POINTS = (
    EntryPoint("strands:Agent.invoke_async", ".runs:invoke", "agent"),
    EntryPoint("strands:Agent.stream_async", ".runs:stream", "agent", is_inner=True),
    EntryPoint("strands:Agent.structured_output_async", ".runs:structured_output", "agent"),
    EntryPoint(f"{_TEAM}.invoke_async", ".runs:invoke", "agent", is_inner=True),
    EntryPoint(f"{_TEAM}.stream_async", ".runs:stream", "agent", is_inner=True),
    EntryPoint("strands.models:Model.stream", ".models:stream", "model", is_inner=True),
    EntryPoint("strands.models:Model.structured_output", ".models:structured_output", "model"),
    EntryPoint("strands.models:Model.summarize", ".models:summarize", "model"),
    EntryPoint(f"{_STAGES}.invoke", ".tools:run_stage", own=_agents_plan),
    EntryPoint(
        "strands.hooks:HookRegistry.invoke_callbacks_async", ".tools:note", own=_agents_plan
    ),
    EntryPoint("strands.retry:ModelRetryStrategy.compute_retry_decision", ".models:decide_retry"),
)
PRIVATE_NAMES = {
    "_registry": "unlike `add_middleware`, stays inside the middleware that is added later",
    "_custom_client": "the address of a model's client",
    "_model_router": "lists the models that an agent may fall back to",
    "_tool_func _tool_context": "a tool's function, and what it is told of its call",
    "_wrap_tool_result": "shows what a function returned, before it is formatted",
}
_SPANS = (
    "invoke_",
    "chat",
    "execute_event_loop_cycle",
    "execute_structured_output",
    "execute_tool",
)
TWIN_SPANS = [Twins("strands.telemetry.tracer", _SPANS)]

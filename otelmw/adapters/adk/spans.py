"""ADK's own spans: twins are skipped, and the one around a wrapped agent is kept private."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext

from google.adk.agents.context import Context as ToolContext
from opentelemetry import trace

from otelmw.adapters.adk.runs import RUN, RUNS_AGENTS
from otelmw.core.context import Context

SCOPE = "gcp.vertex.agent"
# The spans of workflows and their nodes go too, since they carry the text of exceptions.
_TWINS = ("invocation", "invoke_", "call_llm", "generate_content", "execute_tool")


def is_twin(name: str, ctx: Context) -> bool:
    if (run := RUN.get()) is None or not name.startswith(_TWINS):
        return False
    if isinstance(ctx.native, ToolContext):  # an ordinary tool may start an unwrapped runner
        return name.startswith("invoke_node") or RUNS_AGENTS in ctx.state
    return ctx is run.ctx


def under_tool(parent: Context | None) -> AbstractContextManager[object]:
    """ADK starts a tool's agent under the span that was current before the tool began."""
    if parent is None or parent.layer != "tool" or parent.span is None:
        return nullcontext()
    return trace.use_span(parent.span)


def hide_exceptions() -> None:
    """An unwrapped runner's span begins before any hook, and would quote the agent's errors."""
    span = trace.get_current_span()
    if getattr(getattr(span, "instrumentation_scope", None), "name", None) != SCOPE:
        return

    def set_status(status: trace.Status | trace.StatusCode, description: object = None) -> None:
        type(span).set_status(span, getattr(status, "status_code", status))

    vars(span).update(set_status=set_status, record_exception=lambda *args, **options: None)

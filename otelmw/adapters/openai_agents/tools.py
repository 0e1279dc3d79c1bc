"""Function and MCP tools, guarded inside the SDK's approvals, guardrails and error handling."""

import asyncio
import functools
import time
from collections.abc import Awaitable, Callable
from typing import Any

import agents as sdk
from agents._public_agent import get_public_agent
from agents.agent_tool_state import get_agent_tool_state_scope, peek_agent_tool_run_result
from agents.tool import _DEFAULT_FAILURE_HANDLED_ATTR as _IS_ERROR_TEXT

from otelmw.adapters.base import Plan, ToolCall, ToolContext, as_text
from otelmw.adapters.openai_agents import executors, schemas
from otelmw.adapters.openai_agents.fields import answer, hook
from otelmw.adapters.openai_agents.runs import Run

Invoker = Callable[[Any, str], Awaitable[Any]]


async def begin_turn(plan: Plan, agent: Any, get_all_tools: Any, /, *args: Any, **kw: Any) -> Any:
    """Hook an agent's tools, which the SDK asks for before each model call and when it resumes."""
    if (run := Run.current()) and run.state is not None:
        executors.guard_waiting(run.state)
    found = await get_all_tools(*args, **kw)
    if run is not None:
        run.next_agent = get_public_agent(agent)
        for tool in found:
            (_guard if isinstance(tool, sdk.FunctionTool) else executors.guard)(tool)
    return found


async def call_mcp_tool(plan: Plan, server: object, method: Any, /, *args: Any, **kw: Any) -> Any:
    """The SDK drops `isError` when it turns an MCP result into a tool's output."""
    result = await method(*args, **kw)
    if result.is_error and (call := _ToolCall.current()) and call.passes_to_mcp:
        call.mark_failed()
    return result


def _guard(tool: sdk.FunctionTool) -> None:
    """The SDK's own invoker stays, since it is what makes a conditional approval strict."""
    invoker = _sdk_invoker(tool)
    hook(invoker or tool, "_invoke_tool_impl" if invoker else "on_invoke_tool", _invoke, tool)


def _sdk_invoker(tool: sdk.FunctionTool) -> object:
    invoker: Any = tool.on_invoke_tool
    while hasattr(invoker, "__agents_bind_function_tool__") and hasattr(invoker, "_invoke"):
        invoker = invoker._invoke  # an MCP approval policy
    return invoker if hasattr(invoker, "_invoke_tool_impl") else None


async def _invoke(run: Run, tool: sdk.FunctionTool, body: Invoker, context: Any, text: str) -> Any:
    with run.acting():
        call = _ToolCall(run, tool, body, context, text)
        try:
            return await answer(run, call, call.invoke)
        except _Malformed:
            pass
    # The SDK's own error has marks that keep the run's data out of it.
    return await body(context, "{")


class _Malformed(Exception):
    pass


class _ToolCall(ToolCall):
    def __init__(self, run: Run, tool: Any, body: Invoker, context: Any, text: str) -> None:
        self._tool, self._body, self._context, self._text = tool, body, context, text
        self._started, name = time.monotonic(), tool.qualified_name
        self._bad_input = f"Invalid JSON input for tool {tool.name}"
        call_id = getattr(context, "tool_call_id", None) or run.find_call(name, text)
        schema = functools.partial(schemas.as_accepted, tool)
        function = getattr(tool, "__wrapped__", body)
        super().__init__(run.plan, name, text, call_id, schema, function, tool)
        if self.is_malformed and not self.applying():
            self.show({})  # it is the tool's own to judge
        elif _sdk_invoker(tool) is not None:
            self.answer_malformed_with(_Malformed)

    def error_result(self, text: str) -> str:
        setattr(self._context, _IS_ERROR_TEXT, True)  # so it need not fit an output schema
        return text

    async def invoke(self, ctx: ToolContext) -> Any:
        context, text = self._context, self._text
        if self.has_middleware:
            text = context.tool_arguments = as_text(ctx.arguments)
            context._function_tool_arguments = None  # parsed for approval, so now stale
        try:
            result = await self._body(context, text)
        except sdk.ModelBehaviorError as error:
            if error.message.startswith(self._bad_input):
                raise self.turned_down(error) from None
            raise
        except asyncio.CancelledError as error:
            if self._has_timed_out():  # the SDK cancels the tool, and the run goes on
                self.end_with(error, "failed", "timeout")
            raise
        # The application's own invoker has called one of the SDK's, which swallowed an error.
        if getattr(context, _IS_ERROR_TEXT, False):
            self.mark_failed()
        elif self._tool._is_agent_tool and self._has_paused():
            ctx.mark("paused")
        return result

    def _has_timed_out(self) -> bool:
        """The SDK's clock starts a little before the tool does."""
        limit = self._tool.timeout_seconds
        return limit is not None and time.monotonic() - self._started >= limit * 0.9

    def _has_paused(self) -> bool:
        scope, call = (
            get_agent_tool_state_scope(self._context),
            getattr(self._context, "tool_call", None),
        )
        result = call and peek_agent_tool_run_result(call, scope_id=scope)
        return bool(result and result.interruptions)

"""Function and MCP tools, guarded inside the SDK's approvals, guardrails and error handling."""

from __future__ import annotations

import asyncio
import functools
import time
from collections.abc import Awaitable, Callable
from typing import Any

import agents as sdk
from agents.agent_tool_state import get_agent_tool_state_scope, peek_agent_tool_run_result
from agents.tool import _DEFAULT_FAILURE_HANDLED_ATTR as _IS_ERROR_TEXT

from otelmw.adapters.discovery import once_a_run
from otelmw.adapters.hooks import hook
from otelmw.adapters.openai_agents import schemas, structure
from otelmw.adapters.openai_agents.acting import Run, active_run
from otelmw.adapters.openai_agents.runs import RunCall, guard_config
from otelmw.adapters.tool_calls import turned_down
from otelmw.core.context import AgentContext, ToolContext
from otelmw.core.request import current
from otelmw.core.signals import Invalid
from otelmw.tools.calls import requested_call
from otelmw.tools.result import as_text

Invoker = Callable[[Any, str], Awaitable[Any]]


def guard(tool: sdk.FunctionTool) -> None:
    """The SDK's own invoker stays, since it is what makes a conditional approval strict."""
    if (invoker := _sdk_invoker(tool)) is None:
        hook(tool, "on_invoke_tool", _invoke, active_run)
    else:
        hook(invoker, "_invoke_tool_impl", _invoke, active_run, tool)
    if tool._mcp_server_ref is not None and (server := tool._mcp_server_ref()) is not None:
        hook(server, "call_tool", _call_mcp_tool, _current_mcp_call)


def _sdk_invoker(tool: sdk.FunctionTool) -> object:
    invoker: Any = tool.on_invoke_tool
    while hasattr(invoker, "__agents_bind_function_tool__") and hasattr(invoker, "_invoke"):
        invoker = invoker._invoke  # an MCP approval policy
    return invoker if hasattr(invoker, "_invoke_tool_impl") else None


def _current_mcp_call(server: object) -> object:
    ctx = current()
    return ctx if ctx is not None and getattr(ctx.native, "_mcp_server_ref", None) else None


async def _call_mcp_tool(
    ctx: ToolContext, server: object, call_tool: Any, *args: Any, **kwargs: Any
) -> Any:
    """The SDK drops `isError` when it turns an MCP result into a tool's output."""
    result = await call_tool(*args, **kwargs)
    if result.is_error:
        ctx.mark("failed", "tool_error")
    return result


async def _invoke(run: Run, tool: sdk.FunctionTool, body: Invoker, context: Any, text: str) -> Any:
    name = tool.qualified_name
    call = _ToolCall(run, tool, body, context, text)
    with run.inside():
        ctx = requested_call(
            run.ctx.plan,
            name,
            text,
            call_id=getattr(context, "tool_call_id", None) or run.find_call(name, text),
            schema=functools.partial(schemas.as_accepted, tool),
            function=getattr(tool, "__wrapped__", None),
            native=tool,
        )
        if isinstance(ctx.latched, Invalid) and _sdk_invoker(tool) is not None:
            error = sdk.ModelBehaviorError(call.bad_input)
            ctx.latched = turned_down(ctx, error, ctx.latched.reason)
        if ctx.latched is None and run.binding.middleware_for(ctx):
            gaps = once_a_run(run.ctx, name, lambda: structure.plain_runs(tool))
            run.binding.refuse_gaps(ctx, gaps)
        return await run.call_tool(ctx, call.attempt, call.error_text)


class _ToolCall:
    def __init__(
        self, run: Run, tool: sdk.FunctionTool, body: Invoker, context: Any, text: str
    ) -> None:
        self._run, self._tool, self._context, self._text = run, tool, context, text
        self._body = functools.partial(body, context)
        self._started = time.monotonic()

    @property
    def bad_input(self) -> str:
        return f"Invalid JSON input for tool {self._tool.name}"

    def error_text(self, text: str) -> str:
        setattr(self._context, _IS_ERROR_TEXT, True)  # so it need not fit an output schema
        return text

    async def attempt(self, ctx: ToolContext) -> Any:
        context, text = self._context, self._text
        if ctx.chain.steps:
            text = context.tool_arguments = as_text(ctx.arguments)
            context._function_tool_arguments = None  # parsed for approval, so now stale
        try:
            if self._tool._is_agent_tool and hasattr(context, "tool_call"):
                return await _SubAgentRun(self._run, ctx, context, self._body).delegate()
            result = await self._body(text)
        except sdk.ModelBehaviorError as error:
            if error.message.startswith(self.bad_input):
                raise turned_down(ctx, error) from None
            raise
        except asyncio.CancelledError as error:
            if self._has_timed_out():  # the SDK cancels the tool, and the run goes on
                ctx.outcome, ctx.reason, ctx.error = "failed", "timeout", error
            raise
        # The application's own invoker has called one of the SDK's, which swallowed an error.
        if getattr(context, _IS_ERROR_TEXT, False):
            ctx.mark("failed", "tool_error")
        return result

    def _has_timed_out(self) -> bool:
        """The SDK's clock starts a little before the tool does."""
        limit = self._tool.timeout_seconds
        return limit is not None and time.monotonic() - self._started >= limit * 0.9


class _SubAgentRun(RunCall):
    """The run inside an `as_tool` tool, which the SDK starts on its own runner."""

    def __init__(self, run: Run, call: ToolContext, context: Any, body: Any) -> None:
        self._call, self._context, self._body = call, context, body
        self._is_text = list(call.arguments) == ["input"]
        given = call.arguments["input"] if self._is_text else call.arguments
        if (paused := self._paused()) is not None:
            given = paused.to_state()
        super().__init__(run.binding, run.guard_agent, call.native._agent_instance, given, {})

    async def delegate(self) -> Any:
        guard_config(self._call.native._resolve_agent_tool_run_config(self._context.run_config))
        output = await self.run()
        if self.ctx.outcome == "paused":
            self._call.mark("paused")
        return output

    async def send(self, ctx: AgentContext) -> Any:
        arguments = {"input": ctx.messages} if self._is_text else ctx.messages
        output = await self._body(as_text(self._call.arguments if self.state else arguments))
        self.result = self._paused()
        return output

    def _paused(self) -> Any:
        scope = get_agent_tool_state_scope(self._context)
        result = peek_agent_tool_run_result(self._context.tool_call, scope_id=scope)
        return result if result is not None and result.interruptions else None

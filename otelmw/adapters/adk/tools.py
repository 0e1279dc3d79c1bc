"""The tool layer. It sits on the tool itself, inside ADK's callbacks and its confirmation."""

from __future__ import annotations

import functools
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from google.adk.agents import BaseAgent
from google.adk.code_executors.code_execution_utils import CodeExecutionInput, CodeExecutionResult
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.function_tool import FunctionTool
from google.adk.utils._sync_runner import use_executor_for_sync_callables

from otelmw.adapters.adk import structure
from otelmw.adapters.adk.runs import RUN, RUNS_AGENTS, Run
from otelmw.adapters.bypassed import NOT_APPROVED, PAUSED, Requested, answered, record_unknown
from otelmw.adapters.hooks import intercept
from otelmw.adapters.tool_calls import acall_tool, call_tool, turned_down
from otelmw.core import onion
from otelmw.core.context import Schema, ToolContext
from otelmw.core.request import current
from otelmw.tools.calls import requested_call
from otelmw.tools.result import as_text

_CALL = "_otelmw_call"
_ON_THE_LOOP = nullcontext()
# ADK's own ways for a model to give its answer, and to hand over, are not a policy's business.
_ANSWERS = frozenset({"SetModelResponseTool", "FinishTaskTool"})
_HANDOFF = "TransferToAgentTool"
_CODE = {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]}


def announce(run: Run, tool: BaseTool, arguments: dict[str, Any], context: Any) -> None:
    """ADK is about to offer this call to its callbacks, and then perhaps to run it."""
    kind = type(tool).__name__
    if type(tool) is BaseTool:  # what ADK makes up for a name that it does not know
        record_unknown(run.ctx.plan, tool.name, context.function_call_id)
    elif kind not in _ANSWERS:
        vars(context)[_CALL] = _ToolCall(run, tool, arguments, context)
        if kind != _HANDOFF:
            intercept(tool, "run_async", _run_tool)


def conclude(context: Any, result: object) -> None:
    if (call := vars(context).pop(_CALL, None)) is not None:
        call.conclude(result)


def hook_code_executor(agent: BaseAgent) -> None:
    if (executor := getattr(agent, "code_executor", None)) is not None:
        intercept(executor, "execute_code", _execute_code)


async def _run_tool(tool: BaseTool, method: Any, *, args: dict[str, Any], tool_context: Any) -> Any:
    call = getattr(tool_context, "__dict__", {}).get(_CALL)
    if call is None or call.tool is not tool:
        return await method(args=args, tool_context=tool_context)
    return await call.run(method, args)


class _ToolCall:
    def __init__(self, run: Run, tool: BaseTool, arguments: dict[str, Any], context: Any) -> None:
        self.tool = tool
        self._run, self._arguments, self._context = run, arguments, context
        self._id: str = context.function_call_id
        self._has_run = False
        Requested.of(run.ctx).add(self._id, tool.name, arguments, (tool.name,))

    async def run(self, method: Any, arguments: dict[str, Any]) -> Any:
        self._has_run = True
        invoke = functools.partial(self._invoke, method)
        return await acall_tool(self._open(arguments), invoke, lambda text: {"error": text})

    def conclude(self, result: object) -> None:
        """Record a call that ended before the tool: a handoff, or an answer from a callback."""
        if self._has_run:
            return
        ctx, confirmation = self._open(self._arguments), self._context.tool_confirmation
        if self._waits():
            onion.record(ctx, *PAUSED)
        elif confirmation is not None and not confirmation.confirmed:
            onion.record(ctx, *NOT_APPROVED)
        else:
            onion.record(ctx, *answered(is_error=bool(_error_in(result))))

    def _open(self, arguments: dict[str, Any]) -> ToolContext:
        tool, run = self.tool, self._run.ctx
        Requested.of(run).take(self._id)
        ctx = requested_call(
            run.plan,
            tool.name,
            arguments,
            call_id=self._id,
            schema=self._schema,
            function=getattr(tool, "func", None),
            native=self._context,
        )
        if isinstance(agent := self._context._invocation_context.agent, BaseAgent):
            ctx.agent = agent.name
        if structure.delegate(tool) is not None:
            ctx.state[RUNS_AGENTS] = True
        return ctx

    def _schema(self) -> Schema | None:
        if (declaration := self.tool._get_declaration()) is None:
            return None
        if declaration.parameters is None:
            return declaration.parameters_json_schema
        schema = declaration.parameters.json_schema
        return schema.model_dump(mode="json", by_alias=True, exclude_none=True)

    async def _invoke(self, method: Any, ctx: ToolContext) -> Any:
        with self._off_the_loop(ctx):
            result = await method(args=ctx.arguments, tool_context=self._context)
        if self._waits():
            ctx.mark("paused")
        elif error := _error_in(result):
            if isinstance(error, str) and error.startswith(f"Invoking `{ctx.name}()` failed"):
                raise turned_down(ctx, result)
            ctx.mark("failed", "tool_error")
        return result

    def _off_the_loop(self, ctx: ToolContext) -> AbstractContextManager[None]:
        """ADK calls a plain function on the event loop, where the call's timeout could not fire."""
        if ctx.deadline == self._run.ctx.deadline or not isinstance(self.tool, FunctionTool):
            return _ON_THE_LOOP
        return use_executor_for_sync_callables(None)  # type: ignore[arg-type]  # the loop's own

    def _waits(self) -> bool:
        actions = self._context.actions
        is_unconfirmed = self._id in actions.requested_tool_confirmations
        return is_unconfirmed or self._id in actions.requested_auth_configs


def _error_in(result: object) -> object:
    return result.get("error") if isinstance(result, dict) else None


def _execute_code(
    executor: object, method: Any, invocation_context: Any, code_execution_input: CodeExecutionInput
) -> Any:
    run, given = RUN.get(), code_execution_input
    if run is None or current() is not run.ctx:  # inside a tool, that call stands for it
        return method(invocation_context, given)

    def execute(ctx: ToolContext) -> Any:
        given.code = ctx.arguments["code"]
        result = method(invocation_context, given)
        if result.stderr:
            ctx.mark("failed", "tool_error")
        return result

    arguments = {"code": given.code}
    ctx = requested_call(
        run.ctx.plan, structure.EXECUTE_CODE, arguments, schema=_CODE, native=invocation_context
    )
    result = call_tool(ctx, execute, lambda text: CodeExecutionResult(stderr=text))
    is_own = isinstance(result, CodeExecutionResult)
    return result if is_own else CodeExecutionResult(stdout=as_text(result))

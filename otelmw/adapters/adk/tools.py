"""The tool layer. It sits on the tool itself, inside ADK's callbacks and its confirmation."""

import asyncio
import copy
import inspect
from functools import partial, wraps
from typing import Any

from google.adk.code_executors.code_execution_utils import CodeExecutionResult
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.function_tool import FunctionTool

from otelmw.adapters import base
from otelmw.adapters.adk import wrapping
from otelmw.adapters.adk.runs import Run
from otelmw.adapters.base import Plan, ToolCall, ToolContext

#: On a call's context, until a tool takes the call: the tool, and the model's arguments.
_CALL = "_otelmw_call"
# ADK's own ways for a model to give its answer, and to hand over, are not a policy's business.
_ANSWERS = frozenset({"SetModelResponseTool", "FinishTaskTool"})
_HANDOFF = "TransferToAgentTool"
_CODE = {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]}


def announce(plan: Plan, manager: object, method: Any, /, **call: Any) -> Any:
    """Note a call that ADK is about to offer to its callbacks, and then perhaps to run."""
    tool, context = call["tool"], call["tool_context"]
    if type(tool) is BaseTool:  # what ADK makes up for a name that it does not know
        base.record_unknown(plan, tool.name, context.function_call_id)
    elif type(tool).__name__ not in _ANSWERS:
        vars(context)[_CALL] = tool, call["tool_args"]
        if run := Run.current():
            run.expect(context.function_call_id, tool.name, call["tool_args"], (tool.name,))
    return method(**call)


def conclude(plan: Plan, manager: object, method: Any, /, **call: Any) -> Any:
    """Record a call that ended before its tool: a handoff, or an answer from a callback."""
    context = call["tool_context"]
    if _CALL in vars(context):
        tool, arguments = vars(context).pop(_CALL)
        ended = _ToolCall(plan, tool, arguments, context)
        if ended.waits():
            ended.record(*base.PAUSED)
        elif context.tool_confirmation is not None and not context.tool_confirmation.confirmed:
            ended.record(*base.NOT_APPROVED)
        else:
            ended.record(*base.answered(is_error=bool(_error_in(call["result"]))))
    return method(**call)


async def run_tool(plan: Plan, tool: Any, method: Any, /, *args: Any, **given: Any) -> Any:
    notes = getattr(given.get("tool_context"), "__dict__", {})
    if notes.get(_CALL, [None])[0] is not tool or type(tool).__name__ == _HANDOFF:
        return await method(*args, **given)
    del notes[_CALL]
    call = _ToolCall(plan, tool, given["args"], given["tool_context"])
    return await call.acall(partial(call.invoke, method))


class _ToolCall(ToolCall):
    def __init__(self, plan: Plan, tool: Any, arguments: dict[str, Any], context: Any) -> None:
        if run := Run.current():
            run.take(context.function_call_id)
        schema, function = partial(wrapping.schema_of, tool), getattr(tool, "func", tool)
        call_id = context.function_call_id
        super().__init__(plan, tool.name, arguments, call_id, schema, function, context)
        self._is_function = isinstance(tool, FunctionTool)

    def error_result(self, text: str) -> Any:
        return {"error": text}

    async def invoke(self, method: Any, ctx: ToolContext) -> Any:
        if self._is_function and ctx.deadline != (ctx.parent and ctx.parent.deadline):
            method = _off_the_loop(method)
        result = await method(args=ctx.arguments, tool_context=ctx.native)
        if self.waits():
            ctx.mark("paused")
        elif error := _error_in(result):
            if isinstance(error, str) and error.startswith(f"Invoking `{ctx.name}()` failed"):
                raise self.turned_down(result)
            self.mark_failed()
        return result

    def waits(self) -> bool:
        actions, call_id = self.ctx.native.actions, self.ctx.call_id
        is_unconfirmed = call_id in actions.requested_tool_confirmations
        return is_unconfirmed or call_id in actions.requested_auth_configs


def _off_the_loop(method: Any) -> Any:
    """ADK calls a plain function on the event loop, where the call's timeout could not fire."""
    if inspect.iscoroutinefunction(function := method.__self__.func):
        return method

    @wraps(function)
    async def on_a_thread(*args: Any, **kwargs: Any) -> Any:
        result = await asyncio.to_thread(function, *args, **kwargs)
        return await result if inspect.isawaitable(result) else result

    tool = copy.copy(method.__self__)
    tool.func = on_a_thread
    return partial(method.__func__, tool)


def _error_in(result: object) -> object:
    return result.get("error") if isinstance(result, dict) else None


def execute_code(
    plan: Plan, executor: object, method: Any, /, invocation_context: Any, code_execution_input: Any
) -> Any:
    given = code_execution_input
    if Run.current() is None:  # inside a tool, that call stands for it
        return method(invocation_context, given)

    def execute(ctx: ToolContext) -> Any:
        given.code = ctx.arguments["code"]
        result = method(invocation_context, given)
        if result.stderr:
            call.mark_failed()
        return result

    name, arguments = wrapping.EXECUTE_CODE, {"code": given.code}
    call = ToolCall(plan, name, arguments, schema=_CODE, native=invocation_context)
    result = call.call(execute)
    if isinstance(result, CodeExecutionResult):
        return result
    text = base.as_text(result)
    return CodeExecutionResult(stderr=text) if call.ctx.error else CodeExecutionResult(stdout=text)

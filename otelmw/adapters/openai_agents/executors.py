"""Custom, shell and patch tools, which the SDK runs apart from function tools."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import agents as sdk

from otelmw.adapters.base import ToolCall, ToolContext
from otelmw.adapters.openai_agents.fields import answer, hook
from otelmw.adapters.openai_agents.runs import Run


def guard(tool: Any) -> None:
    if isinstance(tool, sdk.CustomTool):
        hook(tool, "on_invoke_tool", _custom, tool)
    elif isinstance(tool, sdk.ShellTool | sdk.LocalShellTool) and tool.executor is not None:
        hook(tool, "executor", _shell, tool)
    elif isinstance(tool, sdk.ApplyPatchTool):
        if not isinstance(tool.editor, _Editor):
            tool.editor = _Editor(tool.editor)
        for name in ("create_file", "update_file", "delete_file"):
            if hasattr(tool.editor, name):
                hook(tool.editor, name, _patch, tool)


class _Editor:
    """Takes the hooks, since the application may share or copy its own editor."""

    def __init__(self, editor: object) -> None:
        self._editor = editor

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_editor"), name)


def guard_waiting(state: sdk.RunState[Any]) -> None:
    """The SDK resumes a shell call only on the executor that it was paused on."""
    for call in getattr(state._last_processed_response, "shell_calls", ()):
        if hasattr(call, "_binding") and call._binding.handler is call.shell_tool.executor:
            guard(call.shell_tool)
            call._binding = dataclasses.replace(call._binding, handler=call.shell_tool.executor)


async def _custom(run: Run, tool: Any, invoke: Any, context: Any, text: str) -> Any:
    def execute(given: dict[str, Any]) -> Any:
        return invoke(context, given["input"])

    return await _call(run, tool, context.tool_call_id, {"input": text}, execute, str)


async def _shell(run: Run, tool: Any, executor: Any, request: Any) -> Any:
    def execute(given: dict[str, Any]) -> Any:
        data = _with(request.data, {"action": _with(request.data.action, given)})
        return executor(_with(request, {"data": data}))

    error_form = _failed_command if isinstance(tool, sdk.ShellTool) else str
    asked = _fields(request.data.action)
    return await _call(run, tool, request.data.call_id, asked, execute, error_form)


async def _patch(run: Run, tool: Any, edit: Any, operation: sdk.ApplyPatchOperation) -> Any:
    def execute(given: dict[str, Any]) -> Any:
        return edit(_with(operation, given))

    return await _call(run, tool, None, _fields(operation), execute, _failed_patch)


async def _call(
    run: Run,
    tool: Any,
    call_id: str | None,
    arguments: dict[str, Any],
    execute: Callable[[dict[str, Any]], Any],
    error_form: Callable[[str], Any],
) -> Any:
    async def attempt(ctx: ToolContext) -> Any:
        result = execute(ctx.arguments)
        result = await result if inspect.isawaitable(result) else result
        if isinstance(result, sdk.ApplyPatchResult) and result.status == "failed":
            call.mark_failed()
        return result

    with run.acting():
        call: Any = ToolCall(run.plan, tool.name, arguments, call_id=call_id, native=tool)
        call.error_result = error_form
        return await answer(run, call, attempt)


def _fields(record: Any) -> dict[str, Any]:
    if not dataclasses.is_dataclass(record):
        return record.model_dump()  # type: ignore[no-any-return]
    names = (field.name for field in dataclasses.fields(record))
    return {name: getattr(record, name) for name in names if name != "ctx_wrapper"}


def _with(record: Any, changes: dict[str, Any]) -> Any:
    if hasattr(record, "model_copy"):
        return record.model_copy(update=changes)
    return dataclasses.replace(record, **changes)


def _failed_command(text: str) -> sdk.ShellResult:
    outcome = sdk.ShellCallOutcome("exit", exit_code=1)
    return sdk.ShellResult([sdk.ShellCommandOutput(stderr=text, outcome=outcome)])


def _failed_patch(text: str) -> sdk.ApplyPatchResult:
    return sdk.ApplyPatchResult("failed", text)

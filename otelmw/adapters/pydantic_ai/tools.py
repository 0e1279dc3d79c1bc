"""The tool layer. It is a toolset under those of all capabilities, so no hook runs after it."""

import functools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from inspect import isawaitable
from typing import Any, NoReturn

from pydantic import ValidationError
from pydantic_ai import (
    AbstractToolset,
    CallDeferred,
    ModelRetry,
    RunContext,
    ToolCallPart,
    ToolDefinition,
    ToolDenied,
    ToolFailed,
    ToolsetTool,
    WrapperToolset,
)
from pydantic_core import to_json, to_jsonable_python

from otelmw.adapters.base import ABILITIES, BAD_ARGUMENTS, Plan, Seam, ToolCall, ToolContext
from otelmw.adapters.pydantic_ai.runs import Run

Execute = Callable[[dict[str, Any]], Awaitable[Any]]


class Tools:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    def insert_under(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any] | None:
        """Put our toolset under the wrappers, which the host builds anew for each run.

        Returns it, unless that was done in place.
        """
        if not isinstance(toolset, WrapperToolset):
            return _Innermost(toolset, self)
        if inner := self.insert_under(toolset.wrapped):
            toolset.wrapped = inner
        return None

    def execute(
        self, native: RunContext[Any], name: str, validated: dict[str, Any], execute: Execute
    ) -> Awaitable[Any]:
        """Guard a tool that a capability adds above our toolset, from the host's own hook."""
        if (run := Run.enclosing()) and name in run.notes.get(self, ()):
            return execute(validated)
        tool = native.tool_manager.tools[name]  # type: ignore[index,union-attr]
        return _Execution(self.plan, native, name, validated, tool, execute).run()

    async def rejected(
        self,
        native: RunContext[Any],
        part: ToolCallPart,
        definition: ToolDefinition,
        sent: Any,
        error: Exception,
    ) -> dict[str, Any]:
        """The host has refused these arguments. Middleware may add any that are only missing."""

        async def turn_down(ctx: ToolContext) -> NoReturn:
            raise call.turned_down(error)

        if (run := Run.enclosing()) is None:
            raise error
        name, schema = part.tool_name, definition.parameters_json_schema
        call = _Call(self.plan, name, sent, call_id=part.tool_call_id, schema=schema, native=native)
        middleware = call.applying()
        if _lacks_arguments(error) and any(one.changes_arguments for one in middleware):
            return call.ctx.arguments
        if run.take(part.tool_call_id) is None:
            raise error
        if not call.is_malformed and any(one.judges_arguments for one in middleware):
            # A policy's refusal, unlike the host's, uses up none of the tool's retries.
            await call.acall(turn_down)
        else:
            call.record(*BAD_ARGUMENTS)
        raise error


@dataclass
class _Innermost(WrapperToolset[Any]):
    tools: Tools

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        listed = await self.wrapped.get_tools(ctx)
        if run := Run.enclosing():
            run.notes[self.tools] = listed.keys()
        return listed

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        execute = functools.partial(self.wrapped.call_tool, name, ctx=ctx, tool=tool)
        return await _Execution(self.tools.plan, ctx, name, tool_args, tool, execute).run()


class _Call(ToolCall):
    def error_result(self, text: str) -> Any:
        raise ToolFailed(text)  # unlike `ModelRetry`, it uses none of the tool's retries


class _Execution(_Call):
    """Shows middleware plain arguments, and has the host validate any that it has not yet."""

    def __init__(
        self,
        plan: Plan,
        native: RunContext[Any],
        name: str,
        validated: dict[str, Any],
        tool: ToolsetTool[Any],
        execute: Execute,
    ) -> None:
        self._tool, self._validated, self._execute = tool, validated, execute
        call_id, schema = native.tool_call_id, tool.tool_def.parameters_json_schema
        sent = run.take(call_id) if (run := Run.enclosing()) else None
        super().__init__(plan, name, sent, call_id, schema, _function_of(tool), native)
        arguments, is_sent = self.ctx.arguments, sent is not None and not self.is_malformed
        is_partial = is_sent and not arguments.keys() >= set(schema.get("required", ()))
        if arguments != validated and not (is_sent and self._converts(arguments)):
            # The host's own hooks have changed or repaired them.
            self.show(to_jsonable_python(validated, serialize_unknown=True))
        self._shown = None if is_partial else as_json(self.ctx.arguments)

    def run(self) -> Awaitable[Any]:
        return self.acall(self._invoke)

    def error_result(self, text: str) -> Any:
        return ToolDenied(text) if self.ctx.outcome == "denied" else super().error_result(text)

    async def _invoke(self, ctx: ToolContext) -> Any:
        try:
            is_shown = (text := as_json(ctx.arguments)) == self._shown
            return await self._execute(self._validated if is_shown else await self._checked(text))
        except CallDeferred:
            if self.holds_stream:  # a middleware judges results
                why = "the application supplies the result of a deferred call"
                self.refuse_gaps([Seam("tool", ctx.name, ABILITIES - {"replace"}, why)])
            raise

    async def _checked(self, text: bytes) -> Any:
        try:
            arguments = self._parse(text)
            if (check := self._tool.args_validator_func) is not None:
                self.ctx.executed = False  # it may ask for approval
                if isawaitable(checking := check(self.ctx.native, **arguments)):
                    await checking
                self.ctx.executed = True
        except (ValidationError, ModelRetry) as error:
            raise self.turned_down(error) from None
        return arguments

    def _parse(self, text: bytes) -> Any:
        context = self.ctx.native.validation_context
        return self._tool.args_validator.validate_json(text, context=context)

    def _converts(self, arguments: dict[str, Any]) -> bool:
        """Whether the host has done no more than add defaults and make richer types."""
        try:
            return bool(self._parse(as_json(arguments)) == self._validated)
        except (ValidationError, ModelRetry):
            return False


def as_json(arguments: dict[str, Any]) -> bytes:
    return to_json(arguments, serialize_unknown=True)


def _lacks_arguments(error: Exception) -> bool:
    problems = error.errors() if isinstance(error, ValidationError) else ()
    return {(each["type"], len(each["loc"])) for each in problems} == {("missing", 1)}


def _function_of(tool: Any) -> object:
    """What a tool calls, or else the toolset that it comes from."""
    while hasattr(tool, "source_tool"):
        tool = tool.source_tool
    schema = getattr(getattr(tool, "call_func", None), "__self__", None)
    toolset = tool.toolset
    while isinstance(toolset, WrapperToolset):
        toolset = toolset.wrapped
    return getattr(schema, "function", toolset)

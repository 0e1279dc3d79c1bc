"""The tool layer. It is a toolset under those of all capabilities, so no hook runs after it."""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from inspect import isawaitable
from typing import Any, NoReturn

from pydantic import ValidationError
from pydantic_ai import (
    AbstractToolset,
    Agent,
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

from otelmw.adapters.binding import Binding
from otelmw.adapters.bypassed import Requested
from otelmw.adapters.coverage import Seam
from otelmw.adapters.discovery import once_a_run
from otelmw.adapters.pydantic_ai.structure import agents_used_by
from otelmw.adapters.scope import current_run
from otelmw.adapters.tool_calls import acall_tool, turned_down
from otelmw.core import onion
from otelmw.core.context import ToolContext
from otelmw.core.middleware import ABILITIES
from otelmw.core.signals import Invalid
from otelmw.tools.calls import requested_call

Execute = Callable[[dict[str, Any]], Awaitable[Any]]


class Tools:
    """`reach` hooks an agent that a tool is about to call."""

    def __init__(self, binding: Binding, reach: Callable[[Agent[Any, Any]], None]) -> None:
        self._binding = binding
        self._reach = reach

    def insert_under(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any] | None:
        """The host builds these wrappers anew for each run, so they can be changed."""
        if not isinstance(toolset, WrapperToolset):
            return _Innermost(toolset, self)
        if inner := self.insert_under(toolset.wrapped):
            toolset.wrapped = inner
        return None

    def execute(
        self, native: RunContext[Any], name: str, validated: dict[str, Any], execute: Execute
    ) -> Awaitable[Any]:
        """The host's own hook, for a tool that a capability adds above our toolset."""
        run, manager = current_run(), native.tool_manager
        if run is not None and name in run.state.get(self, ()):
            return execute(validated)
        tool = manager.tools[name]  # type: ignore[index,union-attr]
        return self.call(native, name, validated, tool, execute)

    def call(
        self,
        native: RunContext[Any],
        name: str,
        validated: dict[str, Any],
        tool: ToolsetTool[Any],
        execute: Execute,
    ) -> Awaitable[Any]:
        run, function = current_run(), _function_of(tool)
        sent = None if run is None else Requested.of(run).take(native.tool_call_id)
        for agent in once_a_run(run, name, lambda: agents_used_by(function, native.deps)):
            self._reach(agent)
        ctx = requested_call(
            self._binding.plan,
            name,
            sent,
            call_id=native.tool_call_id,
            schema=tool.tool_def.parameters_json_schema,
            function=function,
            native=native,
        )
        call = _Call(ctx, tool, validated, execute, is_sent=sent is not None)
        invoke = functools.partial(self._invoke, call)
        return acall_tool(ctx, invoke, functools.partial(_error_result, ctx))

    async def _invoke(self, call: _Call, ctx: ToolContext) -> Any:
        try:
            return await call.invoke(ctx)
        except CallDeferred:
            if ctx.chain.holds_stream:  # a middleware judges results
                why = "the application supplies the result of a deferred call"
                seam = Seam("tool", ctx.name, ABILITIES - {"replace"}, why)
                self._binding.refuse_gaps(ctx, [seam])
            raise

    async def rejected(
        self,
        native: RunContext[Any],
        call: ToolCallPart,
        definition: ToolDefinition,
        sent: Any,
        error: Exception,
    ) -> dict[str, Any]:
        """The host has refused these arguments. Middleware may add any that are only missing."""

        async def turn_down(ctx: ToolContext) -> NoReturn:
            raise turned_down(ctx, error)

        if (run := current_run()) is None:
            raise error
        ctx = requested_call(
            self._binding.plan,
            call.tool_name,
            sent,
            call_id=call.tool_call_id,
            schema=definition.parameters_json_schema,
            native=native,
        )
        in_force = self._binding.middleware_for(ctx)
        middleware = [one for one in in_force if one.applies_to("tool", ctx.name)]
        if _lacks_arguments(error) and any(one.changes_arguments for one in middleware):
            return ctx.arguments
        if Requested.of(run).take(ctx.call_id) is None:
            raise error
        if ctx.latched is None and any(one.judges_arguments for one in middleware):
            # A policy's refusal, unlike the host's, uses up none of the tool's retries.
            await acall_tool(ctx, turn_down, _fail)
        else:
            onion.record(ctx, "invalid", "bad_arguments")
        raise error


@dataclass
class _Innermost(WrapperToolset[Any]):
    tools: Tools

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        listed = await self.wrapped.get_tools(ctx)
        if run := current_run():
            run.state[self.tools] = listed.keys()
        return listed

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        execute = functools.partial(self.wrapped.call_tool, name, ctx=ctx, tool=tool)
        return await self.tools.call(ctx, name, tool_args, tool, execute)


class _Call:
    """Shows middleware plain arguments, and has the host validate any that it has not yet."""

    def __init__(
        self,
        ctx: ToolContext,
        tool: ToolsetTool[Any],
        validated: dict[str, Any],
        execute: Execute,
        *,
        is_sent: bool,
    ) -> None:
        self._tool, self._validated, self._execute = tool, validated, execute
        required = tool.tool_def.parameters_json_schema.get("required", ())
        is_partial = is_sent and ctx.latched is None and not ctx.arguments.keys() >= set(required)
        if ctx.arguments != validated and not (is_sent and self._converts(ctx)):
            # The host's own hooks have changed or repaired them.
            ctx.arguments = to_jsonable_python(validated, serialize_unknown=True)
            ctx.latched = None
        self._shown = None if is_partial else as_json(ctx.arguments)

    async def invoke(self, ctx: ToolContext) -> Any:
        if (text := as_json(ctx.arguments)) == self._shown:
            return await self._execute(self._validated)
        try:
            arguments = self._parse(text, ctx.native)
            if (check := self._tool.args_validator_func) is not None:
                ctx.executed = False  # it may ask for approval
                if isawaitable(checking := check(ctx.native, **arguments)):
                    await checking
                ctx.executed = True
        except (ValidationError, ModelRetry) as error:
            raise turned_down(ctx, error) from None
        return await self._execute(arguments)

    def _parse(self, text: bytes, native: RunContext[Any]) -> Any:
        return self._tool.args_validator.validate_json(text, context=native.validation_context)

    def _converts(self, ctx: ToolContext) -> bool:
        """Whether the host has done no more than add defaults and make richer types."""
        if isinstance(ctx.latched, Invalid):
            return False
        try:
            return bool(self._parse(as_json(ctx.arguments), ctx.native) == self._validated)
        except (ValidationError, ModelRetry):
            return False


def as_json(arguments: dict[str, Any]) -> bytes:
    return to_json(arguments, serialize_unknown=True)


def _error_result(ctx: ToolContext, text: str) -> ToolDenied:
    """Unlike `ModelRetry`, neither form uses up the tool's retries."""
    return ToolDenied(text) if ctx.outcome == "denied" else _fail(text)


def _fail(text: str) -> NoReturn:
    raise ToolFailed(text)


def _lacks_arguments(error: Exception) -> bool:
    problems = error.errors() if isinstance(error, ValidationError) else ()
    return {(each["type"], len(each["loc"])) for each in problems} == {("missing", 1)}


def _function_of(tool: object) -> object:
    while hasattr(tool, "source_tool"):
        tool = tool.source_tool
    schema = getattr(getattr(tool, "call_func", None), "__self__", None)
    return getattr(schema, "function", None)

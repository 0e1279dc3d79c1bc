"""The tool layer. It is innermost, so it calls the tool itself and sees what the tool returns."""

from __future__ import annotations

import copy
from collections.abc import Awaitable, Callable
from typing import Any

import agent_framework as af
from agent_framework._tools import (
    _FunctionArgumentsChangedAfterApproval,
    _FunctionArgumentValidationError,
)
from pydantic import ValidationError

from otelmw.adapters.agent_framework import structure
from otelmw.adapters.agent_framework.replies import Escape
from otelmw.adapters.binding import Binding
from otelmw.adapters.bypassed import Requested
from otelmw.adapters.discovery import once_a_run
from otelmw.adapters.scope import current_run
from otelmw.adapters.tool_calls import acall_tool, turned_down
from otelmw.core.context import ToolContext
from otelmw.core.plan import Plan
from otelmw.core.signals import Abort, Invalid, Pause
from otelmw.tools.calls import requested_call

#: In a call's metadata, the arguments that the host compares with the approved ones.
_AS_APPROVED = "original_arguments_for_messages"


class ToolHook(af.FunctionMiddleware):
    """`reach` hooks an agent or workflow that a tool is about to call."""

    def __init__(self, binding: Binding, reach: Callable[[object], None]) -> None:
        self._binding = binding
        self._reach = reach

    async def process(
        self, context: af.FunctionInvocationContext, call_next: Callable[[], Awaitable[None]]
    ) -> None:
        call = _ToolCall(self._binding.plan, context)
        ctx, tool = call.ctx, context.function
        called = once_a_run(ctx.caller, tool.name, lambda: structure.called_by(tool))
        for agent in (structure.sub_agent(tool), *called):
            if agent is not None and Binding.on(agent) is None:
                self._binding.refuse_gaps(ctx, structure.seams(agent))
                ctx.state[Binding] = self._binding
                self._reach(agent)
        try:
            context.result = await call.run()
        except (Abort, Pause) as signal:
            raise Escape(type(signal).__name__) from signal


class _ToolCall:
    def __init__(self, plan: Plan, context: af.FunctionInvocationContext) -> None:
        tool, call_id = context.function, context.metadata.get("call_id")
        self._given = given = dict(context.arguments)
        self._returned: object = None
        self._approval = context.metadata.get("approval_response")
        run = current_run()
        sent = None if run is None else Requested.of(run).take(call_id)
        if self._approval is not None:
            sent = self._approval.function_call.arguments
        self.ctx = ctx = requested_call(
            plan,
            tool.name,
            sent,
            call_id=call_id,
            schema=tool.parameters,
            function=tool.func,
            native=context,
        )
        #: The model's arguments, where the host has converted them to richer types.
        self._unconverted: dict[str, Any] | None = None
        if isinstance(ctx.latched, Invalid):
            error = _FunctionArgumentValidationError(ctx.latched.message)
            ctx.latched = turned_down(ctx, error, ctx.latched.reason)
        elif ctx.arguments != given and _converted(tool, ctx.arguments) == given:
            self._unconverted = copy.deepcopy(ctx.arguments)
        else:  # the same, or changed by the host's own middleware
            ctx.arguments = given.copy()

    async def run(self) -> Any:
        ctx = self.ctx
        result = await acall_tool(ctx, self._invoke, str)
        parser = ctx.native.function.result_parser
        if ctx.error is None and ctx.executed and type(result) is type(self._returned):
            if parser is af.SKIP_PARSING:
                return result
            if parser is not None:
                return parser(result)
        try:
            return af.FunctionTool.parse_result(result)
        except (TypeError, ValueError):  # not JSON, which the host also falls back from
            return str(result)

    async def _invoke(self, ctx: ToolContext) -> Any:
        context = ctx.native
        arguments = self._given if ctx.arguments == self._unconverted else ctx.arguments
        # The host compares approved arguments once more, and the tool may have edited them.
        approved = self._approval and copy.deepcopy(context.arguments)
        # To fill in an argument that the model left out, as BindIdentity does, needs no approval.
        if stands := approved is not None and self._only_adds(ctx):
            context.metadata[_AS_APPROVED] = approved
        try:
            self._returned = await context.function.invoke(
                arguments=arguments, context=context, tool_call_id=ctx.call_id, skip_parsing=True
            )
        except _FunctionArgumentValidationError as error:
            raise turned_down(ctx, error) from None
        except _FunctionArgumentsChangedAfterApproval:
            ctx.executed = False
            raise
        finally:
            if approved is not None:
                context.arguments = approved
            if stands:
                del context.metadata[_AS_APPROVED]
        return self._returned

    def _only_adds(self, ctx: ToolContext) -> bool:
        before = self._unconverted or self._given
        return _AS_APPROVED not in ctx.native.metadata and before.items() <= ctx.arguments.items()


def _converted(tool: af.FunctionTool, arguments: dict[str, Any]) -> dict[str, Any] | None:
    """What the host makes of a model's arguments before its first middleware."""
    if tool.input_model is None:
        return None
    try:
        return tool.input_model.model_validate(arguments).model_dump(exclude_unset=True)
    except ValidationError:
        return None

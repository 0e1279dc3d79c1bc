"""The tool layer. It is innermost, so it calls the tool itself and sees what the tool returns."""

import copy
from collections.abc import Awaitable, Callable
from typing import Any

import agent_framework as af
from agent_framework._tools import (
    _FunctionArgumentsChangedAfterApproval,
    _FunctionArgumentValidationError,
)
from pydantic import ValidationError

from otelmw.adapters.agent_framework.replies import Escape
from otelmw.adapters.agent_framework.runs import AgentRun
from otelmw.adapters.base import Plan, ToolCall, ToolContext, any_middleware, carried_by

#: In a call's metadata, the arguments that the host compares with the approved ones.
_AS_APPROVED = "original_arguments_for_messages"


def loop(plan: Plan, client: Any, get_response: Any, /, *args: Any, **keywords: Any) -> Any:
    if any_middleware(plan):
        keywords["middleware"] = [*(keywords.get("middleware") or ()), _Last(plan)]
    return get_response(*args, **keywords)


async def invoke(plan: Plan, tool: Any, method: Any, /, *args: Any, **given: Any) -> Any:
    """A call from a loop that has none of our middleware, with which the host checks far more."""
    call_id, context, outer = given.get("tool_call_id"), given.get("context"), _ToolCall.current()
    if call_id is None or "skip_parsing" in given or (outer and outer.ctx.call_id == call_id):
        return await method(*args, **given)
    native = context or af.FunctionInvocationContext(tool, given.get("arguments") or {})
    with carried_by(Escape):
        return await _ToolCall(plan, native, call_id, has_context=context is not None).run()


class _Last(af.FunctionMiddleware):
    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    async def process(
        self, context: af.FunctionInvocationContext, call_next: Callable[[], Awaitable[None]]
    ) -> None:
        with carried_by(Escape):
            context.result = await _ToolCall(self._plan, context, context.metadata["call_id"]).run()


class _ToolCall(ToolCall):
    _returned: object = None
    #: The model's arguments, where the host has converted them to richer types.
    _unconverted: dict[str, Any] | None = None

    def __init__(self, plan: Plan, context: Any, call_id: str, has_context: bool = True) -> None:
        tool, run, self._has_context = context.function, AgentRun.current(), has_context
        self._given = given = dict(context.arguments)
        self._approval = context.metadata.get("approval_response")
        sent = run and run.take(call_id)
        if self._approval is not None:
            sent = self._approval.function_call.arguments
        sent = given if sent is None else sent
        super().__init__(plan, tool.name, sent, call_id, tool.parameters, tool.func, context)
        if self.is_malformed:
            self.answer_malformed_with(_FunctionArgumentValidationError)
        elif self.ctx.arguments != given and _converted(tool, self.ctx.arguments) == given:
            self._unconverted = copy.deepcopy(self.ctx.arguments)
        else:  # the same, or changed by the host's own middleware
            self.show(given.copy())

    async def run(self) -> Any:
        ctx = self.ctx
        result = await self.acall(self._invoke)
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
                arguments=arguments,
                context=context if self._has_context else None,
                tool_call_id=ctx.call_id,
                skip_parsing=True,
            )
        except _FunctionArgumentValidationError as error:
            raise self.turned_down(error) from None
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

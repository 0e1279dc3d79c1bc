"""The tool layer: a stand-in for the tool, which the host runs after all its own middleware."""

from __future__ import annotations

import dataclasses
import inspect
import traceback
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from strands.interrupt import InterruptException
from strands.middleware import ExecuteToolContext, ToolResultEvent
from strands.tools.decorator import DecoratedFunctionTool

from otelmw.adapters.binding import Binding
from otelmw.adapters.strands.relay import Emit, relay
from otelmw.adapters.strands.scope import pass_up, raise_swallowed
from otelmw.adapters.tool_calls import acall_tool, turned_down
from otelmw.core.context import ToolContext
from otelmw.core.signals import Abort, Pause
from otelmw.tools.calls import requested_call
from otelmw.tools.result import ToolResult


class GuardedTool:
    """Stands for `context.tool` in one call."""

    def __init__(self, binding: Binding, context: ExecuteToolContext) -> None:
        tool: Any = context.tool
        self._tool = tool
        self._is_decorated = type(tool).stream is DecoratedFunctionTool.stream
        self._function: Any = tool._tool_func if self._is_decorated else None
        schema = tool.tool_spec["inputSchema"]
        self.ctx = requested_call(
            binding.plan,
            tool.tool_name,
            context.tool_use.get("input"),
            call_id=context.tool_use["toolUseId"],
            schema=schema.get("json", schema),
            function=self._function,
            native=context,
        )
        self.ctx.state = {Binding: binding}
        self._keywords: dict[str, Any] = {}
        self._emit: Emit | None = None
        #: What the latest attempt raised, and the host's own event for that.
        self._raised: tuple[Exception, Any] | None = None
        self._returned_error = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tool, name)

    def stream(self, *_: object, **keywords: Any) -> AsyncGenerator[Any, None]:
        self._keywords = keywords
        if self._is_decorated and not inspect.isasyncgenfunction(inspect.unwrap(self._function)):
            return self._without_progress()
        return relay(self._with_progress)

    async def _without_progress(self) -> AsyncGenerator[Any, None]:
        yield await self._call()

    async def _with_progress(self, emit: Emit) -> list[Any]:
        self._emit = emit
        return [await self._call()]

    async def _call(self) -> Any:
        try:
            answer = await acall_tool(self.ctx, self._attempt, self._error)
        except (Abort, Pause) as signal:
            # A result keeps the history valid. The run raises the signal at its next step.
            if isinstance(signal, Pause):
                pass_up(self.ctx, signal)
            return self._error(ToolResult.of(self.ctx).content, signal)
        except Exception as error:
            if self._raised is None or self._raised[0] is not error:
                raise
            return self._raised[1]
        return answer if self.ctx.error is not None else self._result(answer)

    async def _attempt(self, ctx: ToolContext) -> Any:
        self._raised, self._returned_error = None, False
        event = await self._last_event()
        if _is_interrupt(event):
            self._raised = InterruptException(event.interrupts[0]), event
            raise self._raised[0]
        if (error := event.exception) is not None:
            event = self._event(event.tool_result, error)
            if _is_from_validation(error):
                raise turned_down(ctx, event)
            self._raised = error, event
            raise error
        value = event.tool_result
        if isinstance(value, dict) and value.get("status") == "error" and "content" in value:
            raise_swallowed(ctx)
            self._returned_error = True
            ctx.mark("failed", "tool_error")
        return value

    async def _last_event(self) -> Any:
        last = {"status": "error", "content": [{"text": "The tool did not return a result."}]}
        async with aclosing(self._start()) as events:
            async for last in events:
                if isinstance(last, ToolResultEvent) or _is_interrupt(last):
                    return last
                # Progress would show what a middleware that judges the result has yet to pass.
                if self._emit is not None and not self.ctx.chain.holds_stream:
                    await self._emit(last)
        return _unformatted("", last)

    def _start(self) -> Any:
        tool, context, keywords = self._tool, self.ctx.native, self._keywords.copy()
        tool_use = {**context.tool_use, "input": self.ctx.arguments}
        if self._is_decorated:
            tool = object.__new__(type(tool))
            vars(tool).update(vars(self._tool), _wrap_tool_result=_unformatted)
        given = keywords.pop("_tool_context", None)
        if given is not None and (self._is_decorated or inspect.getfullargspec(tool.stream).varkw):
            is_current = given.tool_use == tool_use
            keywords["_tool_context"] = (
                given if is_current else dataclasses.replace(given, tool_use=tool_use)
            )
        return tool.stream(tool_use, context.invocation_state, **keywords)

    def _result(self, value: Any) -> ToolResultEvent:
        event = self._event(value)
        if self._returned_error and self.ctx.outcome == "failed":
            event.tool_result["status"] = "error"  # middleware may have reduced it to text
        return event

    def _error(self, text: str, cause: Exception | None = None) -> ToolResultEvent:
        return self._event({"status": "error", "content": [{"text": text}]}, cause)

    def _event(self, value: Any, error: Exception | None = None) -> ToolResultEvent:
        """Any value, formatted as the host formats what a function returns."""
        own = value.copy() if type(value) is dict else value  # the host writes the call's ID in it
        return DecoratedFunctionTool._wrap_tool_result(
            self._tool, str(self.ctx.call_id), own, error
        )


def _unformatted(call_id: str, value: Any, exception: Exception | None = None) -> ToolResultEvent:
    return ToolResultEvent(value, exception)


def _is_interrupt(event: object) -> bool:
    return isinstance(event, dict) and "tool_interrupt_event" in event


def _is_from_validation(error: Exception) -> bool:
    """The host reports bad arguments with a plain `ValueError`, as a tool's body might."""
    frames = [frame.f_code.co_name for frame, _ in traceback.walk_tb(error.__traceback__)]
    return frames == ["stream", "validate_input"]

"""The tool layer: a stand-in for the tool, which the host runs after all its own middleware."""

from __future__ import annotations

import dataclasses
import inspect
import traceback
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from strands.hooks import AfterToolCallEvent, AfterToolsEvent, MessageAddedEvent
from strands.interrupt import InterruptException
from strands.middleware import ExecuteToolContext, ExecuteToolStage, ToolResultEvent
from strands.tools.decorator import DecoratedFunctionTool

from otelmw.adapters import base
from otelmw.adapters.base import Ending, Plan, ToolCall, ToolContext
from otelmw.adapters.strands import wrapping
from otelmw.adapters.strands.relay import Emit, relay
from otelmw.adapters.strands.runs import Run
from otelmw.core.signals import Abort, Pause, Signal


def run_stage(
    plan: Plan, _: object, invoke: Any, /, stage: Any, context: Any, terminal: Any
) -> Any:
    if stage is not ExecuteToolStage:
        return invoke(stage, context, terminal)
    return invoke(stage, context, lambda final: terminal(_guarded(plan, final)))


def _guarded(plan: Plan, context: ExecuteToolContext) -> ExecuteToolContext:
    tool, call_id, run = context.tool, context.tool_use["toolUseId"], Run.of(context.agent)
    if run is not None:
        if wrapping.is_handoff(tool):
            return context  # it is recorded as it ends, and agent policies judge its target
        run.take(call_id)
    if tool is None:
        base.record_unknown(plan, context.tool_use["name"], call_id)
    elif tool.tool_type != "structured_output":  # which is the model's answer, and no tool
        return context.replace(tool=_StandIn(_ToolCall(plan, context)))  # type: ignore[arg-type]
    return context


def note(plan: Plan, registry: object, invoke_callbacks: Any, /, event: Any) -> Any:
    """Follow the calls of a reply, to record those that hooks or middleware end early."""
    run = Run.of(getattr(event, "agent", None))
    if isinstance(event, AfterToolCallEvent):
        _tool_ended(plan, run, event)
    elif run and isinstance(event, AfterToolsEvent):
        results = (block["toolResult"] for block in event.message["content"])
        failed = (each["toolUseId"] for each in results if each.get("status") == "error")
        run.stopped = dict.fromkeys(failed, _stop(event.agent))
    elif run and isinstance(event, MessageAddedEvent) and event.message["role"] == "assistant":
        for call in (block["toolUse"] for block in event.message["content"] if "toolUse" in block):
            known = wrapping.tools(event.agent)
            run.expect(call["toolUseId"], call["name"], call.get("input") or {}, known)
    return invoke_callbacks(event)


def _tool_ended(plan: Plan, run: Run | None, event: AfterToolCallEvent[Any]) -> None:
    name, call_id = event.tool_use["name"], event.tool_use["toolUseId"]
    if isinstance(event.exception, Abort | Pause) and run is None:
        raise event.exception  # a direct call has no run to raise it
    if name in wrapping.tools(event.agent):
        is_open = run is not None and run.take(call_id) is not None
        if is_open or event.cancel_message is not None:
            ending = base.answered(is_error=event.result["status"] != "success")
            call = ToolCall(plan, name, event.tool_use.get("input"), call_id=call_id)
            call.record(*ending if event.cancel_message is None else _stop(event.agent))


def _stop(agent: Any) -> Ending:
    return base.CANCELLED if agent.cancel_signal.is_set() else base.STOPPED


class _StandIn:
    """Takes the place of a tool in one call."""

    def __init__(self, call: _ToolCall) -> None:
        self._tool, self.stream = call.tool, call.events

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tool, name)


class _ToolCall(ToolCall):
    _emit: Emit | None = None
    #: What the latest attempt raised, and the host's own event for that.
    _raised: tuple[Exception, Any] | None = None
    _returned_error = False
    _closing_error: Exception | None = None

    def __init__(self, plan: Plan, context: Any) -> None:
        self.tool = tool = context.tool
        self._is_decorated = getattr(tool.stream, "__func__", None) is DecoratedFunctionTool.stream
        arguments, call_id = context.tool_use.get("input"), context.tool_use["toolUseId"]
        schema, function = wrapping.schema_of(tool), tool._tool_func if self._is_decorated else tool
        super().__init__(plan, tool.tool_name, arguments, call_id, schema, function, context)

    def events(self, *_: object, **keywords: Any) -> AsyncGenerator[Any, None]:
        self._keywords = keywords
        function = inspect.unwrap(self.tool._tool_func) if self._is_decorated else None
        if function is not None and not inspect.isasyncgenfunction(function):
            return self._without_progress()
        return self._closing(relay(self._with_progress))

    async def _closing(self, events: AsyncGenerator[Any, None]) -> AsyncGenerator[Any, None]:
        try:
            async for event in events:
                yield event
        finally:
            await events.aclose()
            if self._closing_error is not None:  # the host only logs one that follows the result
                raise self._closing_error

    async def _without_progress(self) -> AsyncGenerator[Any, None]:
        yield await self._call()

    async def _with_progress(self, emit: Emit) -> list[Any]:
        self._emit = emit
        return [await self._call()]

    async def _call(self) -> Any:
        try:
            answer = await self.acall(self._attempt)
        except (Abort, Pause) as signal:
            # A result keeps the history valid. The run raises the signal at its next step.
            if isinstance(signal, Pause):
                self.pass_up(signal)
            return self.error_result(self.error_text, signal)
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
                raise self.turned_down(event)
            self._raised = error, event
            raise error
        value = event.tool_result
        if isinstance(value, dict) and value.get("status") == "error" and "content" in value:
            self.raise_swallowed()
            self._returned_error = True
            self.mark_failed()
        return value

    async def _last_event(self) -> Any:
        nothing = [{"text": f"Tool '{self.ctx.name}' did not return a result"}]  # the host's words
        last = {"toolUseId": self.ctx.call_id, "status": "error", "content": nothing}
        async with aclosing(self._start()) as events:
            async for last in events:
                if isinstance(last, ToolResultEvent) or _is_interrupt(last):
                    try:
                        await events.aclose()
                    except Signal:
                        raise
                    except Exception as error:  # noqa: BLE001 - raised where the host closes it
                        self._closing_error = error
                    return last
                # Progress would show what a middleware that judges the result has yet to pass.
                if self._emit is not None and not self.holds_stream:
                    await self._emit(last)
        return _unformatted("", last)

    def _start(self) -> Any:
        tool, context, keywords = self.tool, self.ctx.native, self._keywords.copy()
        tool_use = {**context.tool_use, "input": self.ctx.arguments}
        if self._is_decorated:
            tool = object.__new__(type(tool))
            vars(tool).update(vars(self.tool), _wrap_tool_result=_unformatted)
        given = keywords.pop("_tool_context", None)
        if given is not None and (self._is_decorated or inspect.getfullargspec(tool.stream).varkw):
            is_current = given.tool_use == tool_use
            keywords["_tool_context"] = (
                given if is_current else dataclasses.replace(given, tool_use=tool_use)
            )
        return tool.stream(tool_use, context.invocation_state, **keywords)

    def _result(self, value: Any) -> ToolResultEvent:
        if not (self._is_decorated or self.has_middleware):
            return ToolResultEvent(value)
        event = self._event(value)
        if self._returned_error and self.ctx.outcome == "failed":
            event.tool_result["status"] = "error"  # middleware may have reduced it to text
        return event

    def error_result(self, text: str, cause: Exception | None = None) -> ToolResultEvent:
        return self._event({"status": "error", "content": [{"text": text}]}, cause)

    def _event(self, value: Any, error: Exception | None = None) -> ToolResultEvent:
        """Any value, formatted as the host formats what a function returns."""
        own = value.copy() if type(value) is dict else value  # the host writes the call's ID in it
        return DecoratedFunctionTool._wrap_tool_result(self.tool, str(self.ctx.call_id), own, error)


def _unformatted(call_id: str, value: Any, exception: Exception | None = None) -> ToolResultEvent:
    return ToolResultEvent(value, exception)


def _is_interrupt(event: object) -> bool:
    return isinstance(event, dict) and "tool_interrupt_event" in event


def _is_from_validation(error: Exception) -> bool:
    """The host reports bad arguments with a plain `ValueError`, as a tool's body might."""
    frames = [frame.f_code.co_name for frame, _ in traceback.walk_tb(error.__traceback__)]
    return frames == ["stream", "validate_input"]

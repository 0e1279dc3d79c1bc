"""The model layer, and the tool calls that a reply asks for."""

import functools
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from typing import Any

from pydantic_ai import InstructionPart, ModelMessage, ModelResponse, RunContext, TextPart
from pydantic_ai.models import CompletedStreamedResponse, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel

from otelmw.adapters.base import ModelCall, Plan, Seam, external_tool, refuse_use
from otelmw.adapters.pydantic_ai import wrapping
from otelmw.adapters.pydantic_ai.runs import Run
from otelmw.core.usage import UNITS
from otelmw.cost.digests import reported_usage

_NOT_SETTINGS = ("instructions", "model", "tools", "output_tools")
_NAME = "_model_name"
_PASSING_ON = WrapperModel, FallbackModel


def request(plan: Plan, model: Any, method: Any, /, *args: Any, **keywords: Any) -> Any:
    if isinstance(model, _PASSING_ON):
        return method(*args, **keywords)
    return _Call(plan, model, method, *args, **keywords).respond()


def request_stream(plan: Plan, model: Any, method: Any, /, *args: Any, **keywords: Any) -> Any:
    if isinstance(model, _PASSING_ON):
        return method(*args, **keywords)
    return _Call(plan, model, method, *args, **keywords).relay()


def compact(plan: Plan, model: Any, method: Any, /, *args: Any, **keywords: Any) -> Any:
    """A provider's own compaction is a model call only where its client is hooked."""
    library = type(getattr(model, "client", None)).__module__.partition(".")[0]
    if not isinstance(model, _PASSING_ON) and library not in ("openai", "anthropic"):
        gap = Seam("model", "compaction", frozenset(), "this model compacts by a client of its own")
        refuse_use(plan, "model", model.model_name, [gap])
    return method(*args, **keywords)


class _Call(ModelCall):
    run: Run | None
    #: The stream of the latest attempt.
    _live: StreamedResponse | None = None
    _whole: ModelResponse | None = None

    def __init__(
        self,
        plan: Plan,
        model: Any,
        method: Any,
        messages: list[ModelMessage],
        model_settings: Any,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> None:
        self._method, self._settings, self._run_context = method, model_settings, run_context
        self._parameters = parameters = model_request_parameters
        self._given = given = {
            **(model.settings or {}),
            **(model_settings or {}),
            "instructions": InstructionPart.join(parameters.instruction_parts or ()),
            "tools": parameters.function_tools,
            "output_tools": parameters.output_tools,
        }
        name, url, run = model.model_name, model.base_url, Run.current()
        super().__init__(plan, model, name, model.system, messages, given.copy(), url=url, run=run)
        agent = self.ctx.agent
        self.answer_tools = [tool.name for tool in parameters.output_tools]
        external = (tool for tool in parameters.function_tools if tool.kind == "external")
        self.refuse_gaps(external_tool(tool.name, agent) for tool in external)
        self.check_tools(wrapping.hosted_tools(parameters.native_tools, agent))

    async def respond(self) -> ModelResponse:
        response = self._as_response(await self.acall(self._send))
        self._finished(response)
        return response

    @asynccontextmanager
    async def relay(self) -> AsyncIterator[StreamedResponse]:
        if self.run is not None:
            self.refuse_gaps(self.run.release_gaps(self.ctx.name))
        async with aclosing(self.astream(self._read, one_task=True)) as events:
            # Until its first event, the call may be repeated or answered by middleware.
            first = await anext(events, None)
            if self._live is not None and self.is_released:
                response = _relaying(self._live, _chained(first, events))
            else:
                response = self._replaying([each async for each in _chained(first, events)])
            yield response
        self._finished(response.get())

    def _request(self) -> tuple[list[ModelMessage], Any, ModelRequestParameters]:
        ctx, parameters = self.ctx, self._parameters
        if (options := ctx.options) == self._given:
            return ctx.messages, self._settings, parameters
        parameters = replace(
            parameters,
            function_tools=list(options.get("tools") or ()),
            output_tools=list(options.get("output_tools") or ()),
        )
        if (instructions := options.get("instructions")) != self._given["instructions"]:
            parameters.instruction_parts = [InstructionPart(instructions)] if instructions else []
        settings = {key: value for key, value in options.items() if key not in _NOT_SETTINGS}
        return ctx.messages, settings, parameters

    async def _send(self, ctx: object) -> ModelResponse:
        response: ModelResponse = await self.aimed(self._method, _NAME)(*self._request())
        self._describe(response)
        return response

    async def _read(self, ctx: object) -> AsyncIterator[Any]:
        async with self.aimed(self._method, _NAME)(*self._request(), self._run_context) as live:
            self._live = live
            async for event in live:
                yield event
            if live.cancelled:  # its counts so far are not the bill
                self.ctx.mark("cancelled")
            else:
                self._describe(live.get())
            self._whole = self.rewritten(live.get())

    def _describe(self, response: ModelResponse) -> None:
        used, tier = response.usage, (response.provider_details or {}).get("service_tier")
        reasoning = getattr(used, "output_reasoning_tokens", 0)
        parts = used.cache_read_tokens, used.cache_write_tokens, reasoning
        units = {name: count for name, count in vars(used).items() if count and name in UNITS}
        usage = reported_usage(
            used.input_tokens, used.output_tokens, *parts, service_tier=tier, **units
        )
        reply_id, reason = response.provider_response_id, response.finish_reason
        self.received(usage, reply_id, response.model_name, reason)

    def _replaying(self, held: list[Any]) -> StreamedResponse:
        """A call that is over: its held events, or a middleware's answer."""
        replay = functools.partial(
            CompletedStreamedResponse, model_request_parameters=self._parameters
        )
        if held and isinstance(held[0], str | ModelResponse):
            return replay(self._as_response(held[0]), replay_events=True)
        return replay(self._whole or ModelResponse([]), replay_events=held)

    def _as_response(self, answer: str | ModelResponse) -> ModelResponse:
        if isinstance(answer, str):
            return ModelResponse([TextPart(answer)], model_name=self.ctx.name)
        return answer

    def _finished(self, response: ModelResponse) -> None:
        if self.run is None or response.state != "complete":
            return
        known = self._parameters.tool_defs
        for call in response.tool_calls:
            if call.tool_name not in known or known[call.tool_name].kind != "output":
                self.run.expect(call.tool_call_id, call.tool_name, call.args, known)


async def _chained(first: object, rest: AsyncIterator[Any]) -> AsyncIterator[Any]:
    if first is not None:
        yield first
    async for event in rest:
        yield event


def _relaying(live: StreamedResponse, events: AsyncIterator[Any]) -> StreamedResponse:
    """The host's own stream, whose events now pass through the pipeline."""

    def enforce(deadline: Any) -> None:  # its own method refuses a stream that has been read
        live._event_iterator = deadline.iterate(events)

    vars(live).update(_event_iterator=events, _enforce_request_deadline=enforce)
    return live

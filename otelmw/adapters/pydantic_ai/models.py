"""The model layer, and the tool calls that a reply asks for."""

from __future__ import annotations

import copy
import functools
from collections.abc import AsyncIterator, Awaitable
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from dataclasses import replace
from typing import Any

from pydantic_ai import InstructionPart, ModelMessage, ModelResponse, RunContext, TextPart
from pydantic_ai.models import (
    CompletedStreamedResponse,
    Model,
    ModelRequestParameters,
    StreamedResponse,
)
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel

from otelmw.adapters.binding import Binding
from otelmw.adapters.bypassed import Requested
from otelmw.adapters.model_calls import leave_retries_to_pipeline, open_model_call, reported_usage
from otelmw.adapters.pydantic_ai import runs, structure
from otelmw.adapters.tool_calls import external_tool
from otelmw.core import onion
from otelmw.core.async_stream import AsyncStream
from otelmw.core.context import ModelContext
from otelmw.core.usage import UNITS, Usage

_NOT_SETTINGS = ("instructions", "tools", "output_tools")


def guarded(model: Model, binding: Binding) -> Model:
    """A subclass would not do as well: the host adds its own work to each one's requests."""
    sender = _guarded_chain(model, binding) or _Sender(model, binding)
    outer = WrapperModel(model)
    vars(outer).update(request=sender.request, request_stream=sender.request_stream)
    return outer


def _guarded_chain(model: Model, binding: Binding) -> Model | None:
    """Each model of a fallback chain makes a call of its own, under its own name and price."""
    if isinstance(model, FallbackModel):
        model = copy.copy(model)
        model.models = [guarded(each, binding) for each in model.models]
        return model
    if isinstance(model, WrapperModel) and (chain := _guarded_chain(model.wrapped, binding)):
        model = copy.copy(model)
        model.wrapped = chain
        return model
    return None


class _Sender:
    def __init__(self, model: Model, binding: Binding) -> None:
        self._call = functools.partial(_Call, binding, model)

    def request(
        self,
        messages: list[ModelMessage],
        model_settings: Any,
        model_request_parameters: ModelRequestParameters,
    ) -> Awaitable[ModelResponse]:
        return self._call(messages, model_settings, model_request_parameters).respond()

    def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: Any,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AbstractAsyncContextManager[StreamedResponse]:
        return self._call(messages, model_settings, model_request_parameters).stream(run_context)


class _Call:
    #: The stream of the latest attempt.
    _live: StreamedResponse | None = None

    def __init__(
        self,
        binding: Binding,
        model: Model,
        messages: list[ModelMessage],
        settings: Any,
        parameters: ModelRequestParameters,
    ) -> None:
        self._binding, self._model = binding, model
        self._settings, self._parameters = settings, parameters
        self._given = given = {
            **(model.settings or {}),
            **(settings or {}),
            "instructions": InstructionPart.join(parameters.instruction_parts or ()),
            "tools": parameters.function_tools,
            "output_tools": parameters.output_tools,
        }
        name, url = model.model_name, model.base_url or ""
        self.ctx = ctx = open_model_call(
            binding.plan, name, model.system, messages, given.copy(), url=url, native=model
        )
        if ctx.caller is not None:
            runs.settle(ctx.caller, messages)
        gaps = structure.hosted_tools(parameters.native_tools, ctx.agent)
        external = (tool for tool in parameters.function_tools if tool.kind == "external")
        if gaps := gaps + [external_tool(tool.name, ctx.agent) for tool in external]:
            binding.refuse_gaps(ctx, gaps)

    async def respond(self) -> ModelResponse:
        response = self._as_response(await onion.acall(self.ctx, self._send))
        self._finished(response)
        return response

    @asynccontextmanager
    async def stream(self, native: RunContext[Any] | None) -> AsyncIterator[StreamedResponse]:
        if gaps := runs.release_gaps(self.ctx):
            self._binding.refuse_gaps(self.ctx, gaps)
        async with aclosing(AsyncStream(self.ctx, lambda ctx: self._read(native))) as events:
            # Until its first event, the call may be repeated or answered by middleware.
            first = await anext(events, None)
            if self._live is not None and self.ctx.released:
                response = _relaying(self._live, _chained(first, events))
            else:
                response = self._replaying([each async for each in _chained(first, events)])
            yield response
        self._finished(response.get())

    def _request(self) -> tuple[list[ModelMessage], Any, ModelRequestParameters]:
        ctx, parameters = self.ctx, self._parameters
        if ctx.chain.repeats:
            leave_retries_to_pipeline(getattr(self._model, "client", None))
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

    async def _send(self, ctx: ModelContext) -> ModelResponse:
        response = await self._model.request(*self._request())
        _describe(ctx, response)
        return response

    async def _read(self, native: RunContext[Any] | None) -> AsyncIterator[Any]:
        async with self._model.request_stream(*self._request(), native) as live:
            self._live = live
            async for event in live:
                yield event
            if live.cancelled:  # its counts so far are not the bill
                self.ctx.mark("cancelled")
            else:
                _describe(self.ctx, live.get())

    def _replaying(self, held: list[Any]) -> StreamedResponse:
        """A call that is over: its held events, or a middleware's answer."""
        replay = functools.partial(
            CompletedStreamedResponse, model_request_parameters=self._parameters
        )
        if held and isinstance(held[0], str | ModelResponse):
            return replay(self._as_response(held[0]), replay_events=True)
        return replay(self._live.get() if self._live else ModelResponse([]), replay_events=held)

    def _as_response(self, answer: str | ModelResponse) -> ModelResponse:
        if isinstance(answer, str):
            return ModelResponse([TextPart(answer)], model_name=self.ctx.name)
        return answer

    def _finished(self, response: ModelResponse) -> None:
        if (run := self.ctx.caller) is None or response.state != "complete":
            return
        known = self._parameters.tool_defs
        for call in response.tool_calls:
            if call.tool_name not in known or known[call.tool_name].kind != "output":
                Requested.of(run).add(call.tool_call_id, call.tool_name, call.args, known)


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


def _describe(ctx: ModelContext, response: ModelResponse) -> None:
    ctx.usage = _usage(response)
    ctx.response_id, ctx.response_model = response.provider_response_id, response.model_name
    ctx.finish_reasons = (response.finish_reason,) if response.finish_reason else ()


def _usage(response: ModelResponse) -> Usage | None:
    used = response.usage
    parts = used.cache_read_tokens, used.cache_write_tokens, used.output_reasoning_tokens
    usage = reported_usage(used.input_tokens, used.output_tokens, *parts)
    units = {name: count for name, count in vars(used).items() if count and name in UNITS}
    tier = (response.provider_details or {}).get("service_tier")
    if usage is None or not (units or tier):
        return usage
    return Usage(usage.input_tokens, usage.output_tokens, *parts, service_tier=tier, **units)

"""The model layer, and the tool calls that a reply asks for."""

from __future__ import annotations

import dataclasses
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

import agents as sdk

from otelmw.adapters.hooks import hook
from otelmw.adapters.model_calls import leave_retries_to_pipeline, open_model_call, split_provider
from otelmw.adapters.openai_agents import answers, structure
from otelmw.adapters.openai_agents.acting import RUN, Run, active_run
from otelmw.core import onion
from otelmw.core.async_stream import AsyncStream
from otelmw.core.context import ModelContext

_SETTINGS = tuple(field.name for field in dataclasses.fields(sdk.ModelSettings))
_POSITIONS = (
    *("system_instructions", "input", "model_settings", "tools"),
    *("output_schema", "handoffs", "tracing"),
)
_OPENAI_MODELS = sdk.OpenAIResponsesModel, sdk.OpenAIChatCompletionsModel
CALLS = frozenset({"function_call", "custom_tool_call"})
_ENDS = frozenset({"response.completed", "response.incomplete"})


def guard(model: object) -> None:
    if isinstance(model, sdk.Model):
        hook(model, "get_response", _get_response, active_run)
        hook(model, "stream_response", _stream_response, active_run)


def guard_provider(provider: object) -> None:
    hook(provider, "get_model", _get_model, active_run)


def _get_model(run: Run, provider: object, get_model: Any, *args: Any, **kwargs: Any) -> Any:
    guard(model := get_model(*args, **kwargs))
    return model


async def _get_response(run: Run, model: Any, send: Any, *args: Any, **kwargs: Any) -> Any:
    call = _ModelCall(run, model, send, args, kwargs)
    if (answer := await call.begin()) is None:
        with run.inside():
            answer = await onion.acall(call.open(), call.respond)
    response = answers.response(answer)
    call.finished(response.output)
    return response


async def _stream_response(
    run: Run, model: Any, send: Any, *args: Any, **kwargs: Any
) -> AsyncIterator[Any]:
    call = _ModelCall(run, model, send, args, kwargs)
    if (answer := await call.begin()) is not None:
        for event in answers.events(answer):
            yield event
        return
    with run.inside():
        chunks = AsyncStream(call.open(), call.stream)
    async with aclosing(chunks):
        async for chunk in chunks:
            is_answer = isinstance(chunk, str | sdk.ModelResponse)
            for event in answers.events(chunk) if is_answer else (chunk,):
                if event.type in _ENDS:
                    call.finished(event.response.output)
                yield event


class _ModelCall:
    def __init__(
        self, run: Run, model: Any, send: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self._run, self._model, self._original = run, model, send
        self._request = dict(zip(_POSITIONS, args, strict=False), **kwargs)
        self._positional = _POSITIONS[: len(args)]  # a model may give these other names

    async def begin(self) -> Any:
        """An answer, if the middleware of a handoff target has given one in its place."""
        await self._run.begin_model_call(self._request["input"])
        return self._run.part and self._run.part.answer()

    def open(self) -> ModelContext:
        run, model, request = self._run, self._model, self._request
        settings = vars(request["model_settings"])
        options = {name: settings[name] for name in _SETTINGS if settings[name] is not None}
        options.update(instructions=request["system_instructions"], tools=request["tools"])
        is_openai = isinstance(model, _OPENAI_MODELS)
        name = structure.model_name(model) or ""
        provider, name = ("openai", name) if is_openai else split_provider(name)
        url = model._client.base_url if is_openai else getattr(model, "base_url", None)
        messages = request["input"] if run.part is None else run.part.edited(request["input"])
        ctx = open_model_call(
            run.ctx.plan, name, provider, messages, options, url=str(url or ""), native=model
        )
        if gaps := structure.gaps(request["tools"], ctx.agent):
            run.binding.refuse_gaps(ctx, gaps)
        return ctx

    async def respond(self, ctx: ModelContext) -> Any:
        token = RUN.set(None)  # a model that calls other models is still one call
        try:
            response = await self._send(ctx)
        finally:
            RUN.reset(token)
        ctx.response_id = _completion_id(response.output) or response.response_id
        return response

    async def stream(self, ctx: ModelContext) -> AsyncIterator[Any]:
        RUN.set(None)  # in the stream's own task
        ctx.options.setdefault("include_usage", True)  # or most servers would send none
        events = self._send(ctx)
        try:
            async for event in events:
                if event.type in _ENDS:
                    ctx.response_id = _completion_id(event.response.output)
                yield event
        finally:
            if hasattr(events, "aclose"):
                await events.aclose()

    def _send(self, ctx: ModelContext) -> Any:
        request, options = self._request.copy(), ctx.options
        request["input"] = ctx.messages
        if ctx.chain.steps or ctx.streaming:
            settings = {name: options.get(name) for name in _SETTINGS}
            request["model_settings"] = dataclasses.replace(request["model_settings"], **settings)
            request["system_instructions"] = options.get("instructions")
            request["tools"] = options.get("tools", [])
        if ctx.chain.repeats:
            leave_retries_to_pipeline(getattr(self._model, "_client", None))
        args = [request.pop(name) for name in self._positional]
        return self._original(*args, **request)

    def finished(self, output: list[Any]) -> None:
        """The SDK goes on with this output."""
        self._run.replies += 1
        if not (calls := [item for item in output if item.type in CALLS]):
            return
        run, request = self._run, self._request
        handoffs = [handoff.tool_name for handoff in request["handoffs"]]
        known = {*structure.guarded_names(request["tools"]), *handoffs}
        for call in calls:
            name = f"{call.namespace}.{call.name}"
            if call.namespace in (None, "", call.name) and name not in known:
                name = call.name
            run.expect(call.call_id, name, getattr(call, "arguments", None), known)
            if name in handoffs:
                run.handoffs.add(call.call_id)


def _completion_id(output: list[Any]) -> str | None:
    """The SDK gives a chat completion a placeholder ID, and keeps the real one on its items."""
    data = getattr(output[-1], "provider_data", None) if output else None
    return data.get("response_id") if isinstance(data, dict) else None

"""The model layer, and the tool calls that a reply asks for."""

import dataclasses
from collections.abc import AsyncIterator
from contextlib import nullcontext
from typing import Any

import agents as sdk

from otelmw.adapters.base import ModelCall, ModelContext, Plan
from otelmw.adapters.openai_agents import answers, wrapping
from otelmw.adapters.openai_agents.runs import CALLS, Run
from otelmw.cost.hosts import split_provider

_SETTINGS = tuple(field.name for field in dataclasses.fields(sdk.ModelSettings))
_POSITIONS = (
    *("system_instructions", "input", "model_settings", "tools"),
    *("output_schema", "handoffs", "tracing"),
)
_OPENAI_MODELS = sdk.OpenAIResponsesModel, sdk.OpenAIChatCompletionsModel
_ENDS = frozenset({"response.completed", "response.incomplete"})


async def get_response(plan: Plan, model: Any, send: Any, /, *args: Any, **kwargs: Any) -> Any:
    run, request = Run.current(), dict(zip(_POSITIONS, args, strict=False), **kwargs)
    if run is not None and (answer := await run.begin_model_call(request["input"])) is not None:
        return answers.response(answer)
    with nullcontext() if run is None else run.acting():
        call = _ModelCall(plan, run, model, send, request, len(args))
        response = answers.response(await call.acall(call.send))
    call.finished(response.output)
    return response


class stream_response(AsyncIterator[Any]):
    """No generator, since the SDK tells a read that fails from the closing that follows it."""

    _chunks: Any = None

    def __init__(self, plan: Plan, model: Any, send: Any, /, *args: Any, **kwargs: Any) -> None:
        request = dict(zip(_POSITIONS, args, strict=False), **kwargs)
        self._events = self._read(plan, model, send, request, len(args))

    def __anext__(self) -> Any:
        return anext(self._events)

    async def aclose(self) -> None:
        await self._events.aclose()
        if self._chunks is not None:
            await self._chunks.aclose()

    async def _read(self, plan: Plan, model: Any, send: Any, request: Any, count: int) -> Any:
        run = Run.current()
        if run is not None and (answer := await run.begin_model_call(request["input"])) is not None:
            for event in answers.events(answer):
                yield event
            return
        with nullcontext() if run is None else run.acting():
            call = _ModelCall(plan, run, model, send, request, count)
            self._chunks = call.astream(call.send)
        async for chunk in self._chunks:
            is_answer = isinstance(chunk, str | sdk.ModelResponse)
            for event in answers.events(chunk) if is_answer else (chunk,):
                if getattr(event, "type", None) in _ENDS:
                    call.finished(event.response.output)
                yield event


class _ModelCall(ModelCall):
    run: Run | None

    def __init__(
        self, plan: Plan, run: Run | None, model: Any, send: Any, request: Any, by_position: int
    ) -> None:
        self._original, self._request = send, request
        self._positional = _POSITIONS[:by_position]  # a model may give these other names
        settings = vars(request["model_settings"])
        options = {name: settings[name] for name in _SETTINGS if settings[name] is not None}
        options.update(instructions=request["system_instructions"], tools=request["tools"])
        is_openai = isinstance(model, _OPENAI_MODELS)
        name = wrapping.model_name(model) or ""
        provider, name = ("openai", name) if is_openai else split_provider(name)
        provider = "azure" if is_openai and "Azure" in type(model._client).__name__ else provider
        url = model._client.base_url if is_openai else getattr(model, "base_url", None)
        messages = run.part.edited(request["input"]) if run and run.part else request["input"]
        super().__init__(plan, model, name, provider, messages, options, url=url, run=run)
        self.asks_usage = settings["include_usage"] is not False
        self.check_tools(wrapping.gaps(request["tools"], self.ctx.agent))

    def send(self, ctx: ModelContext) -> Any:
        request, options = self._request.copy(), ctx.options
        request["input"] = ctx.messages
        if self.has_middleware:
            settings = {name: options.get(name) for name in _SETTINGS}
            request["model_settings"] = dataclasses.replace(request["model_settings"], **settings)
            request["system_instructions"] = options.get("instructions")
            request["tools"] = options.get("tools", [])
        args = [request.pop(name) for name in self._positional]
        return self.aimed(self._original, "model")(*args, **request)

    def finished(self, output: list[Any]) -> None:
        """The SDK goes on with this output."""
        run, request = self.run, self._request
        if run is None or not (calls := [item for item in output if item.type in CALLS]):
            return
        handoffs = [handoff.tool_name for handoff in request["handoffs"]]
        known = {*wrapping.guarded_names(request["tools"]), *handoffs}
        for call in calls:
            name = f"{call.namespace}.{call.name}"
            if call.namespace in (None, "", call.name) and name not in known:
                name = call.name
            run.expect(call.call_id, name, getattr(call, "arguments", None), known)
            if name in handoffs:
                run.handoffs.add(call.call_id)

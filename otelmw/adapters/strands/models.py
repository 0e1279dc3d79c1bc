"""The model layer. Strands always streams."""

import functools
from collections.abc import Callable
from types import MethodType
from typing import Any

from strands.retry import RetryDecision
from strands.types.content import split_system_prompt

from otelmw.adapters.base import ModelCall, ModelContext, Plan
from otelmw.adapters.strands import settings
from otelmw.adapters.strands.relay import Emit, relay
from otelmw.adapters.strands.runs import Run
from otelmw.core.signals import Signal
from otelmw.cost.digests import converse_usage

_LEAD_SECONDS = 0.002


def stream(plan: Plan, model: Any, method: Any, /, *args: Any, **keywords: Any) -> Any:
    keywords.update(zip(("messages", "tool_specs", "system_prompt"), args, strict=False))
    return relay(_Call(plan, model, method, keywords.pop("messages"), keywords).read, _LEAD_SECONDS)


def _as_chunks(answer: Any) -> Any:
    """A middleware may answer with text."""
    if not isinstance(answer, str):
        return answer
    return [
        {"messageStart": {"role": "assistant"}},
        {"contentBlockDelta": {"delta": {"text": answer}}},
        {"contentBlockStop": {}},
        {"messageStop": {"stopReason": "end_turn"}},
    ]


def structured_output(plan: Plan, model: Any, method: Any, /, *args: Any, **keywords: Any) -> Any:
    keywords.update(zip(("output_model", "prompt", "system_prompt"), args, strict=False))
    output_model, prompt = keywords.pop("output_model"), keywords.pop("prompt")
    call = _Call(plan, model, method, prompt, keywords)
    return relay(functools.partial(call.structured_output, output_model), _LEAD_SECONDS)


async def summarize(plan: Plan, model: Any, method: Any, /, messages: Any, **keywords: Any) -> Any:
    if not model.model_info.capabilities.server_side_summary:
        return await method(messages, **keywords)  # any other summary is made with `stream`
    call = _Call(plan, model, method, messages, keywords)
    return await call.acall(call.summarize)


async def decide_retry(plan: Plan, strategy: object, method: Any, /, event: Any) -> Any:
    """The host repeats neither a verdict nor a call that middleware may have repeated."""
    run = Run.of(event.agent)
    if run and (event.exception is run.spent or isinstance(event.exception, Signal)):
        return RetryDecision(retry=False)
    return await method(event)


class _Call(ModelCall):
    run: Run | None

    def __init__(self, plan: Plan, model: Any, method: Any, messages: Any, keywords: Any) -> None:
        self._model, self._method, self._keywords = model, method, keywords
        config, provider = settings.config_of(model), settings.provider_of(model)
        blocks, text = keywords.get("system_prompt_content"), keywords.get("system_prompt")
        self._instructions = blocks if blocks and blocks != [{"text": text}] else text
        options = settings.options_of(config)
        options.update(tools=keywords.get("tool_specs") or [], instructions=self._instructions)
        name, url = settings.model_name(config), settings.url_of(model, provider)
        super().__init__(plan, model, name, provider, messages, options, url=url, run=Run.current())
        made = getattr(self.run, "made_tools", {})
        self.answer_tools = [name for name in made if made[name].tool_type == "structured_output"]
        self.check_tools(settings.hosted_tools(config, self.ctx.agent))

    def _prepare(self) -> tuple[Callable[..., Any], dict[str, Any]]:
        """The method and its keywords, for the call as middleware has left it."""
        model, keywords = self._model, self._keywords.copy()
        if self.has_middleware:
            options = self.ctx.options.copy()
            tools, instructions = options.pop("tools", None), options.pop("instructions", None)
            if tools or "tool_specs" in keywords:
                keywords["tool_specs"] = tools or None
            if instructions is not self._instructions:
                keywords["system_prompt"], blocks = split_system_prompt(instructions)
                if "system_prompt_content" in keywords:
                    keywords["system_prompt_content"] = blocks
            self.ctx.native = self.subject = model = settings.with_options(model, options)
        if self.repeats:
            settings.leave_retries_to_pipeline(model)
        return MethodType(self._method.__func__, model), keywords

    async def read(self, emit: Emit) -> Any:
        """Returns the chunks that were held back, or a middleware's answer."""
        self.ctx.streaming = True
        try:
            answer = await self.acall(functools.partial(self._read, emit))
        finally:
            if self.run is not None and self.repeats:
                self.run.spent = self.ctx.error
        return () if self.is_released else _as_chunks(answer)

    async def _read(self, emit: Emit, ctx: ModelContext) -> list[Any]:
        method, keywords = self._prepare()
        tools, system_prompt = keywords.pop("tool_specs", None), keywords.pop("system_prompt", None)
        chunks, sent, passes = [], 0, not self.holds_stream
        async for chunk in method(ctx.messages, tools, system_prompt, **keywords):
            self._note(chunk)
            chunks.append(chunk)
            if passes and "messageStart" not in chunk:  # that comes before the reply does
                self.forbid_repeats()
                for each in chunks[sent:]:
                    await emit(each)
                sent = len(chunks)
        if not ctx.finish_reasons and (signal := keywords.get("cancel_signal")) and signal.is_set():
            ctx.mark("cancelled")
        return chunks

    async def structured_output(self, output_model: Any, emit: Emit) -> list[Any]:
        output = await self.acall(functools.partial(self._parse, output_model, emit))
        is_text = type(output) is str
        return [{"output": output_model.model_validate_json(output) if is_text else output}]

    async def _parse(self, output_model: Any, emit: Emit, ctx: ModelContext) -> Any:
        method, keywords = self._prepare()
        async for event in method(output_model, ctx.messages, **keywords):
            self._note(event.get("event", ()))
            if "output" not in event and not (self.holds_stream or self.repeats):
                await emit(event)
        return event["output"]

    async def summarize(self, ctx: ModelContext) -> Any:
        method, keywords = self._prepare()
        summary = await method(ctx.messages, **keywords)
        ctx.usage = converse_usage(summary.usage or {})
        return summary

    def _note(self, chunk: Any) -> None:
        if "contentBlockDelta" in chunk:
            self.saw_output()
        elif "messageStop" in chunk:
            self.ctx.finish_reasons = (chunk["messageStop"]["stopReason"],)
        elif "metadata" in chunk:
            self.ctx.usage = converse_usage(chunk["metadata"].get("usage", {}))

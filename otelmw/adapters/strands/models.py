"""The model layer. Hooks sit on the model itself, since summaries skip an agent's middleware.

They call straight through outside a guarded call, so an unwrapped agent can share the model.
"""

from __future__ import annotations

import functools
from collections.abc import AsyncGenerator, Callable
from typing import Any

from strands.types.content import split_system_prompt

from otelmw.adapters.binding import Binding
from otelmw.adapters.hooks import hook, is_hooked
from otelmw.adapters.model_calls import open_model_call, reported_usage, requested_tier
from otelmw.adapters.scope import enclosing_binding
from otelmw.adapters.strands import settings
from otelmw.adapters.strands.relay import Emit, relay
from otelmw.adapters.strands.scope import call_of
from otelmw.core import onion
from otelmw.core.context import ModelContext
from otelmw.core.usage import Usage
from otelmw.cost.counts import read_usage

#: In a run's state: the model call that it made last.
LAST_CALL = object()
_LEAD_SECONDS = 0.002


def guard(model: Any) -> None:
    if is_hooked(model, "stream"):
        return
    for name, guarded in _HOOKS.items():
        if hasattr(model, name):
            hook(model, name, guarded, _binding_for)
    if settings.provider_of(model) == "openai":
        name = "format_chunk" if hasattr(model, "format_chunk") else "_format_chunk"
        hook(model, name, _format_chunk, call_of)


def _binding_for(model: object) -> Binding | None:
    """None if the call is not ours, or is one method of the model calling another."""
    return None if call_of(model) else enclosing_binding()


def _stream(binding: Binding, model: Any, method: Any, /, *args: Any, **keywords: Any) -> Any:
    keywords.update(zip(("messages", "tool_specs", "system_prompt"), args, strict=False))
    call = _Call(binding, model, method, keywords.pop("messages"), keywords)
    return relay(call.stream, _LEAD_SECONDS)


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


def _structured_output(
    binding: Binding, model: Any, method: Any, /, *args: Any, **keywords: Any
) -> Any:
    keywords.update(zip(("output_model", "prompt", "system_prompt"), args, strict=False))
    output_model, prompt = keywords.pop("output_model"), keywords.pop("prompt")
    return _Call(binding, model, method, prompt, keywords).structured_output(output_model)


async def _summarize(
    binding: Binding, model: Any, method: Any, /, messages: Any, **keywords: Any
) -> Any:
    if not model.model_info.capabilities.server_side_summary:
        return await method(messages, **keywords)  # any other summary is made with `stream`
    call = _Call(binding, model, method, messages, keywords)
    return await onion.acall(call.ctx, call.summarize)


def _format_chunk(
    ctx: ModelContext, model: Any, method: Any, event: dict[str, Any], **keywords: Any
) -> Any:
    """OpenAI's own counts, from which the host drops reasoning and audio tokens."""
    if event.get("chunk_type") == "metadata":
        ctx.state[Usage] = read_usage(event.get("data"), ctx.options)
    return method(event, **keywords)


_HOOKS: dict[str, Callable[..., Any]] = {
    "stream": _stream,
    "structured_output": _structured_output,
    "summarize": _summarize,
}


class _Call:
    def __init__(
        self, binding: Binding, model: Any, method: Any, messages: Any, keywords: Any
    ) -> None:
        self._model, self._method, self._keywords = model, method, keywords
        config, provider = settings.config_of(model), settings.provider_of(model)
        blocks, text = keywords.get("system_prompt_content"), keywords.get("system_prompt")
        self._instructions = blocks if blocks and blocks != [{"text": text}] else text
        options = settings.options_of(config)
        options.update(tools=keywords.get("tool_specs") or [], instructions=self._instructions)
        self.ctx = ctx = open_model_call(
            binding.plan,
            settings.model_name(config),
            provider,
            messages,
            options,
            url=settings.url_of(model, provider),
            native=model,
        )
        if gaps := settings.hosted_tools(config, ctx.agent):
            binding.refuse_gaps(ctx, gaps)
        if ctx.parent is not None:
            ctx.parent.state[LAST_CALL] = ctx

    def _prepare(self, name: str) -> tuple[Callable[..., Any], dict[str, Any]]:
        """The method and its keywords, for the call as middleware has left it."""
        ctx, model, keywords = self.ctx, self._model, self._keywords.copy()
        if ctx.chain.steps:
            options = ctx.options.copy()
            tools, instructions = options.pop("tools", None), options.pop("instructions", None)
            if tools or "tool_specs" in keywords:
                keywords["tool_specs"] = tools or None
            if instructions is not self._instructions:
                keywords["system_prompt"], blocks = split_system_prompt(instructions)
                if "system_prompt_content" in keywords:
                    keywords["system_prompt_content"] = blocks
            model = settings.with_options(model, options)
        if ctx.chain.repeats:
            model = settings.without_retries(model)
        ctx.native = model
        if model is self._model:
            return self._method, keywords
        guard(model)
        return getattr(model, name), keywords

    async def stream(self, emit: Emit) -> Any:
        """Returns the chunks that were held back, or a middleware's answer."""
        ctx = self.ctx
        ctx.streaming = True
        answer = await onion.acall(ctx, functools.partial(self._read, emit))
        return () if ctx.released else _as_chunks(answer)

    async def _read(self, emit: Emit, ctx: ModelContext) -> list[Any]:
        method, keywords = self._prepare("stream")
        tools, system_prompt = keywords.pop("tool_specs", None), keywords.pop("system_prompt", None)
        chunks, passes = [], not ctx.chain.holds_stream
        async for chunk in method(ctx.messages, tools, system_prompt, **keywords):
            self._note(chunk)
            chunks.append(chunk)
            if passes:
                ctx.released = True
                await emit(chunk)
        if not ctx.finish_reasons and (signal := keywords.get("cancel_signal")) and signal.is_set():
            ctx.mark("cancelled")
        return chunks

    async def structured_output(self, output_model: Any) -> AsyncGenerator[Any, None]:
        output = await onion.acall(self.ctx, functools.partial(self._parse, output_model))
        yield {
            "output": output_model.model_validate_json(output) if type(output) is str else output
        }

    async def _parse(self, output_model: Any, ctx: ModelContext) -> Any:
        method, keywords = self._prepare("structured_output")
        async for event in method(output_model, ctx.messages, **keywords):
            self._note(event.get("event", ()))
        return event["output"]

    async def summarize(self, ctx: ModelContext) -> Any:
        method, keywords = self._prepare("summarize")
        summary = await method(ctx.messages, **keywords)
        ctx.usage = self._usage(summary.usage or {})
        return summary

    def _note(self, chunk: Any) -> None:
        ctx = self.ctx
        if "contentBlockDelta" in chunk:
            ctx.saw_output()
        elif "messageStop" in chunk:
            ctx.finish_reasons = (chunk["messageStop"]["stopReason"],)
        elif "metadata" in chunk:
            counts = chunk["metadata"].get("usage", {})
            ctx.usage = ctx.state.pop(Usage, None) or self._usage(counts)

    def _usage(self, counts: Any) -> Usage | None:
        given, output = counts.get("inputTokens") or 0, counts.get("outputTokens") or 0
        read = counts.get("cacheReadInputTokens") or 0
        written = counts.get("cacheWriteInputTokens") or 0
        # OpenAI counts cached tokens as input, and Anthropic and Bedrock apart. The total tells.
        if given + output != counts.get("totalTokens"):
            given += read + written
        tier = requested_tier(self.ctx.options.get("service_tier"))
        return reported_usage(given, output, read, written, service_tier=tier)

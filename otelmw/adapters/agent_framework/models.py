"""The model layer, and the tool calls that a reply asks for."""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import agent_framework as af

from otelmw.adapters.agent_framework import structure
from otelmw.adapters.agent_framework.replies import HookExchange
from otelmw.adapters.binding import Binding
from otelmw.adapters.bypassed import PAUSED, Ending, Requested, answered
from otelmw.adapters.model_calls import (
    leave_retries_to_pipeline,
    open_model_call,
    reported_usage,
    requested_tier,
)
from otelmw.core.context import AgentContext, ModelContext
from otelmw.core.request import current
from otelmw.core.usage import Usage
from otelmw.cost.replies import ReplyReader, read_reply

_COUNTS = (
    "input_token_count",
    "output_token_count",
    "cache_read_input_token_count",
    "cache_creation_input_token_count",
    "reasoning_output_token_count",
)


class ModelHook(af.ChatMiddleware):
    def __init__(self, binding: Binding) -> None:
        self._binding = binding

    async def process(
        self, context: af.ChatContext, call_next: Callable[[], Awaitable[None]]
    ) -> None:
        if isinstance(run := current(), AgentContext):
            settle(run, context.messages)
        client: Any = context.client
        options = dict(context.options or ())
        ctx = open_model_call(
            self._binding.plan,
            options.get("model") or getattr(client, "model", None),
            getattr(client, "OTEL_PROVIDER_NAME", None),
            context.messages,
            options,
            url=str(client.service_url()) if hasattr(client, "service_url") else "",
            native=context,
        )
        if gaps := structure.tool_gaps(client, options.get("tools") or (), ctx.agent):
            self._binding.refuse_gaps(ctx, gaps)
        await _ModelCall(ctx, call_next).process()


class _ModelCall(HookExchange):
    ctx: ModelContext
    response_type = af.ChatResponse
    update_type = af.ChatResponseUpdate

    async def send(self) -> Any:
        ctx, context = self.ctx, self.ctx.native
        context.messages, context.options = ctx.messages, ctx.options
        if ctx.chain.repeats:
            for name in ("client", "anthropic_client"):
                leave_retries_to_pipeline(getattr(context.client, name, None))
        await self.call_next()
        return context.result

    def received(self, response: Any) -> None:
        if response is not None:
            ctx = self.ctx
            ctx.usage = _usage(response, ctx.options.get("service_tier"))
            ctx.response_id, ctx.response_model = response.response_id, response.model
            ctx.finish_reasons = (str(response.finish_reason),) if response.finish_reason else ()

    def finished(self, response: Any) -> None:
        if (run := self.ctx.caller) is None:
            return
        contents = (content for message in response.messages for content in message.contents)
        if calls := [content for content in contents if _is_local_call(content)]:
            tools = self.ctx.options.get("tools") or ()
            known = {tool.name for tool in tools if isinstance(tool, af.FunctionTool)}
            requested = Requested.of(run)
            for call in calls:
                requested.add(call.call_id, call.name, call.arguments, known)


def _is_local_call(content: af.Content) -> bool:
    return content.type == "function_call" and not (content.informational_only or content.hosted)


def _usage(response: af.ChatResponse[Any], tier: object) -> Usage | None:
    """The provider's own reply comes first, as the host's counts leave out some billed units."""
    raw = response.raw_representation
    if isinstance(raw, list):
        reader = ReplyReader()
        for chunk in raw:
            reader.feed(chunk)
        usage = reader.reply.usage
    else:
        usage = None if (reply := read_reply(raw)) is None else reply.usage
    counts = response.usage_details or {}
    return usage or reported_usage(
        *map(counts.get, _COUNTS),
        input_audio_tokens=counts.get("prompt/audio_tokens"),
        output_audio_tokens=counts.get("completion/audio_tokens"),
        service_tier=requested_tier(tier),
    )


def settle(run: AgentContext, messages: Sequence[af.Message], *, paused: bool = False) -> None:
    """Record the calls that the tool hook has not seen. `messages` hold any results they got."""
    Requested.of(run).settle(functools.partial(_fate, messages, paused))


def _fate(messages: Sequence[af.Message], paused: bool, call_id: str) -> Ending | None:
    for message in reversed(messages):
        for content in message.contents:
            if content.type == "function_result" and content.call_id == call_id:
                # The host's own middleware answered it, as for a handoff.
                return answered(is_error=content.exception is not None)
    return PAUSED if paused else None

"""The model layer, and the tool calls that a reply asks for."""

from __future__ import annotations

from typing import Any

import agent_framework as af

from otelmw.adapters.agent_framework import wrapping
from otelmw.adapters.agent_framework.replies import Exchange
from otelmw.adapters.agent_framework.runs import AgentRun
from otelmw.adapters.base.models import ModelCall, reported_usage
from otelmw.core.plan import Plan
from otelmw.core.usage import Usage
from otelmw.cost.replies import ReplyReader, read_reply

_COUNTS = (
    "input_token_count",
    "output_token_count",
    "cache_read_input_token_count",
    "cache_creation_input_token_count",
    "reasoning_output_token_count",
)


def send(plan: Plan, client: Any, method: Any, /, **request: Any) -> Any:
    return _ModelCall(plan, client, method, request).start(bool(request.get("stream")))


class _ModelCall(Exchange, ModelCall):
    response_type, update_type = af.ChatResponse, af.ChatResponseUpdate

    def __init__(self, plan: Plan, client: Any, method: Any, request: dict[str, Any]) -> None:
        self._method, self._request = method, request
        run: Any = AgentRun.current()
        messages, options = list(request["messages"]), dict(request["options"])
        super().__init__(
            plan,
            client,
            options.get("model") or getattr(client, "model", None),
            getattr(client, "OTEL_PROVIDER_NAME", None),
            messages,
            options,
            url=client.service_url(),
            run=run if run and run.subject.client is client else None,
        )
        self.ctx.native = af.ChatContext(client, messages, options, bool(request.get("stream")))
        self.vouch_for_tools()  # the client's own loop runs them, or else they are gaps
        self.refuse_gaps(wrapping.tool_gaps(client, options.get("tools") or (), self.ctx.agent))

    def send(self) -> Any:
        changes = {"messages": self.ctx.messages, "options": self.ctx.options}
        return self._method(**self._request | changes if self.has_middleware else self._request)

    def read(self, response: Any) -> None:
        self.received(
            _usage(response), response.response_id, response.model, response.finish_reason
        )

    def finished(self, response: Any) -> None:
        contents = (content for message in response.messages for content in message.contents)
        if self.run and (calls := [content for content in contents if _is_local_call(content)]):
            tools = self.ctx.options.get("tools") or ()
            known = {tool.name for tool in tools if isinstance(tool, af.FunctionTool)}
            for call in calls:
                self.run.expect(call.call_id, call.name, call.arguments, known)


def _is_local_call(content: af.Content) -> bool:
    return content.type == "function_call" and not (content.informational_only or content.hosted)


def _usage(response: af.ChatResponse[Any]) -> Usage | None:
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
    )

"""The model layer, and the tool calls that a reply asks for."""

from typing import Any

import agent_framework as af

from otelmw.adapters.agent_framework import wrapping
from otelmw.adapters.agent_framework.replies import Exchange
from otelmw.adapters.agent_framework.runs import AgentRun
from otelmw.adapters.base import ModelCall, Plan
from otelmw.cost.digests import reported_usage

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
        name, url = options.get("model") or getattr(client, "model", None), client.service_url()
        provider = getattr(client, "OTEL_PROVIDER_NAME", None)
        run = run if run and run.subject.client is client else None
        super().__init__(plan, client, name, provider, messages, options, url=url, run=run)
        self.ctx.native = af.ChatContext(client, messages, options, bool(request.get("stream")))
        self.tools_are_guarded = True  # the client's own loop runs them, or else they are gaps
        self.check_tools(wrapping.tool_gaps(client, options.get("tools") or (), self.ctx.agent))

    def send(self) -> Any:
        changes = {"messages": self.ctx.messages, "options": self.ctx.options}
        return self._method(**self._request | changes if self.has_middleware else self._request)

    def read(self, response: Any) -> None:
        usage = reported_usage(*map((response.usage_details or {}).get, _COUNTS))
        self.received(usage, response.response_id, response.model, response.finish_reason)

    def finished(self, response: Any) -> None:
        contents = (content for message in response.messages for content in message.contents)
        if self.run and (calls := [content for content in contents if _is_local_call(content)]):
            tools = self.ctx.options.get("tools") or ()
            known = {tool.name for tool in tools if isinstance(tool, af.FunctionTool)}
            for call in calls:
                self.run.expect(call.call_id, call.name, call.arguments, known)


def _is_local_call(content: af.Content) -> bool:
    is_remote = content.informational_only or getattr(content, "hosted", False)
    return content.type == "function_call" and not is_remote

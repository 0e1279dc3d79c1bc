"""One call to a chat model, between its context and the model's own terms."""

from __future__ import annotations

from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, convert_to_messages
from langchain_core.messages.tool import tool_call_chunk

from otelmw.adapters.langchain import requests, structure
from otelmw.adapters.langchain.scope import Scope
from otelmw.adapters.model_calls import leave_retries_to_pipeline, open_model_call, reported_usage
from otelmw.core.usage import Usage
from otelmw.cost.replies import read_reply
from otelmw.tools.result import as_text

_LIMITS = ("max_tokens", "max_output_tokens")
_URLS = ("openai_api_base", "azure_endpoint", "anthropic_api_url", "base_url")
_CLIENTS = ("root_client", "root_async_client", "_client", "_async_client")


class ModelCall:
    def __init__(self, scope: Scope, model: Any, messages: Any, options: dict[str, Any]) -> None:
        requests.settle(scope, messages)
        self._scope, self._model = scope, model
        fields, described = vars(model), model._get_ls_params(**options)
        #: The model's own settings that middleware reads among the options.
        self._preset = {key: fields[key] for key in _LIMITS if fields.get(key) is not None}
        self.ctx = ctx = open_model_call(
            scope.binding.plan,
            described.get("ls_model_name"),
            described.get("ls_provider"),
            list(messages),
            self._preset | options,
            url=_url(fields),
            native=model,
        )
        if gaps := structure.hosted_tools(options.get("tools") or (), scope.tools, ctx.agent):
            scope.binding.refuse_gaps(ctx, gaps)

    def request(self) -> tuple[list[Any], dict[str, Any]]:
        """The messages and keywords of one attempt."""
        ctx, model = self.ctx, self._model
        options = ctx.options.copy()
        for key, value in self._preset.items():
            if options.get(key) == value:
                del options[key]
        if ctx.streaming and _leaves_out_usage(model, options):
            options["stream_usage"] = True
        if ctx.chain.repeats:
            for name in _CLIENTS:
                leave_retries_to_pipeline(getattr(model, name, None))
        return convert_to_messages(ctx.messages) if ctx.chain.steps else ctx.messages, options

    def received(self, reply: Any) -> None:
        """An attempt has returned this message."""
        ctx, facts = self.ctx, reply.response_metadata
        counts = getattr(reply, "usage_metadata", None) or {}
        if counts.get("total_cost") == 0:  # how LangChain marks a reply from its cache
            ctx.executed = False
            return
        ctx.usage = _usage(facts, counts)
        ctx.response_id = facts.get("id") or reply.id
        ctx.response_model = facts.get("model_name") or facts.get("model")
        reason = facts.get("finish_reason") or facts.get("stop_reason")
        ctx.finish_reasons = (str(reason),) if reason else ()

    def finished(self, reply: Any) -> None:
        """The graph goes on with this message."""
        requests.expect(self._scope, self.ctx, reply)


def as_message(answer: Any) -> Any:
    return AIMessage(answer) if isinstance(answer, str) else answer


def as_chunk(message: Any) -> AIMessageChunk:
    """A whole reply as the only chunk of a stream."""
    calls = [*message.tool_calls, *message.invalid_tool_calls]
    pieces = [
        tool_call_chunk(name=call["name"], args=as_text(call["args"]), id=call["id"], index=index)
        for index, call in enumerate(calls)
    ]
    kept = ("content", "id", "additional_kwargs", "response_metadata", "usage_metadata")
    fields = {name: getattr(message, name) for name in kept}
    return AIMessageChunk(**fields, tool_call_chunks=pieces, chunk_position="last")


def _url(fields: dict[str, Any]) -> str:
    client_url = getattr(fields.get("root_client"), "base_url", None)
    return str(client_url or next(filter(None, map(fields.get, _URLS)), ""))


def _leaves_out_usage(model: Any, options: dict[str, Any]) -> bool:
    """`ChatOpenAI` asks only OpenAI's own server for a stream's usage, unless it is told."""
    if getattr(model, "stream_usage", False) is not None or not hasattr(model, "root_client"):
        return False
    given = options | model.model_kwargs
    is_told = "stream_usage" in given or "stream_options" in given
    return not is_told and not model._use_responses_api(given)


def _usage(facts: dict[str, Any], counts: Any) -> Usage | None:
    """The provider's own figures have more billed units, but a stream's may be incomplete."""
    counted = _counted(counts)
    own = facts.get("token_usage") or facts.get("usage")
    reply = read_reply({"usage": own, "service_tier": facts.get("service_tier")}) if own else None
    if reply is None or reply.usage is None:
        return counted
    return counted if counted and counted.total_tokens > reply.usage.total_tokens else reply.usage


def _counted(counts: Any) -> Usage | None:
    given = counts.get("input_token_details") or {}
    made = counts.get("output_token_details") or {}
    tier = next((each for each in ("priority", "flex") if each in given), None)
    prefix = f"{tier}_" if tier else ""
    return reported_usage(
        counts.get("input_tokens"),
        counts.get("output_tokens"),
        given.get(f"{prefix}cache_read"),
        given.get(f"{prefix}cache_creation"),
        made.get(f"{prefix}reasoning"),
        service_tier=tier,
    )

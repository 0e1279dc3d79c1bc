"""One call to a chat model, between its context and the model's own terms."""

import functools
import gc
from collections.abc import Collection, Iterable
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, convert_to_messages
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.tools import BaseTool

from otelmw.adapters import base
from otelmw.adapters.base import ModelCall, Plan, Seam, ToolCall
from otelmw.adapters.base.patching import subclasses
from otelmw.adapters.langchain_core import TOOLS
from otelmw.adapters.langchain_core.requests import NATIVE_TOOLS, GraphRun
from otelmw.core.offered import note_guarded, tool_names
from otelmw.core.usage import Usage
from otelmw.cost.digests import reported_usage

_LIMITS = ("max_tokens", "max_output_tokens")
_URLS = ("openai_api_base", "azure_endpoint", "anthropic_api_url", "base_url")
_FUNCTION_TYPES = ("function", "custom", "namespace")
_FUNCTION_KEYS = frozenset({"name", "function_declarations", "toolSpec", "cachePoint"})


class ChatCall(ModelCall):
    run: GraphRun | None

    def __init__(self, plan: Plan, model: Any, messages: Any, options: dict[str, Any]) -> None:
        fields, described, run = vars(model), model._get_ls_params(**options), GraphRun.current()
        #: The model's own settings that middleware reads among the options.
        self._preset = {key: fields[key] for key in _LIMITS if fields.get(key) is not None}
        name, provider = described.get("ls_model_name"), described.get("ls_provider")
        options, url = self._preset | options, _url(fields)
        super().__init__(plan, model, name, provider, list(messages), options, url=url, run=run)
        self.asks_usage = fields.get("stream_usage") is not False
        self._local, offered = NATIVE_TOOLS.get(), options.get("tools") or ()
        if self._local is not None:
            self.tools_are_guarded = True
        elif run is not None:
            self._local = run.tools
            is_forced = options.get("tool_choice") and self.middleware
            if is_forced and "structured_response" in run.ctx.native.channels:
                self.answer_tools = {*tool_names(offered)} - _existing_tools()
        elif offered and self.middleware:
            note_guarded(self, None, {*tool_names(offered)} & _existing_tools())
        self.check_tools(hosted_tools(offered, self._local or (), self.ctx.agent))

    def request(self) -> tuple[list[Any], dict[str, Any]]:
        """The messages and keywords of one attempt."""
        ctx, options = self.ctx, self.ctx.options.copy()
        for key, value in self._preset.items():
            if options.get(key) == value:
                del options[key]
        return convert_to_messages(ctx.messages) if self.has_middleware else ctx.messages, options

    def read(self, reply: Any) -> None:
        """An attempt has returned this message."""
        facts, counts = reply.response_metadata, getattr(reply, "usage_metadata", None) or {}
        if counts.get("total_cost") == 0:  # how LangChain marks a reply from its cache
            self.ctx.executed = False
            return
        model = facts.get("model_name") or facts.get("model")
        reason = facts.get("finish_reason") or facts.get("stop_reason")
        self.received(_usage(counts), facts.get("id") or reply.id, model, reason)

    def finished(self, reply: Any) -> None:
        """The graph goes on with this message."""
        calls = [*getattr(reply, "tool_calls", ()), *getattr(reply, "invalid_tool_calls", ())]
        if not calls or self._local is None:
            return
        known = {*self._local, *tool_names(self.ctx.options.get("tools"))}
        if self.run is not None:
            return self.run.expect_all(calls, known)
        for call in calls:  # with no run, there will be no later chance
            if call["name"] not in known:
                base.record_unknown(self.plan, call["name"], call["id"])
            elif isinstance(call["args"], str):
                ToolCall(self.plan, call["name"], None, call_id=call["id"]).record(
                    *base.BAD_ARGUMENTS
                )


def hosted_tools(tools: Iterable[Any], local: Collection[str], agent: str) -> list[Seam]:
    """Some tools that a provider defines, such as a shell, run in the graph all the same."""
    names = [
        base.hosted_name(tool) for tool in tools if isinstance(tool, dict) and _is_built_in(tool)
    ]
    return [base.hosted_tool(name, agent) for name in names if name not in local]


def _is_built_in(tool: dict[str, Any]) -> bool:
    kind = tool.get("type")
    return kind not in _FUNCTION_TYPES if kind else _FUNCTION_KEYS.isdisjoint(tool)


def _existing_tools() -> set[str]:
    _find_earlier_tools()
    return {tool.name for tool in list(TOOLS.values())}


@functools.cache
def _find_earlier_tools() -> None:
    """Note the tools that were made before the first pipeline, and so before any hook."""
    found = gc.get_referrers(*subclasses(BaseTool))
    TOOLS.update((id(each), each) for each in found if BaseTool in type(each).__mro__)


def as_message(answer: Any) -> Any:
    return AIMessage(answer) if isinstance(answer, str) else answer


def as_chunk(message: Any) -> AIMessageChunk:
    """A whole reply as the only chunk of a stream."""
    calls = [*message.tool_calls, *message.invalid_tool_calls]
    pieces = [
        tool_call_chunk(
            name=call["name"], args=base.as_text(call["args"]), id=call["id"], index=index
        )
        for index, call in enumerate(calls)
    ]
    kept = ("content", "id", "additional_kwargs", "response_metadata", "usage_metadata")
    fields = {name: getattr(message, name) for name in kept}
    return AIMessageChunk(**fields, tool_call_chunks=pieces, chunk_position="last")


def _url(fields: dict[str, Any]) -> str:
    client_url = getattr(fields.get("root_client"), "base_url", None)
    return str(client_url or next(filter(None, map(fields.get, _URLS)), ""))


def _usage(counts: Any) -> Usage | None:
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

"""The model layer. ADK runs tools while it reads a reply, so each call ends before that is read."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from google.adk.models import BaseLlm
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.adk.utils.variant_utils import GoogleLLMVariant, get_google_llm_variant
from google.genai import types

from otelmw.adapters.adk import wrapping
from otelmw.adapters.adk.runs import Run, as_content
from otelmw.adapters.base import ModelCall, ModelContext, Plan
from otelmw.cost.digests import gemini_usage
from otelmw.cost.hosts import split_provider

Responses = AsyncGenerator[LlmResponse, None]

_OPTIONS = {"system_instruction": "instructions", "max_output_tokens": "max_tokens"}
_FIELDS = {option: field for field, option in _OPTIONS.items()}
_GEMINI, _VERTEX, _PREFIXED = "gcp.gemini", "gcp.vertex_ai", "prefixed"
_PROVIDERS = {
    "AnthropicLlm": "anthropic",
    "AzureOpenAIResponsesLlm": "azure.ai.openai",
    "Claude": _VERTEX,
    "Gemini": _GEMINI,
    "LiteLlm": _PREFIXED,
    "OpenAILlm": "openai",
    "OpenAIResponsesLlm": "openai",
}


def send(plan: Plan, model: Any, method: Any, /, llm_request: Any, stream: bool = False) -> Any:
    if wrapping.by_class({"FallbackModel": True}, model):  # each that it tries has its own record
        return method(llm_request, stream)
    call = _ModelCall(plan, model, method, llm_request)
    return call.relay() if stream else call.respond()


class _ModelCall(ModelCall):
    def __init__(self, plan: Plan, model: BaseLlm, method: Any, request: LlmRequest) -> None:
        self._method, self._request, run = method, request, Run.current()
        self._sent = _options(model, request.config)
        if tier := request.service_tier:
            self._sent["service_tier"] = getattr(tier, "value", tier)
        provider, name, url = _describe(model, request.model or model.model)
        options = {**self._sent, "tools": self._sent["tools"].copy()}
        messages = request.contents if run is None else run.as_rewritten(request.contents)
        super().__init__(plan, model, name, provider, messages, options, url=url)
        self.ctx.native = request
        self.tools_are_guarded = run is not None
        self.answer_tools = "set_model_response", "finish_task"
        self.check_tools(wrapping.request_gaps(request, self.ctx.agent))

    async def respond(self) -> Responses:
        result = await self.acall(self._collect)
        for item in result if isinstance(result, list) else [result]:
            yield _as_response(item)

    async def relay(self) -> Responses:
        held: list[LlmResponse] = []
        async with aclosing(self.astream(self._send)) as chunks:
            async for chunk in chunks:
                response = _as_response(chunk)
                if held or not response.partial:
                    held.append(response)
                else:
                    yield response
        for response in held:
            yield response

    async def _collect(self, ctx: ModelContext) -> Any:
        responses = [response async for response in self._send(ctx)]
        return responses[0] if len(responses) == 1 else responses

    async def _send(self, ctx: ModelContext) -> Responses:
        self._update_request()
        billed = last = None
        send = self.aimed(self._method, "model")
        async with aclosing(send(self._request, stream=ctx.streaming)) as source:
            async for last in source:
                billed = last if last.usage_metadata else billed  # counts are running totals
                yield last
        if last is not None:
            written = getattr(billed, "cache_creation_token_count", None)
            usage = billed and gemini_usage(billed.usage_metadata, written)
            reason = last.finish_reason and last.finish_reason.lower()
            self.received(usage, None, last.model_version, reason)
            if last.error_code and not (last.content and last.content.parts):
                ctx.mark("failed", "model_error")

    def _update_request(self) -> None:
        request, options, sent = self._request, self.ctx.options, self._sent
        request.contents = self.ctx.messages
        if options == sent:
            return
        for name in options.keys() | sent.keys():
            if (value := options.get(name)) != sent.get(name):
                value = _grouped(value or []) if name == "tools" else value
                setattr(
                    request if name == "model" else request.config, _FIELDS.get(name, name), value
                )
        self._sent = {**options, "tools": list(options.get("tools") or ())}


def _options(model: BaseLlm, config: types.GenerateContentConfig) -> dict[str, Any]:
    """The settings under the names that they have on every host, with one item for each tool."""
    options = {_OPTIONS.get(k, k): value for k, value in vars(config).items() if value is not None}
    if (limit := vars(model).get("max_tokens")) is not None:
        options.setdefault("max_tokens", limit)
    groups = (getattr(tool, "function_declarations", None) or [tool] for tool in config.tools or ())
    options["tools"] = [tool for group in groups for tool in group]
    return options


def _grouped(tools: list[Any]) -> list[Any] | None:
    functions = [tool for tool in tools if isinstance(tool, types.FunctionDeclaration)]
    others = [tool for tool in tools if not isinstance(tool, types.FunctionDeclaration)]
    return [types.Tool(function_declarations=functions), *others] if functions else others or None


def _as_response(item: Any) -> LlmResponse:
    return item if isinstance(item, LlmResponse) else LlmResponse(content=as_content(item))


def _describe(model: BaseLlm, name: str) -> tuple[str | None, str, str]:
    """(provider, model name, URL). It builds no client, as that would look up credentials."""
    provider = wrapping.by_class(_PROVIDERS, model)
    if provider == _PREFIXED:
        provider, name = split_provider(name)
    elif provider in (_GEMINI, _VERTEX):
        if name.startswith("projects/") or get_google_llm_variant() == GoogleLLMVariant.VERTEX_AI:
            provider = _VERTEX
        name = name.rpartition("/")[2]
    fields = vars(model)
    url = getattr(fields.get("client"), "base_url", None) or fields.get("base_url") or ""
    return provider, name, str(url)

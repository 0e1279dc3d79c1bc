"""The model layer. ADK runs tools while it reads a reply, so each call ends before that is read."""

from __future__ import annotations

import functools
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from google.adk.agents import BaseAgent, InvocationContext, LlmAgent
from google.adk.apps.llm_event_summarizer import LlmEventSummarizer
from google.adk.models import BaseLlm, FallbackModel
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.genai import types

from otelmw.adapters.adk import providers, structure
from otelmw.adapters.adk.runs import RUN, Run, as_content
from otelmw.adapters.model_calls import leave_retries_to_pipeline, open_model_call
from otelmw.core import onion
from otelmw.core.async_stream import AsyncStream
from otelmw.core.context import ModelContext

Responses = AsyncGenerator[LlmResponse, None]

_OPTIONS = {"system_instruction": "instructions", "max_output_tokens": "max_tokens"}
_FIELDS = {option: field for field, option in _OPTIONS.items()}
_ORIGINAL = "_otelmw_original"


def hook(agent: BaseAgent, invocation: InvocationContext) -> None:
    """Guard the agent's model, and the one that summarizes its history."""
    if isinstance(agent, LlmAgent):
        vars(agent)["canonical_model_async"] = _model_for
    if (compaction := invocation.events_compaction_config) is None:
        return
    owner = agent.root_agent if isinstance(agent.root_agent, LlmAgent) else agent
    if compaction.summarizer is None and isinstance(owner, LlmAgent):  # as ADK would, later
        compaction.summarizer = LlmEventSummarizer(llm=owner.canonical_model)
    if isinstance(summarizer := compaction.summarizer, LlmEventSummarizer):
        summarizer._llm = _guarded(summarizer._llm, None)


async def _model_for(context: Any) -> BaseLlm:
    agent = context._invocation_context.agent
    model: BaseLlm = await type(agent).canonical_model_async(agent, context)
    return model if RUN.get() is None else _guarded(model, agent)


def _guarded(model: BaseLlm, agent: BaseAgent | None) -> BaseLlm:
    """A copy, which passes ADK's checks of a model's class and leaves the work to the original."""
    if _ORIGINAL in vars(model):
        return model
    twin = model.model_copy()
    vars(twin)[_ORIGINAL] = model
    if isinstance(model, FallbackModel):  # each model that it tries has its own name and price
        vars(twin)["_delegate"] = lambda entry: _guarded(model._delegate(entry), agent)
    else:
        vars(twin)["generate_content_async"] = functools.partial(_generate, model, agent)
    return twin


def _generate(
    model: BaseLlm, agent: BaseAgent | None, llm_request: LlmRequest, stream: bool = False
) -> Responses:
    if (run := RUN.get()) is None:
        return model.generate_content_async(llm_request, stream=stream)
    call = _ModelCall(run, model, llm_request)
    if agent is not None and agent.name != run.ctx.name:
        call.ctx.agent = agent.name
        run.refuse_if_named(call.ctx, structure.unseen(agent.name))
    return call.stream() if stream else call.respond()


class _ModelCall:
    def __init__(self, run: Run, model: BaseLlm, request: LlmRequest) -> None:
        self._model, self._request = model, request
        self._sent = _options(model, request.config)
        provider, name, url = providers.describe(model, request.model or model.model)
        options = {**self._sent, "tools": self._sent["tools"].copy()}
        messages = run.as_rewritten(request.contents)
        self.ctx = ctx = open_model_call(
            run.ctx.plan, name, provider, messages, options, url=url, native=request
        )
        if gaps := structure.request_gaps(request, ctx.agent):
            run.binding.refuse_gaps(ctx, gaps)

    async def respond(self) -> Responses:
        result = await onion.acall(self.ctx, self._collect)
        for item in result if isinstance(result, list) else [result]:
            yield _as_response(item)

    async def stream(self) -> Responses:
        held: list[LlmResponse] = []
        async with aclosing(AsyncStream(self.ctx, self._send)) as chunks:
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
        if ctx.chain.repeats:
            for name in ("_openai_client", "_anthropic_client"):
                leave_retries_to_pipeline(getattr(self._model, name, None))
        billed = last = None
        source = self._model.generate_content_async(self._request, stream=ctx.streaming)
        async with aclosing(source):
            async for last in source:
                billed = last if last.usage_metadata else billed  # counts are running totals
                yield last
        if billed is not None:
            ctx.usage = providers.usage(billed, self._request)
        if last is not None:
            ctx.response_model = last.model_version
            ctx.finish_reasons = (last.finish_reason.lower(),) if last.finish_reason else ()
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
                setattr(request.config, _FIELDS.get(name, name), value)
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

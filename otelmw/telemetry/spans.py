"""Spans, after the OpenTelemetry GenAI conventions. They hold no content."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from opentelemetry import context as otel_context
from opentelemetry.context import attach, get_current
from opentelemetry.trace import (
    INVALID_SPAN,
    Span,
    SpanKind,
    StatusCode,
    Tracer,
    set_span_in_context,
)

from otelmw.core.context import AgentContext, Context, ModelContext
from otelmw.core.signals import ERROR_OUTCOMES
from otelmw.core.text import UNKNOWN, exportable

Attributes = dict[str, Any]

_SETTINGS: dict[str, tuple[str, type]] = {
    "max_tokens": ("gen_ai.request.max_tokens", int),
    "max_completion_tokens": ("gen_ai.request.max_tokens", int),
    "max_output_tokens": ("gen_ai.request.max_tokens", int),
    "temperature": ("gen_ai.request.temperature", float),
    "top_p": ("gen_ai.request.top_p", float),
    "top_k": ("gen_ai.request.top_k", int),
    "frequency_penalty": ("gen_ai.request.frequency_penalty", float),
    "presence_penalty": ("gen_ai.request.presence_penalty", float),
    "seed": ("gen_ai.request.seed", int),
    "n": ("gen_ai.request.choice.count", int),
}
#: A span that ends with this attribute has the status ERROR.
ERROR_TYPE = "error.type"
_INT64 = 2**63
_CLIENT = SpanKind.CLIENT
#: Where a context keeps its span. The API's functions for that take four times as long.
(SPAN_KEY,) = set_span_in_context(INVALID_SPAN, otel_context.Context())


@dataclass(slots=True)
class Template:
    """What the spans of all calls to one target share."""

    name: str
    kind: SpanKind
    attributes: Attributes
    #: Set by whoever sends them.
    encoded: bytes | None = None


class Shortcut:
    """A cheaper way to a span of the global provider, which `setup()` may offer. See `light`."""

    start: Callable[[Template, Attributes, otel_context.Context], Span | None] | None = None


shortcut = Shortcut()


def start_span(tracer: Tracer, is_global: bool, ctx: Context, template: Template) -> object:
    """Start the call's span and make it current. Returns the token that undoes the latter."""
    attributes: Attributes = {"otelmw.correlation_id": ctx.correlation_id}
    if tenant := ctx._engine.request.tenant_label:
        attributes["otelmw.tenant"] = tenant
    if ctx.session_id:
        attributes["gen_ai.conversation.id"] = exportable(ctx.session_id)
    if ctx.call_id:
        attributes["gen_ai.tool.call.id"] = exportable(ctx.call_id)
    if template.kind is _CLIENT:
        _add_request(attributes, ctx)
    parent = get_current()
    span = shortcut.start(template, attributes, parent) if is_global and shortcut.start else None
    if span is None:
        attributes = template.attributes | attributes
        span = tracer.start_span(template.name, parent, template.kind, attributes)
    ctx._engine.span, ctx._engine.is_light = span, hasattr(type(span), "end_with")
    return attach(otel_context.Context({**parent, SPAN_KEY: span}))


def rename_span(ctx: Context, template: Template) -> None:
    ctx._engine.span.update_name(template.name)
    ctx._engine.span.set_attributes(template.attributes)


def note_attempt(ctx: Context) -> None:
    """Show each attempt of a call that a middleware may repeat."""
    if ctx._engine.chain.repeats and any(step.repeats for step in ctx._engine.chain.steps):
        details: Attributes = {"otelmw.attempt": ctx.attempts, "otelmw.outcome": ctx.outcome}
        if ctx.reason:
            details["otelmw.reason"] = ctx.reason
        span = ctx._engine.span
        (span.note if ctx._engine.is_light else span.add_event)("otelmw.attempt", details)


def end_span(ctx: Any) -> None:
    span = ctx._engine.span
    attributes: Attributes = {"otelmw.outcome": ctx.outcome, "otelmw.executed": ctx.executed}
    try:
        if ctx._engine.is_light or span.is_recording():
            if ctx.outcome != "ok" or ctx._engine.unenforced or ctx.attempts > 1:
                _add_trouble(attributes, ctx)
            if ctx.layer == "agent":
                _add_totals(attributes, ctx)
            elif ctx.cost is not None:
                attributes["otelmw.cost.usd"] = ctx.cost
            if ctx.layer == "model":
                _add_response(attributes, ctx)
    finally:
        if ctx._engine.is_light:
            span.end_with(attributes)
        else:
            end_in_sdk(span, attributes)


def end_in_sdk(span: Span, attributes: Attributes, time: int | None = None) -> None:
    span.set_attributes(attributes)
    if ERROR_TYPE in attributes:
        span.set_status(StatusCode.ERROR)
    span.end(time)


def describe(
    operation: str, name: str, agent: str, provider: str, *, is_invented: bool = False
) -> Template:
    name, kind = exportable(name), SpanKind.INTERNAL
    attributes = {"gen_ai.operation.name": operation}
    if agent:
        attributes["gen_ai.agent.name"] = exportable(agent)
    if operation == "execute_tool":
        attributes |= {"gen_ai.tool.name": name, "gen_ai.tool.type": "function"}
    elif operation != "invoke_agent":
        kind = _CLIENT
        attributes |= {"gen_ai.request.model": name, "gen_ai.provider.name": exportable(provider)}
    # Backends make labels of span names.
    return Template(f"{operation} {UNKNOWN if is_invented else name}", kind, attributes)


def add_server(attributes: Attributes, server: tuple[str, int | None]) -> None:
    attributes["server.address"], port = server
    if port is not None:
        attributes["server.port"] = port


def _add_request(attributes: Attributes, ctx: Any) -> None:
    if ctx._engine.server is not None:
        add_server(attributes, ctx._engine.server)
    if ctx.streaming:
        attributes["gen_ai.request.stream"] = True
    for option, value in ctx.options.items():
        if option in _SETTINGS and type(value) in (int, float) and abs(value) < _INT64:
            attribute, convert = _SETTINGS[option]
            attributes[attribute] = convert(value)


def _add_response(attributes: Attributes, ctx: ModelContext) -> None:
    if (usage := ctx.usage) is not None:
        attributes["gen_ai.usage.input_tokens"] = usage.input_tokens
        if ctx.operation != "embeddings":
            attributes["gen_ai.usage.output_tokens"] = usage.output_tokens
        if usage.cache_read_tokens:
            attributes["gen_ai.usage.cache_read.input_tokens"] = usage.cache_read_tokens
        if usage.cache_write_tokens:
            attributes["gen_ai.usage.cache_write.input_tokens"] = usage.cache_write_tokens
        if usage.reasoning_tokens:
            attributes["gen_ai.usage.reasoning.output_tokens"] = usage.reasoning_tokens
    if ctx.response_id:
        attributes["gen_ai.response.id"] = exportable(ctx.response_id)
    attributes.update(_ending(ctx.response_model, tuple(ctx.finish_reasons)))
    if ctx._engine.first_chunk is not None:
        attributes["gen_ai.response.time_to_first_chunk"] = ctx._engine.first_chunk
    if ctx.unpriced:
        attributes["otelmw.unpriced"] = ctx.unpriced


@functools.lru_cache(maxsize=256)
def _ending(model: str | None, reasons: tuple[str, ...]) -> Attributes:
    attributes: Attributes = {"gen_ai.response.model": exportable(model)} if model else {}
    if reasons:
        attributes["gen_ai.response.finish_reasons"] = tuple(map(exportable, reasons))
    return attributes


def _add_totals(attributes: Attributes, ctx: AgentContext) -> None:
    attributes["otelmw.run.model_calls"] = ctx.model_calls
    attributes["otelmw.run.tool_calls"] = ctx.tool_calls
    if ctx.usage is not None:
        attributes["otelmw.run.input_tokens"] = ctx.usage.input_tokens
        attributes["otelmw.run.output_tokens"] = ctx.usage.output_tokens
    if ctx.cost is not None:
        attributes["otelmw.run.cost.usd"] = ctx.cost
    if ctx.unpriced_calls:
        attributes["otelmw.run.unpriced_calls"] = ctx.unpriced_calls


def _add_trouble(attributes: Attributes, ctx: Context) -> None:
    if ctx.reason:
        attributes["otelmw.reason"] = ctx.reason
    if ctx.policy:
        attributes["otelmw.policy"] = ctx.policy
    if ctx.attempts > 1:
        attributes["otelmw.attempts"] = ctx.attempts
    if ctx._engine.unenforced:
        attributes["otelmw.would_refuse"] = [
            f"{policy}:{why}" for policy, why in ctx._engine.unenforced
        ]
    if ctx.outcome in ERROR_OUTCOMES:
        attributes[ERROR_TYPE] = ctx.reason or "_OTHER"

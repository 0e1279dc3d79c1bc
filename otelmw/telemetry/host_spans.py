"""Takes content out of the spans that hosts make themselves.

A tracer provider wakes those spans, and some hold prompts by default. Text is kept only under keys
that are known to be safe, so a key that a later release of a host adds stays out.
"""

from collections.abc import Mapping
from typing import Any

from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.trace import Link, Status

#: How the instrumentation scopes begin. They are listed here because a host makes spans whether or
#: not its adapter is ever loaded.
_MCP_SCOPES = ("fastmcp", "mcp-python-sdk")
HOST_SCOPES = (
    *("agent_framework", "com.anthropic.sdk", "gcp.vertex.agent", "google.adk."),
    *("pydantic-ai", "strands.", *_MCP_SCOPES),
)
_SAFE_TEXT = frozenset(
    {
        *("error.type", "exception.type", "server.address", "network.transport"),
        *("gen_ai.agent.id", "gen_ai.agent.name", "gen_ai.conversation.id", "gen_ai.system"),
        *("gen_ai.operation.name", "gen_ai.provider.name", "gen_ai.request.model"),
        *("gen_ai.response.finish_reasons", "gen_ai.response.id", "gen_ai.response.model"),
        *("gen_ai.tool.call.id", "gen_ai.tool.name", "gen_ai.tool.status", "gen_ai.tool.type"),
        *("mcp.method.name", "mcp.protocol.version", "rpc.response.status_code"),
        *("fastmcp.component.type", "fastmcp.server.name", "workflow.id", "executor.id"),
    }
)


def without_content(span: ReadableSpan) -> ReadableSpan:
    """`span` itself, unless it is a host's."""
    scope = span.instrumentation_scope
    if scope is None or not scope.name.startswith(HOST_SCOPES):
        return span
    name, attributes = span.name, _safe(span.attributes)
    if scope.name.startswith(_MCP_SCOPES):  # after the method comes a URI or a name, as it was sent
        method = str(attributes.get("mcp.method.name") or name.partition(" ")[0])
        name = name.partition(method)[0] + method if method in name else method
        attributes.pop("gen_ai.tool.name", None)
    errors = (event for event in span.events if event.name == "exception")
    return ReadableSpan(
        name,
        span.context,
        span.parent,
        span.resource,
        attributes,
        [Event(event.name, _safe(event.attributes), event.timestamp) for event in errors],
        [Link(link.context) for link in span.links],
        span.kind,
        status=Status(span.status.status_code),
        start_time=span.start_time,
        end_time=span.end_time,
        instrumentation_scope=scope,
    )


def _safe(attributes: Mapping[str, Any] | None) -> dict[str, Any]:
    pairs = (attributes or {}).items()
    return {key: each for key, each in pairs if key in _SAFE_TEXT or isinstance(each, int | float)}

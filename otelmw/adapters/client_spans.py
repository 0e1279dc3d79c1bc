"""The spans of the model and MCP clients inside any host, whether they are wrapped or not."""

from __future__ import annotations

from otelmw.core.context import Context
from otelmw.telemetry.twins import declare_twins

#: In a tool call's state: all the names by which a FastMCP server knows that tool.
SERVED_AS = object()
_ANTHROPIC_PLATFORMS = ("", ".aws", ".bedrock", ".foundry", ".google_cloud", ".vertex")


def declare_client_twins() -> None:
    for platform in _ANTHROPIC_PLATFORMS:
        declare_twins(f"com.anthropic.sdk.python{platform}", _is_model_request)
    declare_twins("mcp-python-sdk", _is_mcp_request, keeps_current=True)
    declare_twins("fastmcp", _is_fastmcp_call, keeps_current=True)


def _is_model_request(name: str, ctx: Context) -> bool:
    return ctx.layer == "model" and ctx.running


def _is_mcp_request(name: str, ctx: Context) -> bool:
    operation, _, tool = name.rpartition(" ")
    return operation == "MCP send tools/call" and _calls(ctx, tool)


def _is_fastmcp_call(name: str, ctx: Context) -> bool:
    operation, _, tool = name.partition(" ")
    if operation not in ("tools/call", "delegate"):
        return False
    return tool in ctx.state[SERVED_AS] if SERVED_AS in ctx.state else _calls(ctx, tool)


def _calls(ctx: Context, tool: str) -> bool:
    """Hosts may put a server's name before those of its tools."""
    return ctx.layer == "tool" and (ctx.name == tool or ctx.name.endswith((f"_{tool}", f".{tool}")))

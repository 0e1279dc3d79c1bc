"""A tool call as FastMCP's server takes it."""

from __future__ import annotations

import functools
from contextvars import ContextVar
from typing import Any

import pydantic
from fastmcp import FastMCP
from fastmcp.exceptions import NotFoundError, ValidationError
from fastmcp.server.dependencies import fastmcp_request_ctx, get_access_token
from fastmcp.server.middleware.caching import ResponseCachingMiddleware
from fastmcp.server.providers.addressing import parse_hashed_backend_name
from fastmcp.server.providers.fastmcp_provider import FastMCPProviderTool
from fastmcp.server.providers.proxy import ProxyTool
from fastmcp.tools import base as results
from fastmcp.tools.base import InputRequiredToolResult, ToolResult
from fastmcp.tools.tool_transform import TransformedTool
from fastmcp.utilities.versions import VersionSpec
from mcp_types import CallToolResult, InputRequiredResult

from otelmw.adapters.base import PAUSED, Ending, Plan, Seam, answered
from otelmw.adapters.mcp.clients import CLIENT_CALL
from otelmw.adapters.mcp.results import Form
from otelmw.adapters.mcp.servers import ServerCall, plan_of

_CACHED = "ResponseCachingMiddleware answers repeated calls before any policy"
_AS_TASK = "a background task runs outside the call"
#: Filled once the call that the server's own middleware has been given reaches the pipeline.
_reached: ContextVar[list[str]] = ContextVar("otelmw.fastmcp.reached")
_found: ContextVar[list[Any] | None] = ContextVar("otelmw.fastmcp.found", default=None)


async def serve(
    plan: Plan, server: Any, method: Any, /, name: str, arguments: Any = None, **options: Any
) -> Any:
    async def open_call() -> _ServerCall:
        tool = await _find(server, name, options.get("version"))
        call = await _ServerCall.open(server, name, tool, arguments, fastmcp_request_ctx.get())
        call.aliases = {name}
        call.next_wrapper = await _next_wrapper(tool, call.aliases)
        call.stands_for(server, call.next_wrapper)
        return call

    async def record_if_stopped(ending: Ending) -> None:
        if not _reached.get():
            _reached.get().append(name)
            with (stopped := await open_call()).entered():
                stopped.record(*ending)

    send = functools.partial(method, name, **options)
    if plan_of(server) is None:
        return await send(arguments)
    if not options.get("run_middleware", True):
        reached = _reached.get([name])
        # Past its own middleware, the server's context is current, so a lookup is as its own.
        token = _found.set(None if reached else [])
        reached.append(name)
        try:
            call = await open_call()
            return await call.run(send)
        finally:
            _found.reset(token)
    if server._extensions or _caches(server):
        call = await open_call()
        if call.ctx.native and call.refuse_gaps(bypasses(server, call.ctx.native)):
            return await call.run(send)
    outer = _reached.set([])
    try:
        result = await send(arguments)
    except Exception as error:
        await record_if_stopped(("failed", type(error).__name__))
        raise
    else:
        await record_if_stopped(_ending(result))
        return result
    finally:
        _reached.reset(outer)


async def get_tool(
    plan: Plan, server: Any, method: Any, /, name: str, version: Any = None, **options: Any
) -> Any:
    """A lookup may ask another server, so the one that was made for the call is not repeated."""
    found = _found.get()
    if found and found[0][0] == (server, name, version) and not options:
        return found.pop(0)[1]
    return await method(name, version=version, **options)


def _adopt(result: Any) -> Any:
    if isinstance(result, InputRequiredResult):
        return InputRequiredToolResult(result)
    if not isinstance(result, CallToolResult):
        return result
    data = result.structured_content
    if isinstance(data, dict | None):
        return ToolResult(result.content, data, result.meta, result.is_error)
    return results.RawStructuredToolResult(result.content, data, result.meta, result.is_error)


class _ServerCall(ServerCall):
    form = Form(
        _adopt, (ToolResult, CallToolResult), (InputRequiredToolResult, InputRequiredResult)
    )
    access_token = staticmethod(get_access_token)
    #: All the names by which the server knows the tool.
    aliases: set[str]
    next_wrapper: object

    @property
    def passes_to_mcp(self) -> bool:
        return self.next_wrapper is CLIENT_CALL

    def unknown_tool(self, name: str) -> Exception:
        return NotFoundError(f"Unknown tool: {name!r}")

    def is_bad_arguments(self, error: Exception) -> bool:
        is_parsing = isinstance(error.__cause__, pydantic.ValidationError)
        return is_parsing and isinstance(error, ValidationError)


def _ending(result: object) -> Ending:
    if isinstance(result, InputRequiredToolResult):
        return PAUSED
    return answered(is_error=getattr(result, "is_error", False))


async def _next_wrapper(tool: Any, names: set[str]) -> object:
    """What guards the same call further in, if anything. Notes the tool's names on the way."""
    if tool is None:
        return None
    names.add(tool.name)
    if isinstance(tool, TransformedTool):
        return await _next_wrapper(tool.parent_tool, names)
    if isinstance(tool, FastMCPProviderTool):
        mounted, name = tool._server, tool._original_name or tool.name
        names.add(name)
        if plan_of(mounted):
            return mounted
        version = VersionSpec(eq=tool.version) if tool.version else None
        return await _next_wrapper(await _find(mounted, name, version), names)
    if isinstance(tool, ProxyTool):
        names.add(tool._backend_name or tool.name)
        return CLIENT_CALL
    return getattr(getattr(tool, "fn", None), "__otelmw__", None)


async def _find(server: FastMCP, name: str, version: VersionSpec | None) -> Any:
    """The tool that the server will run, which may be asked for by an alias."""
    tool = await server.get_tool(name, version=version)
    if (found := _found.get()) == []:
        found.append(((server, name, version), tool))
    if tool is None and (hashed := parse_hashed_backend_name(name)) is not None:
        chosen: dict[str, Any] = {"version": version} if version else {}  # older releases have none
        return await server.get_tool_by_hash(*hashed, **chosen)
    return tool


def bypasses(server: FastMCP, tool: Any) -> list[Seam]:
    """The ways in which a call of this tool could get around policies."""
    whys = [_AS_TASK] if tool.task_config.supports_tasks() else []
    if any(cache._matches_tool_cache_settings(tool.name) for cache in _caches(server)):
        whys.append(_CACHED)
    return [Seam("tool", tool.name, frozenset({"observe"}), why) for why in whys]


def _caches(server: FastMCP) -> list[ResponseCachingMiddleware]:
    caches = (each for each in server.middleware if isinstance(each, ResponseCachingMiddleware))
    return [each for each in caches if each._call_tool_settings.get("enabled") is not False]

"""FastMCP: servers and clients, guarded in place."""

from __future__ import annotations

import functools
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any

import pydantic
from fastmcp import Client, FastMCP
from fastmcp.exceptions import NotFoundError, ValidationError
from fastmcp.server.dependencies import fastmcp_request_ctx, get_access_token
from fastmcp.server.middleware import Middleware
from fastmcp.server.middleware.caching import ResponseCachingMiddleware
from fastmcp.server.providers.addressing import parse_hashed_backend_name
from fastmcp.server.providers.fastmcp_provider import FastMCPProviderTool
from fastmcp.server.providers.proxy import ProxyTool
from fastmcp.tools.base import InputRequiredToolResult, RawStructuredToolResult, ToolResult
from fastmcp.tools.tool_transform import TransformedTool
from fastmcp.utilities.versions import VersionSpec
from mcp_types import CallToolResult, InputRequiredResult

from otelmw.adapters.binding import Binding
from otelmw.adapters.bypassed import PAUSED, Ending, answered
from otelmw.adapters.client_spans import SERVED_AS
from otelmw.adapters.coverage import ANY_NAME, Seam
from otelmw.adapters.mcp import refuse_identity
from otelmw.adapters.mcp.clients import CLIENT_CALL, guard_calls, guard_session
from otelmw.adapters.mcp.results import Form
from otelmw.adapters.mcp.servers import IdentityFunction, ServerGuard, ServerKind
from otelmw.core import onion
from otelmw.core.context import ToolContext
from otelmw.core.signals import Outcome

_CACHED = "ResponseCachingMiddleware answers repeated calls before any policy"
_AS_TASK = "a background task runs outside the call"
_CLIENT_HOOKS = ("call_tool_mcp", "_context_manager", "new", "_otelmw_binding")
#: Filled once the call that the server's own middleware has been given reaches the pipeline.
_reached: ContextVar[list[str]] = ContextVar("otelmw.fastmcp.reached")


def _adopt(result: Any) -> Any:
    if isinstance(result, InputRequiredResult):
        return InputRequiredToolResult(result)
    if not isinstance(result, CallToolResult):
        return result
    data = result.structured_content
    kind = ToolResult if isinstance(data, dict | None) else RawStructuredToolResult
    return kind(result.content, data, result.meta, result.is_error)


def _is_bad_arguments(error: Exception) -> bool:
    is_parsing = isinstance(error.__cause__, pydantic.ValidationError)
    return is_parsing and isinstance(error, ValidationError)


_FORM = Form(_adopt, (ToolResult, CallToolResult), (InputRequiredToolResult, InputRequiredResult))
_KIND = ServerKind(
    _FORM,
    get_access_token,
    lambda name: NotFoundError(f"Unknown tool: {name!r}"),
    _is_bad_arguments,
)


def supports(target: object) -> bool:
    return isinstance(target, FastMCP | Client)


def seams(target: Any) -> Iterator[Seam]:
    is_server = isinstance(target, FastMCP)
    if is_server and not target.transforms:
        for tool in onion.finish_sync(target.local_provider.list_tools()):
            yield from _bypasses(target, tool) or [Seam("tool", tool.name)]
    if not is_server or target.transforms or len(target.providers) > 1:
        yield Seam("tool", ANY_NAME)  # their names take a connection or an event loop to find


def wrap(target: Any, binding: Binding, *, identity: IdentityFunction | None = None) -> Any:
    if isinstance(target, FastMCP):
        if guard := ServerGuard.claim(target, _KIND, binding, identity):
            vars(target)["call_tool"] = _ServerHook(target, guard).call_tool
        return target
    refuse_identity(identity)
    if own := binding.claim(target):
        _guard_client(target, own)
    if target.is_connected():
        guard_session(target.session, binding)
    return target


def native(binding: Binding, *, identity: IdentityFunction | None = None) -> Middleware:
    """For `FastMCP(middleware=[...])` or `server.add_middleware(...)`."""
    return _Wrapping(binding, identity)


class _Wrapping(Middleware):
    """Wraps its server, so that policies are innermost wherever it stands in the list."""

    def __init__(self, binding: Binding, identity: IdentityFunction | None) -> None:
        self._binding, self._identity = binding, identity
        self._servers: list[FastMCP] = []

    async def on_call_tool(self, context: Any, call_next: Any) -> Any:
        if (server := context.fastmcp_context.fastmcp) not in self._servers:
            self._binding.adopt(seams(server))
            self._servers.append(wrap(server, self._binding, identity=self._identity))
        return await call_next(context)


class _ServerHook:
    """`call_tool` runs the server's middleware, which ends by calling it again without any."""

    def __init__(self, server: FastMCP, guard: ServerGuard) -> None:
        self._server, self._guard = server, guard
        self._original = server.call_tool

    async def call_tool(
        self, name: str, arguments: Any = None, *, version: Any = None, run_middleware: bool = True
    ) -> Any:
        run = functools.partial(
            self._original, name, version=version, run_middleware=run_middleware
        )
        if not run_middleware:
            _reached.get([]).append(name)
            ctx = await self._open(name, arguments, version)
            return await self._guard.run(ctx, run, ctx.native and ctx.native.output_schema)
        if self._server._extensions or _caches(self._server):
            ctx = await self._open(name, arguments, version)
            if ctx.known:
                self._guard.binding.refuse_gaps(ctx, _bypasses(self._server, ctx.native))
                if ctx.latched is not None:
                    return await self._guard.run(ctx, run, None)
        token = _reached.set([])
        try:
            result = await run(arguments)
        except Exception as error:
            await self._record_if_stopped(name, arguments, version, "failed", type(error).__name__)
            raise
        else:
            await self._record_if_stopped(name, arguments, version, *_ending(result))
            return result
        finally:
            _reached.reset(token)

    async def _record_if_stopped(
        self, name: str, arguments: Any, version: Any, outcome: Outcome, reason: str | None
    ) -> None:
        """Record a call that the server's own middleware has ended."""
        if not _reached.get():
            ctx = await self._open(name, arguments, version)
            with self._guard.entered(ctx):
                onion.record(ctx, outcome, reason)

    async def _open(self, name: str, arguments: Any, version: Any) -> ToolContext:
        tool = await _find(self._server, name, version)
        ctx = await self._guard.open(name, tool, arguments, fastmcp_request_ctx.get())
        ctx.state[SERVED_AS] = names = {name}
        ctx.expects = await _next_wrapper(tool, names)
        ctx.price = getattr(ctx.expects, "cost", None)
        return ctx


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
        if Binding.on(mounted):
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
    if tool is None and (hashed := parse_hashed_backend_name(name)) is not None:
        return await server.get_tool_by_hash(*hashed, version=version)
    return tool


def _bypasses(server: FastMCP, tool: Any) -> list[Seam]:
    whys = [_AS_TASK] if tool.task_config.supports_tasks() else []
    if any(cache._matches_tool_cache_settings(tool.name) for cache in _caches(server)):
        whys.append(_CACHED)
    return [Seam("tool", tool.name, frozenset({"observe"}), why) for why in whys]


def _caches(server: FastMCP) -> list[ResponseCachingMiddleware]:
    caches = (each for each in server.middleware if isinstance(each, ResponseCachingMiddleware))
    return [each for each in caches if each._call_tool_settings.get("enabled") is not False]


def _guard_client(client: Any, binding: Binding) -> None:
    connect, new = client._context_manager, client.new

    @asynccontextmanager
    async def connected() -> AsyncIterator[None]:
        async with connect():
            guard_session(client.session, binding)
            yield

    def new_client() -> Any:
        # The copy comes with hooks that still belong to this client.
        copy = new()
        for name in _CLIENT_HOOKS:
            vars(copy).pop(name, None)
        return wrap(copy, binding)

    client._context_manager, client.new = connected, new_client
    guard_calls(client, "call_tool_mcp", binding)

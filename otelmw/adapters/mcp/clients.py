"""A tool call as any MCP client makes it. Both libraries' clients send through one session."""

from __future__ import annotations

import functools
import re
from collections.abc import Awaitable, Callable
from typing import Any

import anyio
from mcp import ClientSession, MCPError
from mcp_types import ListToolsResult, PaginatedRequestParams, TextContent, Tool

from otelmw.adapters.binding import Binding
from otelmw.adapters.mcp import meta
from otelmw.adapters.mcp.results import Exchange, Form
from otelmw.adapters.tool_calls import acall_tool, turned_down
from otelmw.core.context import Context, ToolContext
from otelmw.core.request import CURRENT
from otelmw.tools.calls import requested_call, unknown_call

Send = Callable[[dict[str, Any] | None], Awaitable[Any]]

#: The definition of every client's call. A proxy's call expects it.
CLIENT_CALL = object()

_ATTRIBUTE = "_otelmw_guard"
_BEFORE_CHECK, _AFTER_CHECK = Form(), Form(is_checked=False)
_LISTING_SECONDS = 30
_MAX_PAGES = 1000
_NO_SUCH_TOOL = re.compile(r"unknown tool|tool \S{1,200} not found", re.IGNORECASE)


def guard_calls(client: Any, method: str, binding: Binding) -> None:
    """Make a client's method one call, however many requests it takes to finish."""
    original = getattr(client, method)

    @functools.wraps(original)
    async def call_tool(name: str, arguments: Any = None, *args: Any, **kwargs: Any) -> Any:
        session = client.session
        guard = vars(session).get(_ATTRIBUTE) or guard_session(session, binding)
        return await guard.call(
            name, arguments, lambda sent: original(name, sent, *args, **kwargs), _AFTER_CHECK
        )

    setattr(client, method, call_tool)


def guard_session(session: ClientSession, binding: Binding) -> _SessionGuard:
    if (own := binding.claim(session)) is not None:
        made = _SessionGuard(session, own)
        vars(session).update({_ATTRIBUTE: made, "send_request": made.send_request})
    guard: _SessionGuard = vars(session)[_ATTRIBUTE]
    return guard


class _SessionGuard:
    def __init__(self, session: ClientSession, binding: Binding) -> None:
        self._session, self._binding = session, binding
        self._send: Callable[..., Awaitable[Any]] = session.send_request
        self._tools: dict[str, Tool] = {}
        self._listing = anyio.Lock()

    async def send_request(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        if request.method != "tools/call":
            result = await self._send(request, *args, **kwargs)
            if isinstance(result, ListToolsResult):
                self._tools.update((tool.name, tool) for tool in result.tools)
            return result
        params = request.params

        def send(arguments: dict[str, Any] | None) -> Awaitable[Any]:
            ctx: Any = CURRENT.get()
            sent = {"arguments": arguments, "meta": meta.outgoing(params.meta, ctx.correlation_id)}
            changed = request.model_copy(update={"params": params.model_copy(update=sent)})
            return self._send(changed, *args, **kwargs)

        if self._is_judged(CURRENT.get(), params):
            return await send(params.arguments)
        return await self.call(params.name, params.arguments, send, _BEFORE_CHECK)

    async def call(self, name: str, arguments: Any, send: Send, form: Form) -> Any:
        ctx = await self._open(name, arguments)
        tool = self._tools.get(name)
        exchange = Exchange(ctx, form, tool.output_schema if tool else None)

        async def operation(ctx: ToolContext) -> Any:
            try:
                result = await send(ctx.arguments or (None if arguments is None else {}))
            except MCPError as error:
                if not ctx.known and _NO_SUCH_TOOL.search(error.message):
                    raise turned_down(ctx, error, "unknown_tool") from None
                raise
            if not ctx.known and _NO_SUCH_TOOL.search(_error_text(result)):
                raise turned_down(ctx, result, "unknown_tool")
            return exchange.show(result)

        refusal = await acall_tool(ctx, operation, form.error)
        return exchange.answer() if ctx.error is None else refusal

    async def _open(self, name: str, arguments: Any) -> ToolContext:
        failure = None if name in self._tools else await self._look_for(name)
        plan, tool = self._binding.plan, self._tools.get(name)
        if tool is None and (unknown := unknown_call(plan, name)).name != name:
            return unknown
        schema = tool.input_schema if tool else None
        ctx = requested_call(plan, name, arguments, schema=schema, native=self._session)
        # A server may serve tools that it does not list, so only the server can turn one down.
        ctx.known, ctx.definition = tool is not None, CLIENT_CALL
        ctx.latched, ctx.forwards = ctx.latched or failure, True
        return ctx

    async def _look_for(self, name: str) -> Exception | None:
        """List tools until `name` is among them. Without its schema, a policy might not bind."""
        params = None
        try:
            with anyio.fail_after(_LISTING_SECONDS):
                async with self._listing:
                    for _ in range(_MAX_PAGES):
                        if name in self._tools:
                            break
                        page = await self._session.list_tools(params=params)
                        if not page.next_cursor:
                            break
                        params = PaginatedRequestParams(cursor=page.next_cursor)
        except (MCPError, TimeoutError) as error:
            return error
        return None

    def _is_judged(self, ctx: Context | None, params: Any) -> bool:
        """Whether this request is the one that the current call has let through."""
        if not isinstance(ctx, ToolContext) or ctx.native is not self._session or not ctx.running:
            return False
        return bool(ctx.name == params.name and ctx.arguments == (params.arguments or {}))


def _error_text(result: Any) -> str:
    blocks = result.content if getattr(result, "is_error", False) else ()
    return "".join(block.text for block in blocks if isinstance(block, TextContent))

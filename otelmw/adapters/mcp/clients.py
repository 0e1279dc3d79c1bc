"""A tool call as any MCP client makes it. Both libraries' clients send through one session."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import anyio
from mcp import ClientSession, MCPError
from mcp_types import PaginatedRequestParams, TextContent

from otelmw.adapters import base
from otelmw.adapters.base import Plan, Seam, ToolCall, ToolContext
from otelmw.adapters.mcp import listed_tools, meta
from otelmw.adapters.mcp.results import Exchange, Form
from otelmw.core.offered import note_guarded
from otelmw.core.scope import current

Send = Callable[[dict[str, Any] | None], Awaitable[Any]]

#: The definition of every client's call. A proxy's call expects it.
CLIENT_CALL = object()

_BEFORE_CHECK, _AFTER_CHECK = Form(), Form(is_checked=False)
_LISTING_SECONDS = 30
_MAX_PAGES = 1000
_NO_SUCH_TOOL = re.compile(r"unknown tool|tool \S{1,200} not found", re.IGNORECASE)
_TASK_RESULT = Seam(
    "tool", "*", base.ABILITIES - {"replace"}, "a task's result comes after its call"
)


def wrap(client: Any, plan: Plan, identity: object = None) -> Any:
    if identity is not None:
        raise TypeError("identity= is for servers; a client takes it from request_context()")
    base.bind(client, plan)
    if isinstance(client, ClientSession):
        note_guarded(client, plan, listed_tools(client))
    else:
        with suppress(RuntimeError):  # it is not connected yet
            wrap(client.session, plan)
    return client


def session_of(plan: Plan, client: object, get_session: Any, /) -> Any:
    """A wrapped client's session is wrapped too, whenever it is made."""
    session, own = get_session(), base.own_plan(client)
    return session if own is None or base.own_plan(session) is own else wrap(session, own)


async def call_tool(
    plan: Plan, client: Any, method: Any, /, name: str, arguments: Any = None, *args: Any, **kw: Any
) -> Any:
    if _is_sent_for_a_host(client) or _Call.is_sending(client.session, name, arguments):
        return await method(name, arguments, *args, **kw)
    call = await _Call.open(plan, client.session, name, arguments, _AFTER_CHECK)
    return await call.run(lambda sent: method(name, sent, *args, **kw))


async def send_request(
    plan: Plan, session: Any, method: Any, /, request: Any, *args: Any, **kwargs: Any
) -> Any:
    def send(arguments: dict[str, Any] | None) -> Awaitable[Any]:
        ctx: Any = current()
        sent = {"arguments": arguments, "meta": meta.outgoing(params.meta, ctx.correlation_id)}
        changed = request.model_copy(update={"params": params.model_copy(update=sent)})
        return method(changed, *args, **kwargs)  # type: ignore[no-any-return]

    if request.method in ("tasks/get", "tasks/result") and ToolCall.current() is None:
        base.refuse_use(plan, "tool", "task_result", [_TASK_RESULT])
    if request.method != "tools/call" or _is_sent_for_a_host(session):
        return await method(request, *args, **kwargs)
    params = request.params
    if _Call.is_sending(session, params.name, params.arguments):
        return await send(params.arguments)
    call = await _Call.open(plan, session, params.name, params.arguments, _BEFORE_CHECK)
    return await call.run(send)


def _is_sent_for_a_host(client: object) -> bool:
    """Whether an unwrapped client only carries a call that its host's adapter has judged."""
    outer = None if base.own_plan(client) else ToolCall.current()
    return outer is not None and outer.passes_to_mcp


class _Call(ToolCall):
    def __init__(self, plan: Plan, session: object, name: str, arguments: Any, form: Form) -> None:
        self._tool, self._form, self._name = listed_tools(session).get(name), form, name
        self._nothing: Any = None if arguments is None else {}
        schema = self._tool and self._tool.input_schema
        super().__init__(plan, name, arguments, schema=schema, native=session)
        self.stands_for(CLIENT_CALL, None, forwards=True)

    @classmethod
    async def open(cls, plan: Plan, session: Any, name: str, arguments: Any, form: Form) -> _Call:
        call = cls(plan, session, name, arguments, form)
        if call._tool is not None:
            return call
        if not call.applying():  # no policy needs its schema, so the server is not asked
            call.mark_unconfirmed()
            return call
        failure = await _look_for(session, name)
        call = cls(plan, session, name, arguments, form)
        if call._tool is None:  # a server may serve it all the same, so only that turns it down
            call.mark_unlisted()
        if failure is not None and not call.is_malformed:
            call.refuse(failure)  # without the tool's schema, a policy might not bind
        return call

    @classmethod
    def is_sending(cls, session: object, name: str, arguments: object) -> bool:
        """Whether this request is the one that the current call has let through."""
        call, given = cls.current(), (session, name, arguments or {})
        return call is not None and (call.ctx.native, call._name, call.ctx.arguments) == given

    def error_result(self, text: str) -> Any:
        return self._form.error(text)

    async def run(self, send: Send) -> Any:
        exchange = Exchange(self, self._form, self._tool and self._tool.output_schema)

        async def operation(ctx: ToolContext) -> Any:
            try:
                result = await send(ctx.arguments or self._nothing)
            except MCPError as error:
                if self._tool is None and _NO_SUCH_TOOL.search(error.message):
                    raise self.turned_down(error, "unknown_tool") from None
                self.confirm(self._name)
                raise
            if self._tool is None and _NO_SUCH_TOOL.search(_error_text(result)):
                raise self.turned_down(result, "unknown_tool")
            self.confirm(self._name)
            return exchange.show(result)

        refusal = await self.acall(operation)
        return exchange.answer() if self.ctx.error is None else refusal


async def _look_for(session: Any, name: str) -> Exception | None:
    """List tools until `name` is among them. Returns what stopped that, if anything did."""
    params = None
    try:
        with anyio.fail_after(_LISTING_SECONDS):
            async with vars(session).setdefault("_otelmw_listing", anyio.Lock()):
                for _ in range(_MAX_PAGES):
                    if name in listed_tools(session):
                        break
                    page = await session.list_tools(params=params)
                    if not page.next_cursor:
                        break
                    params = PaginatedRequestParams(cursor=page.next_cursor)
    except (MCPError, TimeoutError) as error:
        return error
    return None


def _error_text(result: Any) -> str:
    blocks = result.content if getattr(result, "is_error", False) else ()
    return "".join(block.text for block in blocks if isinstance(block, TextContent))

"""A tool call as any MCP server takes it: who is asking, and what the client is told."""

from __future__ import annotations

import inspect
import logging
import traceback
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from otelmw.adapters.binding import Binding
from otelmw.adapters.mcp import meta
from otelmw.adapters.mcp.results import Exchange, Form
from otelmw.adapters.tool_calls import acall_tool, turned_down
from otelmw.core.context import Context, Schema, ToolContext
from otelmw.core.request import (
    CURRENT,
    REQUEST,
    caller_keywords,
    new_correlation_id,
    request_context,
)
from otelmw.core.signals import Abort, Denied, Pause
from otelmw.tools.calls import requested_call, unknown_call
from otelmw.tools.result import ToolResult

#: Takes the verified access token. Returns an `Identity`, `request_context` keywords or None.
IdentityFunction = Callable[[Any], Any]
Run = Callable[[dict[str, Any]], Awaitable[Any]]

_ATTRIBUTE = "_otelmw_guard"
_SEEN = "_otelmw_seen"
_HOSTS = ("mcp.", "fastmcp.")
_logger = logging.getLogger("otelmw")


@dataclass(frozen=True)
class ServerKind:
    """What differs between the two libraries."""

    form: Form
    access_token: Callable[[], object]
    unknown_tool: Callable[[str], Exception]
    is_bad_arguments: Callable[[Exception], bool]


class ServerGuard:
    def __init__(self, server: object, kind: ServerKind, binding: Binding) -> None:
        self.binding = binding
        self._server, self._kind = server, kind
        self._identity: IdentityFunction | None = None

    @classmethod
    def claim(
        cls, server: object, kind: ServerKind, binding: Binding, identity: IdentityFunction | None
    ) -> ServerGuard | None:
        """The guard for `server`'s hooks, or None if it has hooks, which now serve this too."""
        if identity is not None and not callable(identity):
            raise TypeError(f"identity must be a function of the access token, not {identity!r}")
        if (own := binding.claim(server)) is not None:
            vars(server)[_ATTRIBUTE] = cls(server, kind, own)
        guard: ServerGuard = vars(server)[_ATTRIBUTE]
        if identity is not None:
            guard._identity = identity
        return None if own is None else guard

    async def open(self, name: str, tool: Any, arguments: object, request: Any) -> ToolContext:
        """The context of a call. `tool` is None if there is none, and `request` if it is direct."""
        sent = getattr(request, "meta", None) or {}
        with ExitStack() as scope:
            outer = CURRENT.get()
            if not _is_same_request(outer, request):
                # An in-process client's run, policies and aborts stay its own, as over a wire.
                scope.callback(CURRENT.reset, CURRENT.set(None))
                scope.enter_context(request_context(correlation_id=_correlation_id(sent, outer)))
            refusal = None if self._identity is None else await self._identify(scope)
            ctx = self._context(name, tool, arguments)
        ctx.latched = refusal or ctx.latched
        ctx.state[ServerGuard] = request
        return ctx

    async def run(self, ctx: ToolContext, run: Run, output_schema: Schema | None) -> Any:
        """The host's result or exception, as unwrapped, or an error result of our own."""
        form = self._kind.form
        exchange = Exchange(ctx, form, output_schema)
        cause: BaseException | None = None
        reported: BaseException | None = None

        async def operation(ctx: ToolContext) -> Any:
            nonlocal cause, reported
            try:
                return exchange.show(await run(ctx.arguments))
            except Exception as error:  # noqa: BLE001
                # One that a nested call has recorded came from inside the tool's body.
                if self._kind.is_bad_arguments(error) and not hasattr(error, _SEEN):
                    setattr(error, _SEEN, True)
                    raise turned_down(ctx, error) from None
                cause, reported = _tools_own(error), error
            raise cause

        try:
            with self.entered(ctx):
                refusal = await acall_tool(ctx, operation, form.error)
        except Exception as error:
            if error is not ctx.error:  # the host's own refusal
                raise
            if reported is None or error is not cause or isinstance(error, Abort | Pause):
                ending = replace(ToolResult.of(ctx), reason=ctx.reason or "awaiting_approval")
                return form.error(ending.content)
        else:
            return exchange.answer() if ctx.error is None else refusal
        raise reported

    @contextmanager
    def entered(self, ctx: ToolContext) -> Iterator[None]:
        """Make the call's identity and its client's trace current."""
        sent = None if ctx.parent else getattr(ctx.state[ServerGuard], "meta", None)
        token = REQUEST.set(ctx.request)
        try:
            with meta.callers_trace(sent or {}):
                yield
        finally:
            REQUEST.reset(token)

    def _context(self, name: str, tool: Any, arguments: object) -> ToolContext:
        plan = self.binding.plan
        if tool is None:
            ctx = unknown_call(plan, name)
            ctx.latched = turned_down(ctx, self._kind.unknown_tool(name), "unknown_tool")
        else:
            function = getattr(tool, "fn", None)
            ctx = requested_call(
                plan, tool.name, arguments, schema=tool.parameters, function=function, native=tool
            )
        # With a definition, a tool that calls itself is a second call, and is judged again.
        ctx.definition = self._server
        return ctx

    async def _identify(self, scope: ExitStack) -> Denied | None:
        scope.enter_context(request_context(roles=()))  # whoever was named before is unverified
        try:
            token = self._kind.access_token()
            found = None if token is None or self._identity is None else self._identity(token)
            found = await found if inspect.isawaitable(found) else found
            if found is not None:
                scope.enter_context(request_context(**caller_keywords(found)))
        except Denied as refusal:
            return refusal
        except Exception as error:  # noqa: BLE001
            _logger.error("The identity function failed with %s.", type(error).__name__)
            return Denied("no_identity", "The caller could not be identified.")
        return None


def _is_same_request(outer: Context | None, request: object) -> bool:
    """Whether a server's own call is current, as when it reaches a mounted server."""
    while outer is not None and ServerGuard not in outer.state:
        outer = outer.twin_of
    return outer is not None and (request is None or request is outer.state[ServerGuard])


def _correlation_id(sent: Mapping[str, Any], outer: Context | None) -> str:
    ambient = outer.correlation_id if outer else REQUEST.get().correlation_id
    return meta.correlation_id(sent) or ambient or new_correlation_id()


def _tools_own(error: BaseException) -> BaseException:
    """What the tool raised, from inside the errors in which its host reports that."""
    while isinstance(error.__cause__, Exception):
        *_, (origin, _) = traceback.walk_tb(error.__traceback__)
        if not origin.f_globals.get("__name__", "").startswith(_HOSTS):
            break
        error = error.__cause__
    return error

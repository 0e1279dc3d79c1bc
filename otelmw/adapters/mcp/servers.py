"""A tool call as any MCP server takes it: who is asking, and what the client is told."""

import inspect
import logging
import traceback
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, ClassVar, Self

from otelmw.adapters.base import Context, Plan, ToolCall, ToolContext, bind, own_plan
from otelmw.adapters.mcp import meta
from otelmw.adapters.mcp.results import Exchange, Form
from otelmw.core.request import REQUEST, caller_keywords, new_correlation_id, request_context
from otelmw.core.scope import current, in_force, placed
from otelmw.core.signals import Abort, Denied, Pause
from otelmw.core.text import shown_name
from otelmw.tools.result import ToolResult

#: Takes the verified access token. Returns an `Identity`, `request_context` keywords or None.
IdentityFunction = Callable[[Any], Any]

_IDENTITY = "_otelmw_identity"
_SEEN = "_otelmw_seen"
_HOSTS = ("mcp.", "fastmcp.")
_logger = logging.getLogger("otelmw")


def wrap(server: Any, plan: Plan, identity: IdentityFunction | None) -> Any:
    if identity is not None:
        if not callable(identity):
            raise TypeError(f"identity must be a function of the access token, not {identity!r}")
        vars(server)[_IDENTITY] = identity
    return bind(server, plan)


def plan_of(server: object) -> Plan | None:
    """Its own and the process's. An in-process client's stays that client's, as over a wire."""
    with placed(None, None):
        return in_force(own_plan(server))


class ServerCall(ToolCall):
    """Subclasses say what differs between the two libraries."""

    form: ClassVar[Form]
    access_token: ClassVar[Callable[[], object]]

    def __init__(self, server: object, name: str, tool: Any, arguments: object, request: Any):
        plan: Any = plan_of(server)
        function, schema = getattr(tool, "fn", None), tool and tool.parameters
        named = shown_name(name) if tool is None else tool.name
        super().__init__(plan, named, arguments, schema=schema, function=function, native=tool)
        self.request, self._caller = request, REQUEST.get()
        # With a definition, a tool that calls itself is a second call, and is judged again.
        self.stands_for(server, getattr(function, "__otelmw__", None))
        if tool is None:
            self.mark_unlisted()
            self.refuse(self.turned_down(self.unknown_tool(name), "unknown_tool"))

    @classmethod
    async def open(cls, server: Any, name: str, tool: Any, arguments: Any, request: Any) -> Self:
        """`tool` is None if there is none, and `request` is None if the call is direct."""
        with ExitStack() as scope:
            outer, sent = ServerCall.of_operation(), getattr(request, "meta", None) or {}
            # A server's own call is current when it reaches a mounted server.
            if outer is None or not (request is None or request is outer.request):
                correlation_id = _correlation_id(sent, current())
                scope.enter_context(placed(None, None))
                scope.enter_context(request_context(correlation_id=correlation_id))
            identity = vars(server).get(_IDENTITY)
            refusal = identity and await cls._identify(identity, scope)
            call = cls(server, name, tool, arguments, request)
        if refusal:
            call.refuse(refusal)
        return call

    def unknown_tool(self, name: str) -> Exception:
        raise NotImplementedError

    def is_bad_arguments(self, error: Exception) -> bool:
        raise NotImplementedError

    def error_result(self, text: str) -> Any:
        return self.form.error(text)

    async def run(self, send: Callable[[dict[str, Any]], Awaitable[Any]]) -> Any:
        """The host's result or exception, as unwrapped, or an error result of our own."""
        ctx = self.ctx
        exchange = Exchange(self, self.form, ctx.native and ctx.native.output_schema)
        cause: BaseException | None = None
        reported: BaseException | None = None

        async def operation(ctx: ToolContext) -> Any:
            nonlocal cause, reported
            try:
                return exchange.show(await send(ctx.arguments))
            except Exception as error:  # noqa: BLE001
                # One that a nested call has recorded came from inside the tool's body.
                if self.is_bad_arguments(error) and not hasattr(error, _SEEN):
                    setattr(error, _SEEN, True)
                    raise self.turned_down(error) from None
                cause, reported = _tools_own(error), error
            raise cause

        try:
            with self.entered():
                refusal = await self.acall(operation)
        except Exception as error:
            if error is not ctx.error:  # the host's own refusal
                raise
            if reported is None or error is not cause or isinstance(error, Abort | Pause):
                ending = replace(ToolResult.of(ctx), reason=ctx.reason or "awaiting_approval")
                return self.form.error(ending.content)
        else:
            return exchange.answer() if ctx.error is None else refusal
        raise reported

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Make the call's identity and its client's trace current."""
        sent = None if self.ctx.parent else getattr(self.request, "meta", None)
        token = REQUEST.set(self._caller)
        try:
            with meta.callers_trace(sent or {}):
                yield
        finally:
            REQUEST.reset(token)

    @classmethod
    async def _identify(cls, identity: IdentityFunction, scope: ExitStack) -> Denied | None:
        scope.enter_context(request_context(roles=()))  # whoever was named before is unverified
        try:
            found = None if (token := cls.access_token()) is None else identity(token)
            found = await found if inspect.isawaitable(found) else found
            if found is not None:
                scope.enter_context(request_context(**caller_keywords(found)))
        except Denied as refusal:
            return refusal
        except Exception as error:  # noqa: BLE001
            _logger.error("The identity function failed with %s.", type(error).__name__)
            return Denied("no_identity", "The caller could not be identified.")
        return None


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

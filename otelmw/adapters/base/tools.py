"""A host's tool call, which is answered in the host's own terms."""

import re
from collections.abc import Awaitable, Callable
from typing import Any

from otelmw.adapters.base.calls import Call
from otelmw.core import onion
from otelmw.core.context import SchemaSource, ToolContext
from otelmw.core.plan import Plan
from otelmw.core.signals import Invalid, Verdict
from otelmw.core.text import shown_name
from otelmw.tools.calls import requested_call, unknown_call
from otelmw.tools.result import ToolResult

_IS_HOSTS_MCP = re.compile(
    r"(agent_framework|agents|google\.adk|langchain\w*|pydantic_ai|strands)(\b|_).*mcp"
).match


class _TurnedDown(Invalid):
    answer: object


class ToolCall(Call[ToolContext]):
    """`arguments` is JSON text or a mapping. `function` is what will run, or the tool itself."""

    _is_unconfirmed = False

    def __init__(
        self,
        plan: Plan,
        name: str,
        arguments: object,
        call_id: str | None = None,
        schema: SchemaSource = None,
        function: object = None,
        native: object = None,
    ) -> None:
        ctx = requested_call(plan, name, arguments, call_id, schema, function)
        ctx.native, self._function = native, function
        super().__init__(ctx, None)

    @property
    def passes_to_mcp(self) -> bool:
        """The host made this tool from an MCP server's, so the client's call is no second one."""
        function = getattr(self._function, "func", self._function)  # it may be a partial
        origins = (getattr(each, "__module__", "") for each in (function, *type(function).__mro__))
        return any(_IS_HOSTS_MCP(str(each)) for each in origins)

    @property
    def is_malformed(self) -> bool:
        return isinstance(self._engine.latched, Invalid)

    @property
    def error_text(self) -> str:
        """What the model is told of a call that did not end `ok`."""
        return ToolResult.of(self.ctx).content

    def error_result(self, text: str) -> Any:
        """Return, or raise, what the host takes for an error result."""
        return text

    def show(self, arguments: dict[str, Any]) -> None:
        """Give middleware these arguments, since the host has changed or repaired the model's."""
        self.ctx.arguments, self._engine.latched = arguments, None

    def stands_for(self, definition: object, expects: object, *, forwards: bool = False) -> None:
        """Say which other wrappers are around this same call; see `otelmw.core.rewrapped`."""
        engine = self._engine
        engine.definition, engine.expects, engine.forwards = definition, expects, forwards
        engine.price = getattr(expects, "cost", None)

    def mark_unlisted(self) -> None:
        """The name may be the caller's invention, so it is no label, and kept only if plausible."""
        unknown = unknown_call(self.plan, self.ctx.name)
        self._engine.known = False
        if unknown.name != self.ctx.name:
            self.ctx.name, self._engine.latched = unknown.name, unknown._engine.latched

    def mark_unconfirmed(self) -> None:
        """Only the call itself will tell whether the tool exists. Until then it is unknown."""
        self.ctx.name, self._engine.known = shown_name(self.ctx.name), False
        self._is_unconfirmed = True

    def confirm(self, name: str) -> None:
        if self._is_unconfirmed:
            self.ctx.name, self._engine.known = name, True
            onion.rename(self.ctx)

    def refuse(self, error: Exception) -> None:
        """The call will end with `error`, before any middleware."""
        self._engine.latched = error

    def turned_down(self, answer: object, reason: str = "bad_arguments") -> Invalid:
        """What to raise when the host itself refused the call before the tool's body.

        The call is `invalid`, and the host gets back `answer`, its own exception or error result.
        """
        self.ctx.executed = False
        refusal = _TurnedDown(reason)
        refusal.answer = answer
        return refusal

    def answer_malformed_with(self, error: Callable[[str], Exception]) -> None:
        """Have the host report arguments that cannot be parsed as it does unwrapped."""
        if isinstance(refusal := self._engine.latched, Invalid):
            self.refuse(self.turned_down(error(refusal.message), refusal.reason))

    def mark_failed(self) -> None:
        """The tool has returned a value that says it failed."""
        self.ctx.mark("failed", "tool_error")

    def call(self, operation: Callable[[ToolContext], Any]) -> Any:
        """The result, or a verdict as an error result. `ctx.error` is None only for a result.

        Any other exception travels on, `Abort` and `Pause` included.
        """
        try:
            return onion.call(self.ctx, operation)
        except Verdict as verdict:
            return self._answer(verdict)

    async def acall(self, operation: Callable[[ToolContext], Awaitable[Any]]) -> Any:
        try:
            return await onion.acall(self.ctx, operation)
        except Verdict as verdict:
            return self._answer(verdict)

    def _answer(self, verdict: Verdict) -> Any:
        if not isinstance(verdict, _TurnedDown):
            return self.error_result(self.error_text)
        if isinstance(verdict.answer, BaseException):
            raise verdict.answer from verdict.answer.__cause__
        return verdict.answer


def record_unknown(plan: Plan, name: str, call_id: str | None) -> None:
    """Record a call to a tool that does not exist, for a host that shows its hook such calls."""
    onion.record(unknown_call(plan, name, call_id=call_id), "invalid", "unknown_tool")

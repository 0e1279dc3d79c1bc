"""Turns a tool's exception into an error result, on every host."""

from collections.abc import Iterable

from otelmw.core.context import ToolContext
from otelmw.core.middleware import CallNext
from otelmw.core.signals import Recovered, Verdict
from otelmw.policies.base import Policy
from otelmw.policies.failures import ErrorTypes, checked_errors


class RecoverErrors(Policy):
    """The call is still `failed`, and the run goes on.

    The model reads the exception's class name and `message`, never the exception's own text.
    """

    layers = frozenset({"tool"})
    needs = frozenset({"observe", "replace"})
    concerns_hosted_tools = False  # they raise nothing here

    def __init__(
        self, on: ErrorTypes = Exception, *, message: str = "", only: Iterable[str] | None = None
    ) -> None:
        super().__init__(only=only)
        if not isinstance(message, str):
            raise TypeError(f"message must be text, not {message!r}")
        self._errors = checked_errors(on)
        self._message = message

    async def process(self, ctx: ToolContext, call_next: CallNext) -> None:
        try:
            await call_next()
        except self._errors as error:
            if (
                ctx.outcome != "failed"
                or ctx._engine.latched is not None
                or isinstance(error, Recovered)
            ):
                raise
            message = error.message if isinstance(error, Verdict) else ""
            raise Recovered(ctx.reason or "tool_error", message or self._message) from error

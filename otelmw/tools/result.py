"""How a tool call ended, and what the model is told about it."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any

from otelmw.core.context import ToolContext
from otelmw.core.signals import ERROR_OUTCOMES, Abort, Denied, Failed, Invalid, Outcome, Verdict


@dataclass(slots=True)
class ToolResult:
    outcome: Outcome
    value: Any = None
    reason: str | None = None
    error: BaseException | None = field(default=None, repr=False)
    executed: bool = False
    name: str = ""
    call_id: str | None = None

    @classmethod
    def ok(cls, value: Any = None) -> ToolResult:
        return cls("ok", value)

    @classmethod
    def denied(cls, reason: str = "denied", message: str = "") -> ToolResult:
        return cls._from(Denied(reason, message))

    @classmethod
    def invalid(cls, reason: str = "bad_arguments", message: str = "") -> ToolResult:
        return cls._from(Invalid(reason, message))

    @classmethod
    def failed(cls, reason: str = "tool_error", message: str = "") -> ToolResult:
        return cls._from(Failed(reason, message))

    @classmethod
    def of(cls, ctx: ToolContext) -> ToolResult:
        """The call as it stands."""
        outcome = ctx.outcome or "ok"
        return cls(outcome, ctx.result, ctx.reason, ctx.error, ctx.executed, ctx.name, ctx.call_id)

    @classmethod
    def _from(cls, verdict: Verdict) -> ToolResult:
        return cls(verdict.outcome, None, verdict.reason, verdict)

    @property
    def content(self) -> str:
        """Text for the model. It never holds an exception's message."""
        if self.error is None:
            return as_text(self.value)
        message = self.error.message if isinstance(self.error, Verdict) else ""
        if not self.executed:
            effect = "The tool did not run."
        else:
            effect = "The tool ran and may have had its effect; check before calling it again."
        verdict = f"Error: tool call {self.outcome} ({self.reason})."
        return " ".join(filter(None, (verdict, message, effect)))


def is_result(ctx: ToolContext, error: BaseException) -> bool:
    """Whether a model can be told of `error`. Aborts, pauses and handoffs must travel on."""
    is_plain_error = isinstance(error, Exception) and not isinstance(error, Abort)
    return is_plain_error and ctx.outcome in ERROR_OUTCOMES


def as_text(value: Any) -> str:
    """Text as it is, and anything else as JSON."""
    if isinstance(value, str):
        return value
    from pydantic_core import PydanticSerializationError, to_json

    try:
        return to_json(value, serialize_unknown=True, bytes_mode="base64").decode()
    except PydanticSerializationError:  # a lone surrogate, as in a file's name
        return json.dumps(value, default=str, separators=(",", ":"), skipkeys=True)

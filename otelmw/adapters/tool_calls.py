"""Runs a host's tool call through the pipeline, and answers the host in its own terms."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from otelmw.adapters.coverage import Seam
from otelmw.core import onion
from otelmw.core.context import ToolContext
from otelmw.core.signals import Invalid, Verdict
from otelmw.tools.result import ToolResult

#: Returns or raises what the host takes for an error result, given the text for the model.
ErrorForm = Callable[[str], Any]


class _TurnedDown(Invalid):
    answer: object


def turned_down(ctx: ToolContext, answer: object, reason: str = "bad_arguments") -> Invalid:
    """What an operation raises when the host itself refused the call before the tool's body.

    The call is `invalid`, and the host gets back `answer`, its own exception or error result.
    """
    ctx.executed = False
    refusal = _TurnedDown(reason)
    refusal.answer = answer
    return refusal


def call_tool(
    ctx: ToolContext, operation: Callable[[ToolContext], Any], error_form: ErrorForm
) -> Any:
    """The result, or a verdict in `error_form`. `ctx.error` is None only for a result.

    Any other exception travels on, `Abort` and `Pause` included.
    """
    try:
        return onion.call(ctx, operation)
    except Verdict as verdict:
        return _answer(ctx, verdict, error_form)


async def acall_tool(
    ctx: ToolContext, operation: Callable[[ToolContext], Awaitable[Any]], error_form: ErrorForm
) -> Any:
    """`call_tool` for an operation that must be awaited."""
    try:
        return await onion.acall(ctx, operation)
    except Verdict as verdict:
        return _answer(ctx, verdict, error_form)


def _answer(ctx: ToolContext, verdict: Verdict, error_form: ErrorForm) -> Any:
    if not isinstance(verdict, _TurnedDown):
        return error_form(ToolResult.of(ctx).content)
    if isinstance(verdict.answer, BaseException):
        raise verdict.answer from verdict.answer.__cause__
    return verdict.answer


def hosted_tool(name: str, agent: str = "") -> Seam:
    return Seam(
        "tool", name, frozenset(), "the model's provider runs this tool", agent, hosted=True
    )


def hosted_name(tool: object) -> str:
    """The name of a provider's tool, from its entry in a request. Gemini's have only a key."""
    fields = tool if isinstance(tool, Mapping) else getattr(tool, "__dict__", {})
    keys = (key for key, value in fields.items() if value is not None)
    names = (*map(fields.get, ("name", "server_label", "type")), *keys)
    return str(next(filter(None, names), "unknown"))


def external_tool(name: str, agent: str = "") -> Seam:
    """A tool that is only declared: the run pauses, and the application supplies the result."""
    why = "the application runs this tool, outside the agent"
    return Seam("tool", name, frozenset({"observe"}), why, agent)

"""Keeps a long tool result from filling the model's context."""

from collections.abc import Callable, Iterable
from typing import Any

from otelmw.core.context import ToolContext
from otelmw.core.middleware import CallNext
from otelmw.policies.base import Policy, checked_count, is_unread, require_function
from otelmw.tools.result import as_text


class LimitResult(Policy):
    """Replaces a result whose text, or JSON, is longer than `max_characters`.

    The model gets what `summarize(text)` returns, or else the start of the text and a note.
    """

    layers = frozenset({"tool"})
    needs = frozenset({"observe", "replace"})
    holds_stream = True

    def __init__(
        self,
        max_characters: int = 20_000,
        *,
        summarize: Callable[[str], object] | None = None,
        only: Iterable[str] | None = None,
    ) -> None:
        super().__init__(only=only)
        require_function("summarize", summarize, "the result's text")
        self._limit = checked_count("max_characters", max_characters)
        self._summarize = summarize

    async def process(self, ctx: ToolContext, call_next: CallNext) -> None:
        await call_next()
        if ctx.result is None or ctx.outcome == "paused" or is_unread(ctx.result):
            return
        text = _text(ctx.result, ctx.streaming)
        if len(text) <= self._limit:
            return
        shorter: object = text
        if self._summarize is not None:
            shorter = await ctx.wait(self._summarize(text))
        if len(text := as_text(shorter)) > self._limit:
            shorter = self._cut(text)
        ctx.result = [shorter] if ctx.streaming else shorter

    def _cut(self, text: str) -> str:
        note = f"\n[truncated from {len(text):,} characters]"
        if len(note) >= self._limit:
            note = "\N{HORIZONTAL ELLIPSIS}"
        return text[: self._limit - len(note)] + note


def _text(result: Any, streaming: bool) -> str:
    if streaming and isinstance(result, list) and all(isinstance(each, str) for each in result):
        return "".join(result)
    return as_text(result)

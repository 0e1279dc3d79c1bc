"""The simple form of tool middleware."""

from __future__ import annotations

from collections.abc import Awaitable
from typing import Any

from otelmw.core import outcomes
from otelmw.core.context import ToolContext
from otelmw.core.middleware import CallNext, ToolMiddleware
from otelmw.tools.result import ToolResult, is_result


class ToolHooks(ToolMiddleware):
    """Override `before_tool`, `after_tool` or both, as plain or async methods."""

    def __init_subclass__(cls) -> None:
        if "after_tool" in vars(cls) and "holds_stream" not in vars(cls):
            cls.holds_stream = True

    def before_tool(self, ctx: ToolContext) -> ToolResult | Awaitable[ToolResult | None] | None:
        """Return None to go on, or a `ToolResult` to answer or refuse without running the tool."""
        return None

    def after_tool(
        self, ctx: ToolContext, result: ToolResult
    ) -> ToolResult | Awaitable[ToolResult]:
        """Return the result, or another. A refusal stands whatever is returned."""
        return result

    async def process(self, ctx: ToolContext, call_next: CallNext) -> None:
        try:
            early = await ctx.wait(self.before_tool(ctx))
            if early is None:
                await call_next()
            else:
                self._apply(ctx, early, "before_tool")
        except Exception as error:
            if error is not ctx.error or not is_result(ctx, error):
                raise
        final = await ctx.wait(self.after_tool(ctx, ToolResult.of(ctx)))
        self._apply(ctx, final, "after_tool")

    def _apply(self, ctx: ToolContext, result: Any, hook: str) -> None:
        if not isinstance(result, ToolResult):
            kind = type(result).__name__
            raise TypeError(f"{self.policy_name}.{hook} must return a ToolResult, not {kind}")
        if result.error is not None and result.outcome != "ok":
            raise outcomes.raised(ctx, result.error, self)
        if ctx._engine.latched is None:
            ctx.result = result.value
            ctx.mark(result.outcome, None if result.outcome == "ok" else result.reason)

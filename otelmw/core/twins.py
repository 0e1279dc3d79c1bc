"""Two wrappers around one operation are twins. The outer one makes the only record."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from otelmw.core import totals
from otelmw.core.context import Context, ModelContext
from otelmw.core.plan import Probe
from otelmw.core.signals import Refusal


class Twin:
    """Stands in for an inner wrapper's telemetry, and reports to the outer wrapper instead."""

    def __init__(self, inner: Context, outer: Context, end: Callable[[Context], None]) -> None:
        self._probe: Probe = inner.probe
        self._outer, self._end = outer, end
        self.leave = self._probe.leave
        inner.twin_of, inner.span, inner.agent, inner.is_run = outer, outer.span, outer.agent, False
        outer.twins += (inner,)
        wrapper: Context | None = outer
        while wrapper is not None:
            wrapper.captures = inner.plan.captures
            wrapper = wrapper.twin_of

    def start(self, ctx: Context) -> Any:
        return None

    def attempted(self, ctx: Context) -> None:
        self._probe.attempted(ctx)

    def end(self, ctx: Context) -> None:
        outer = self._outer
        outer.unenforced += ctx.unenforced
        if isinstance(ctx.latched, Refusal):  # it binds the outer call, whatever lies between
            outer.latched, outer.policy = ctx.latched, ctx.policy
        if outer.outlived:
            outer.outlived = False
            absorb(outer)
            outer.outcome, outer.reason = ctx.outcome, ctx.reason
            outer.first_chunk = ctx.first_chunk
            self._end(outer)


def absorb(ctx: Context) -> None:
    """Take the figures of the wrappers inside this attempt: they saw the operation up close."""
    twins = [twin for twin in ctx.twins if twin.ended]
    ctx.twins = tuple(twin for twin in ctx.twins if not twin.ended)
    if not twins:
        return
    last = twins[-1]
    if ctx.layer != "agent" and any(twin.usage or twin.cost is not None for twin in twins):
        totals.take_bill(ctx)
        for twin in twins:
            totals.add_bill(ctx, twin)
    ctx.executed = any(twin.executed for twin in twins)
    if ctx.layer == "tool" and ctx.outcome == "ok" and last.outcome != "cancelled":
        ctx.outcome, ctx.reason = last.outcome, last.reason
    if isinstance(ctx, ModelContext) and isinstance(last, ModelContext):
        ctx.response_id = last.response_id or ctx.response_id
        ctx.response_model = last.response_model or ctx.response_model
        ctx.finish_reasons = last.finish_reasons or ctx.finish_reasons

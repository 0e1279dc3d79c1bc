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

    def __init__(self, inner: Context, outer: Context) -> None:
        self._probe: Probe = inner.probe
        self._outer = outer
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
        _run_due(outer)


def when_ended(ctx: Context, action: Callable[[], object]) -> None:
    """Do `action` once each twin of `ctx` has ended, which may be now."""
    with totals.tally:
        ctx.after_twins += (action,)
    _run_due(ctx)


def _run_due(ctx: Context) -> None:
    with totals.tally:
        if not all(twin.ended for twin in ctx.twins):
            return
        due, ctx.after_twins = ctx.after_twins, ()
    for action in due:
        action()


def concluded(ctx: Context) -> Context:
    """Give a call the ending of the streams that it returned."""
    last = ctx.twins[-1]
    absorb(ctx, adds=ctx.layer == "model" and ctx.usage is not None)
    ctx.outcome, ctx.reason, ctx.first_chunk = last.outcome, last.reason, last.first_chunk
    return ctx


def absorb(ctx: Context, *, adds: bool = False) -> None:
    """Take the figures of the wrappers inside this attempt: they saw the operation up close.

    With `adds`, the call's present figures are those of earlier requests, and stay.
    """
    twins = [twin for twin in ctx.twins if twin.ended]
    ctx.twins = tuple(twin for twin in ctx.twins if not twin.ended)
    if not twins:
        return
    last = twins[-1]
    if adds or (ctx.layer != "agent" and any(one.usage or one.cost is not None for one in twins)):
        if not adds:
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

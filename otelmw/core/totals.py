"""Adds up what attempts, twin wrappers and the calls of a run have used."""

from __future__ import annotations

import os
import threading
from typing import TYPE_CHECKING, NamedTuple

from otelmw.core.context import ModelContext
from otelmw.core.signals import Refusal

if TYPE_CHECKING:
    from otelmw.core.context import Context
    from otelmw.core.usage import Usage

# Guards every running total, metrics included. Re-entrant, because garbage collection can end a
# call while it is held; taken around a fork, so that no child inherits it locked.
tally = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=tally.acquire, after_in_parent=tally.release, after_in_child=tally.release
    )


class Bill(NamedTuple):
    usage: Usage | None
    cost: float | None
    unpriced: str | None
    executed: bool


def take_bill(ctx: Context) -> Bill:
    """Clear the figures for a new attempt, and return the old ones."""
    bill = Bill(ctx.usage, ctx.cost, ctx.unpriced, ctx.executed)
    ctx.usage = ctx.cost = ctx.unpriced = None
    ctx.executed = False
    return bill


def add_bill(ctx: Context, bill: Bill | Context) -> None:
    if bill.usage is not None:
        ctx.usage = bill.usage if ctx.usage is None else ctx.usage + bill.usage
    if bill.cost is not None:
        ctx.cost = (ctx.cost or 0.0) + bill.cost
    ctx.unpriced = ctx.unpriced or bill.unpriced
    ctx.executed = ctx.executed or bill.executed


def add_to_runs(ctx: Context) -> None:
    """Count a finished model or tool call in every run above it."""
    run = ctx.caller
    with tally:
        while run is not None:
            if ctx.layer == "tool":
                run.tool_calls += 1
            else:
                run.model_calls += 1
            if ctx.usage is not None:
                run.usage = ctx.usage if run.usage is None else run.usage + ctx.usage
            if ctx.cost is not None:
                run.cost = (run.cost or 0.0) + ctx.cost
            if ctx.unpriced:
                run.unpriced_calls += 1
            run = run.caller


def report_to_outer(twin: Context, outer: Context) -> None:
    """A twin has ended. Its refusal binds the outer wrapper, whatever lies between them."""
    outer.unenforced += twin.unenforced
    if isinstance(twin.latched, Refusal):
        outer.latched, outer.policy = twin.latched, twin.policy


def absorb_twins(ctx: Context) -> None:
    """Take the figures of the wrappers inside this attempt: they saw the operation up close."""
    twins = [twin for twin in ctx.twins if twin.ended]
    ctx.twins = tuple(twin for twin in ctx.twins if not twin.ended)
    if not twins:
        return
    last = twins[-1]
    if ctx.layer != "agent" and any(twin.usage or twin.cost is not None for twin in twins):
        take_bill(ctx)
        for twin in twins:
            add_bill(ctx, twin)
    ctx.executed = any(twin.executed for twin in twins)
    if ctx.layer == "tool" and ctx.outcome == "ok" and last.outcome != "cancelled":
        ctx.outcome, ctx.reason = last.outcome, last.reason
    if isinstance(ctx, ModelContext) and isinstance(last, ModelContext):
        ctx.response_id = last.response_id or ctx.response_id
        ctx.response_model = last.response_model or ctx.response_model
        ctx.finish_reasons = last.finish_reasons or ctx.finish_reasons

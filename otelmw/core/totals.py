"""Adds up what the attempts of a call and the calls of a run have used."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from otelmw.core.locks import shared_lock

if TYPE_CHECKING:
    from otelmw.core.context import AgentContext, Context
    from otelmw.core.usage import Usage


class Bill(NamedTuple):
    """What one attempt used."""

    usage: Usage | None
    cost: float | None
    unpriced: str | None
    executed: bool
    unpriced_requests: int


def bill_of(ctx: Context) -> Bill:
    """The call's figures as they stand."""
    return Bill(ctx.usage, ctx.cost, ctx.unpriced, ctx.executed, ctx._engine.unpriced)


def take_bill(ctx: Context) -> Bill:
    """Clear the figures for a new attempt, and return the old ones."""
    bill = bill_of(ctx)
    ctx.usage = ctx.cost = ctx.unpriced = None
    ctx.executed, ctx._engine.unpriced = False, 0
    return bill


def add_bill(ctx: Context, bill: Bill) -> None:
    """Add the figures of an earlier attempt, or of an inner wrapper, to the call's own."""
    if bill.usage is not None:
        ctx.usage = bill.usage if ctx.usage is None else ctx.usage + bill.usage
    if bill.cost is not None:
        ctx.cost = (ctx.cost or 0.0) + bill.cost
    ctx.unpriced = ctx.unpriced or bill.unpriced
    ctx._engine.unpriced += bill.unpriced_requests
    ctx.executed = ctx.executed or bill.executed


def add_to_runs(ctx: Context, run: AgentContext | None) -> None:
    """Count a finished model or tool call in `run`, and in every run above that."""
    usage, cost = ctx.usage, ctx.cost
    with shared_lock:
        while run is not None:
            if ctx.layer == "tool":
                run.tool_calls += 1
            else:
                run.model_calls += 1
                if usage is not None:
                    run.usage = usage if run.usage is None else run.usage + usage
                if ctx.unpriced:
                    run.unpriced_calls += ctx._engine.unpriced or 1
            if cost is not None:
                run.cost = (run.cost or 0.0) + cost
            run = run._engine.caller

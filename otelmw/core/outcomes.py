"""Turns what a middleware or an operation raised, or swallowed, into the call's one outcome."""

from __future__ import annotations

from typing import TYPE_CHECKING

from otelmw.core.aborts import lineage
from otelmw.core.loops import cancellations, running
from otelmw.core.signals import Abort, Outcome, Pause, Refusal, Signal, Verdict

if TYPE_CHECKING:
    from otelmw.core.context import Context
    from otelmw.core.middleware import Middleware

SUSPENDED = (
    "A middleware awaited asyncio directly, but the caller is synchronous. Use"
    " `await ctx.sleep(seconds)` or `await ctx.wait(awaitable)`, which serve both kinds of caller."
)


def is_cancellation(error: BaseException | None) -> bool:
    kinds: tuple[type, ...] = GeneratorExit, KeyboardInterrupt, *cancellations()
    return error is not None and all(isinstance(leaf, kinds) for leaf in _leaves(error))


def raised(ctx: Context, error: BaseException, step: Middleware | None) -> BaseException:
    """Record `error` from `step`, or from the operation. Returns what must travel on."""
    if error is ctx.error:
        return error
    if isinstance(error, BaseExceptionGroup):  # a task group hides what its tasks raised
        error = next((leaf for leaf in _leaves(error) if isinstance(leaf, Abort)), error)
    if (
        ctx._engine.latched is not None
        and isinstance(error, Exception)
        and not isinstance(error, Abort)
    ):
        error = ctx._engine.latched
        if error is ctx.error:
            return error
    elif step is not None:
        error = _from_middleware(ctx, error, step)
    # A result that a failing layer has not passed must not be picked up further out.
    ctx.result, ctx.error = None, error
    if isinstance(error, Verdict):
        _record_verdict(ctx, error, step)
    elif isinstance(error, Abort):
        if step is not None and ctx._engine.tree.abort is None:
            ctx.policy = step.policy_name
        ctx._engine.tree.latch(ctx, error)
        ctx.outcome, ctx.reason, ctx._engine.latched = "failed", "aborted", error
    elif is_cancellation(error):
        if not isinstance(ctx._engine.latched, Refusal | Abort):
            ctx.outcome, ctx.reason = "cancelled", None
    elif flow := _control_flow(ctx, error):
        ctx.outcome, ctx.reason, ctx._engine.latched = flow, None, error
    else:
        ctx.outcome, ctx.reason, ctx.policy = "failed", type(error).__name__, None
        if isinstance(error, StopIteration):
            # Python would swap it on its way out, and the next policy would seem to have crashed.
            ctx.error = RuntimeError("the call raised StopIteration")
            ctx.error.__cause__ = error
            return ctx.error
    return error


def swallowed(ctx: Context) -> None:
    """A middleware has returned although its `call_next` raised."""
    if ctx._engine.latched is not None:
        ctx.error = None
        raise raised(ctx, ctx._engine.latched, None)
    error = ctx.error
    # A middleware may answer after its own timeout, but not after the caller has left.
    if error and is_cancellation(error) and (not ctx._engine.is_async or running().is_cancelled()):
        raise error
    ctx.policy = None
    ctx.mark("ok")


def aborted(ctx: Context, abort: Abort, *, in_flight: bool) -> BaseException:
    """End a call in an aborted tree. Returns what its caller gets, in place of any result."""
    error = ctx.error
    is_sibling = in_flight and ctx not in ctx._engine.tree.culprits
    ours = ctx._engine.tree.absorb_cancellation(ctx)
    if not isinstance(ctx._engine.latched, Refusal):
        ctx.outcome, ctx.reason = "cancelled" if is_sibling else "failed", "aborted"
    ctx.result = None
    if error is None or isinstance(error, Exception) or ours:
        error = ctx.error = abort
    return error


def _leaves(error: BaseException) -> list[BaseException]:
    if not isinstance(error, BaseExceptionGroup):
        return [error]
    return [leaf for member in error.exceptions for leaf in _leaves(member)]


def _control_flow(ctx: Context, error: BaseException) -> Outcome | None:
    """The outcome of a pause or a handoff, or of a group that holds nothing else."""
    flows: set[Outcome | None] = {
        "paused" if isinstance(leaf, Pause) else ctx._engine.plan.control_flow(leaf)
        for leaf in _leaves(error)
    }
    return flows.pop() if len(flows) == 1 else None


def _from_middleware(ctx: Context, error: BaseException, step: Middleware) -> BaseException:
    if isinstance(error, Signal) or not isinstance(error, Exception):
        return error
    if not ctx._engine.is_async and type(error) is RuntimeError and "event loop" in str(error):
        abort = Abort(SUSPENDED)
    elif step.fails_closed and not _control_flow(ctx, error):
        abort = Abort(f"{step.policy_name} crashed with {type(error).__name__}.")
    else:
        return error
    abort.__cause__ = error
    return abort


def _record_verdict(ctx: Context, verdict: Verdict, step: Middleware | None) -> None:
    ctx.reason = verdict.reason
    depth = len(lineage(ctx))
    if step is None and verdict is not ctx._engine.latched and verdict.depth > depth:
        ctx.outcome = "failed"  # a call inside this one was refused; this one ran and raised
        return
    verdict.depth = depth
    ctx.outcome = verdict.outcome
    if step is not None and verdict is not ctx._engine.latched:
        ctx.policy = step.policy_name
    if isinstance(verdict, Refusal):
        ctx._engine.latched = verdict

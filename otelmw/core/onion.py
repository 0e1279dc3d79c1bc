"""Runs one call through its middleware. Telemetry is outermost and pricing innermost."""

from __future__ import annotations

import contextvars
from collections.abc import Awaitable, Callable, Coroutine
from time import monotonic, perf_counter
from typing import Any, TypeVar

from otelmw.core import outcomes, totals, twins, waiting
from otelmw.core.abandoned import close_pending, pending
from otelmw.core.aborts import running_task
from otelmw.core.chain import Chain
from otelmw.core.context import Context
from otelmw.core.request import CURRENT
from otelmw.core.signals import Abort, Outcome, Respond, Signal
from otelmw.core.totals import add_to_runs

C = TypeVar("C", bound=Context)
T = TypeVar("T")
Operation = Callable[[Any], Any]


def call(ctx: C, operation: Callable[[C], Any]) -> Any:
    """Run a blocking operation through the pipeline, on this thread."""
    stepper = run(ctx, operation, False).__await__()
    try:
        for _ in stepper:  # unlike `send`, a loop that finds it finished raises nothing
            return _forbid_waiting(stepper)
        return ctx.result
    except RuntimeError as error:
        # Python rewrites a StopIteration that leaves a coroutine; the caller is owed the original.
        if not isinstance(stop := error.__cause__, StopIteration) or ctx.reason != "StopIteration":
            raise
    raise stop


def acall(ctx: C, operation: Callable[[C], Awaitable[Any]]) -> Coroutine[Any, Any, Any]:
    """Run an operation that must be awaited through the pipeline."""
    ctx.is_async = True
    return run(ctx, operation, True)


def record_refusal(ctx: Context) -> None:
    """Record and raise the refusal that a context was made with, as for an unknown tool."""
    call(ctx, lambda ctx: None)


def record(ctx: Context, outcome: Outcome, reason: str | None = None) -> None:
    """Record a call that its host ended before any middleware could see it."""
    ctx.latched = ctx.error = ended = Signal()
    ctx.outcome, ctx.reason = outcome, reason
    try:
        record_refusal(ctx)
    except Signal as raised:
        if raised is not ended:
            raise


def finish_sync(coroutine: Coroutine[Any, Any, T]) -> T:
    """Step a coroutine to its end with no event loop."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
    return _forbid_waiting(coroutine)  # type: ignore[no-any-return]


def step_until_parked(
    coroutine: Coroutine[Any, Any, Any], scope: contextvars.Context, value: Any = None
) -> None:
    """Step a coroutine inside `scope`, with no event loop. Raises `StopIteration` if it ends."""
    waiting_for = scope.run(coroutine.send, value)
    while waiting_for is not waiting.PARKED:
        waiting_for = scope.run(coroutine.throw, Abort(outcomes.SUSPENDED))


def _forbid_waiting(suspended: Any) -> Any:
    try:
        while True:
            suspended.throw(Abort(outcomes.SUSPENDED))
    except StopIteration as stop:
        return stop.value


async def run(ctx: Context, operation: Operation, awaited: bool) -> Any:
    """The one path of every call. It suspends only if `ctx.is_async`, or to lend a stream."""
    _arrange(ctx)
    tree = ctx.tree
    ctx.started = perf_counter()
    span_token = ctx.probe.start(ctx)
    token = CURRENT.set(ctx)
    in_flight = tree.abort is None
    if is_async := ctx.is_async:
        tree.tasks[ctx] = running_task()
    try:
        try:
            if ctx.latched is not None:  # refused by its adapter, as for an unknown tool
                raise outcomes.raised(ctx, ctx.latched, None)
            if ctx.chain.steps and in_flight:
                await _enter(ctx, 0, operation, awaited)
            else:
                await _attempt(ctx, operation, awaited)
        except BaseException:
            if tree.abort is None:
                raise
        if tree.abort is not None:
            raise outcomes.aborted(ctx, tree.abort, in_flight=in_flight)
        return ctx.result
    finally:
        if is_async:
            del tree.tasks[ctx]
        try:
            CURRENT.reset(token)
        except ValueError:  # a dropped task is being collected, in another context
            span_token = None
        if span_token is not None:
            ctx.probe.leave(span_token)
        _end(ctx)


def _arrange(ctx: Context) -> None:
    """Find the call's middleware: its own, that of the pipelines around it, and the request's."""
    plan, parent = ctx.plan, ctx.parent
    is_twin = False
    # A call that a middleware makes is not inside the operation, and inherits nothing more.
    if parent is not None and parent.running:
        if parent.plan is not plan:
            plan = ctx.plan = parent.plan.around(plan, plan.observer)
        if parent.layer == ctx.layer and not (is_twin := ctx.continues(parent)):
            parent.nested = ctx if ctx.layer == "model" else None
    key = ctx.operation, ctx.name, ctx.agent, ctx.provider, ctx.known
    ctx.chain, ctx.probe = plan.routes.get(key) or plan.new_route(key, ctx)
    if plan.captures:
        ctx.captures = True
    if is_twin or ctx.request.middleware:
        added = (one for one in ctx.request.middleware if one.applies_to(ctx.layer, ctx.name))
        ran = parent.chain.members if parent and is_twin else ()
        # A decorated model function builds its own request, which nobody has judged yet.
        rebuilt = ctx.layer == "model" and hasattr(parent, "given")
        ctx.chain = Chain((*ctx.chain.members, *added), ctx.layer, ran, rebuilt=rebuilt)
        if parent and is_twin:
            ctx.probe = twins.Twin(ctx, parent)


async def _enter(ctx: Context, index: int, operation: Operation, awaited: bool) -> None:
    steps = ctx.chain.steps
    step = steps[index]
    earlier: list[totals.Bill] | None = None

    def call_next() -> Awaitable[None]:
        nonlocal earlier
        if earlier is None and not ctx.ended:
            earlier = []
        else:
            _allow_repeat(ctx, step.repeats)
            if earlier is not None and ctx.layer != "agent":  # a run's totals only ever grow
                earlier.append(totals.take_bill(ctx))
        if index + 1 < len(steps):
            return _enter(ctx, index + 1, operation, awaited)
        ctx.attempts += 1
        return _attempt(ctx, operation, awaited)

    try:
        await step.process(ctx, call_next)
        if ctx.outcome is None:
            if earlier is not None:
                raise RuntimeError(f"{step.policy_name} did not await call_next()")
            ctx.outcome = "ok"
    except Respond as answer:
        if ctx.latched is None:
            ctx.result = answer.result
            if ctx.error is None:
                ctx.mark("ok")
    except BaseException as error:
        if (travelling := outcomes.raised(ctx, error, step)) is error:
            raise
        raise travelling from travelling.__cause__
    finally:
        if earlier:
            for bill in earlier:
                totals.add_bill(ctx, bill)
    if ctx.error is not None or ctx.latched is not None:
        outcomes.swallowed(ctx)


def _allow_repeat(ctx: Context, repeats: bool) -> None:
    if ctx.latched is not None:
        raise ctx.latched
    if ctx.ended:
        raise RuntimeError("call_next() was called after the call had ended")
    if not repeats:
        raise RuntimeError("call_next() was called twice; set `repeats = True` to allow that")
    if ctx.released:
        raise RuntimeError("call_next() cannot be repeated once a chunk has reached the caller")
    ctx.result = ctx.error = ctx.outcome = ctx.reason = ctx.policy = None


async def _attempt(ctx: Context, operation: Operation, awaited: bool) -> None:
    deadline = ctx.deadline
    if ctx.tree.abort is not None:
        raise outcomes.raised(ctx, ctx.tree.abort, None)
    if deadline is not None and monotonic() >= deadline:
        raise outcomes.raised(ctx, waiting.timed_out(), None)
    ctx.executed = ctx.running = True
    try:
        if awaited:
            ctx.result = await operation(ctx)
        elif deadline is None or (ctx.parent is not None and ctx.parent.deadline == deadline):
            ctx.result = operation(ctx)
        else:
            ctx.result = waiting.call_by(deadline, operation, ctx)
        if ctx.latched is not None:  # a twin was refused, and code in between caught that
            raise ctx.latched
        if ctx.outcome is None:
            ctx.outcome = "ok"
    except Respond as answer:
        ctx.result, ctx.outcome = answer.result, "ok"
    except BaseException as error:
        if (travelling := outcomes.raised(ctx, error, None)) is error:
            raise
        raise travelling from travelling.__cause__
    finally:
        if pending:
            close_pending()
        ctx.running = False
        if ctx.twins:
            twins.absorb(ctx)
        ctx.probe.attempted(ctx)


def _end(ctx: Context) -> None:
    if ctx.twins and ctx.outcome == "ok":
        # The operation returned a stream that a twin still guards, so the call ends with that.
        return twins.when_ended(ctx, lambda: _end(twins.concluded(ctx)))
    ctx.ended = True
    ctx.duration = perf_counter() - ctx.started
    if not ctx.is_run and (run := ctx.caller) is not None and ctx.twin_of is None:
        add_to_runs(ctx, run)
    ctx.probe.end(ctx)

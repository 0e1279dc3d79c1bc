"""Runs one call through its middleware. Telemetry is outermost and pricing innermost."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine
from time import monotonic, perf_counter
from typing import Any, TypeVar

from otelmw.core import outcomes, totals, waiting
from otelmw.core.abandoned import close_abandoned, pending
from otelmw.core.aborts import running_task
from otelmw.core.chain import Chain
from otelmw.core.context import Context
from otelmw.core.request import CURRENT
from otelmw.core.signals import Abort, Outcome, Respond, Signal

C = TypeVar("C", bound=Context)
T = TypeVar("T")
Operation = Callable[[Any], Any]


def call(ctx: C, operation: Callable[[C], Any]) -> Any:
    """Run a blocking operation through the pipeline, on this thread."""
    try:
        return finish_sync(run(ctx, operation, False))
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
        while True:
            coroutine.throw(Abort(outcomes.SUSPENDED))
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]


async def run(ctx: Context, operation: Operation, awaited: bool) -> Any:
    """The one path of every call. It suspends only if `ctx.is_async`, or to lend a stream."""
    _arrange(ctx)
    tree, observer = ctx.tree, ctx.plan.observer
    if ctx.twin_of is None:
        observer.start(ctx)
    token = CURRENT.set(ctx)
    in_flight = tree.abort is None
    if ctx.is_async:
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
        if ctx.is_async:
            tree.tasks.pop(ctx, None)
        try:  # noqa: SIM105 - cheaper than suppress() on the path of every call
            CURRENT.reset(token)
        except ValueError:  # a dropped task is being collected, in another context
            pass
        if ctx.span_token is not None:
            observer.leave(ctx.span_token)
        _end(ctx)


def _arrange(ctx: Context) -> None:
    """Find the call's middleware: its own, that of the pipelines around it, and the request's."""
    plan, parent = ctx.plan, ctx.parent
    ran = None
    if parent is not None:
        ctx.deadline = parent.deadline
        # A call that a middleware makes is not inside the operation, and inherits nothing more.
        if parent.plan is not plan and parent.running:
            plan = ctx.plan = parent.plan.around(plan, plan.observer)
        if type(parent) is type(ctx) and parent.running and ctx.continues(parent):
            ran = _join(ctx, parent)
    ctx.captures = plan.captures
    ctx.chain = plan.chains.get((ctx.layer, ctx.name)) or plan.build_chain(ctx.layer, ctx.name)
    if ran or ctx.request.middleware:
        added = (one for one in ctx.request.middleware if one.applies_to(ctx.layer, ctx.name))
        ctx.chain = Chain((*ctx.chain.members, *added), ctx.layer, ran or ())
    ctx.started = perf_counter()


def _join(twin: Context, outer: Context) -> tuple[Any, ...]:
    twin.twin_of, twin.span, twin.is_run, twin.agent = outer, outer.span, False, outer.agent
    outer.twins += (twin,)
    wrapper: Context | None = outer
    while wrapper is not None:
        wrapper.captures = twin.plan.captures
        wrapper = wrapper.twin_of
    return outer.chain.members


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
    ctx.attempts += 1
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
        raise travelling from None
    finally:
        if pending:
            close_abandoned()
        ctx.running = False
        if ctx.twins:
            totals.absorb_twins(ctx)
        ctx.plan.observer.attempted(ctx)


def _end(ctx: Context) -> None:
    if ctx.twins and ctx.outcome == "ok":
        # The operation returned a stream that a twin still guards. That twin ends this call.
        ctx.outlived = True
        return
    ctx.ended = True
    ctx.duration = perf_counter() - ctx.started
    outer = ctx.twin_of
    if outer is None:
        if ctx.caller is not None and not ctx.is_run:
            totals.add_to_runs(ctx)
        ctx.plan.observer.end(ctx)
        return
    totals.report_to_outer(ctx, outer)
    if outer.outlived:
        outer.outlived = False
        totals.absorb_twins(outer)
        outer.outcome, outer.reason, outer.first_chunk = ctx.outcome, ctx.reason, ctx.first_chunk
        _end(outer)

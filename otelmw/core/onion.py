"""Runs one call through its middleware. Telemetry is outermost and pricing innermost."""

from __future__ import annotations

import contextvars
import sys
from collections.abc import Awaitable, Callable, Coroutine
from time import monotonic, perf_counter
from typing import Any, TypeVar

from otelmw.core import offered, outcomes, rewrapped, totals, waiting
from otelmw.core.abandoned import close_pending, pending
from otelmw.core.aborts import running_task
from otelmw.core.chain import Chain
from otelmw.core.context import Context
from otelmw.core.engine import EngineState
from otelmw.core.plan import Probe
from otelmw.core.scope import CURRENT, ENCLOSING, EXEMPT
from otelmw.core.signals import Abort, Outcome, Respond, Signal
from otelmw.core.stream_base import finish_left_streams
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
    ctx._engine.is_async = True
    return run(ctx, operation, True)


def record_refusal(ctx: Context) -> None:
    """Record and raise the refusal that a context was made with, as for an unknown tool."""
    call(ctx, lambda ctx: None)


def record(ctx: Context, outcome: Outcome, reason: str | None = None) -> None:
    """Record a call that its host ended before any middleware could see it."""
    ctx._engine.latched = ctx.error = ended = Signal()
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
    """Take one call through telemetry and its middleware, and return its result.

    It suspends only for an async caller, or to lend a stream.
    """
    engine = ctx._engine
    _arrange(ctx, engine)
    tree = engine.tree
    engine.started = perf_counter()
    span_token = engine.probe.start(ctx)
    token = CURRENT.set(ctx)
    # A middleware's own calls would otherwise pass through that middleware without end.
    exemption = ENCLOSING.set(EXEMPT) if engine.chain.steps else None
    in_flight = tree.abort is None
    if is_async := engine.is_async:
        tree.tasks[ctx] = running_task()
    try:
        try:
            if engine.latched is not None:  # refused already, as for an unknown tool
                raise outcomes.raised(ctx, engine.latched, None)
            if exemption is not None and in_flight:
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
            if exemption is not None:
                ENCLOSING.reset(exemption)
        except ValueError:  # a dropped task is being collected, in another context
            span_token = None
        if span_token is not None:
            engine.probe.leave(span_token)
        _end(ctx)


def _arrange(ctx: Any, engine: EngineState) -> None:
    """Find the call's middleware and telemetry, and see whether another wrapper records it."""
    plan, parent, layer = engine.plan, ctx.parent, ctx.layer
    engine.chain, engine.probe = _route(ctx, engine)
    if plan.captures:
        engine.captures = True
    if parent is not None and parent.layer == layer and parent._engine.running:
        if rewrapped.continues(ctx, parent):
            rewrapped.attach(ctx, parent, engine.chain.members)
        elif layer == "model":
            parent._engine.nested = ctx
    if layer == "model":
        engine.asked = ctx.options.get("model")
        if tools := ctx.options.get("tools") or ctx.options.get("functions"):
            offered.refuse_unguarded(ctx, tools)


def has_middleware(ctx: Context) -> bool:
    """Whether any middleware applies to a call that has not started."""
    return _route(ctx, ctx._engine)[0].wraps


def _route(ctx: Context, engine: EngineState) -> tuple[Chain, Probe]:
    plan = engine.plan
    standing = engine.known or (False, engine.forwards)
    key = ctx.operation, ctx.name, ctx.agent, ctx.provider, standing, engine.by_unwrapped_client
    route = plan.routes.get(key) or plan.new_route(key, ctx)
    if engine.is_exempt:
        return Chain((), ctx.layer), route[1]
    if added := engine.request.middleware:
        return Chain((*route[0].members, *plan.steps_for(ctx, added)), ctx.layer), route[1]
    return route


def _follow_model(ctx: Any, entered: int) -> None:
    """A middleware has chosen another model. The record and the later steps are that one's."""
    engine = ctx._engine
    model = engine.asked = ctx.options.get("model")
    if not isinstance(model, str) or not model or model == ctx.name:
        return
    ctx.name, recorded = model, rewrapped.outermost(ctx)
    engine.chain = engine.chain.continued(entered, _route(ctx, engine)[0].members)
    recorded.name = model
    rename(recorded)


def rename(ctx: Context) -> None:
    """Record a call that is under way by the name that it now has."""
    if ctx._engine.outer is None:
        ctx._engine.probe = _route(ctx, ctx._engine)[1]
        ctx._engine.probe.take_over(ctx)


async def _enter(ctx: Context, index: int, operation: Operation, awaited: bool) -> None:
    engine = ctx._engine
    step = engine.chain.steps[index]
    earlier: list[totals.Bill] | None = None

    def call_next() -> Awaitable[None]:
        nonlocal earlier
        if earlier is None and not engine.ended:
            earlier = []
        else:
            _allow_repeat(ctx, step.repeats)
            if earlier is not None and ctx.layer != "agent":  # a run's totals only ever grow
                earlier.append(totals.take_bill(ctx))
        if ctx.layer == "model" and ctx.options.get("model") is not engine.asked:  # type: ignore[attr-defined]
            _follow_model(ctx, index + 1)
        if index + 1 < len(engine.chain.steps):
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
        if engine.latched is None:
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
    if ctx.error is not None or engine.latched is not None:
        outcomes.swallowed(ctx)


def _allow_repeat(ctx: Context, repeats: bool) -> None:
    if ctx._engine.latched is not None:
        raise ctx._engine.latched
    if ctx._engine.ended:
        raise RuntimeError("call_next() was called after the call had ended")
    if not repeats:
        raise RuntimeError("call_next() was called twice; set `repeats = True` to allow that")
    if ctx._engine.released:
        raise RuntimeError("call_next() cannot be repeated once a chunk has reached the caller")
    ctx.result = ctx.error = ctx.outcome = ctx.reason = ctx.policy = None


async def _attempt(ctx: Context, operation: Operation, awaited: bool) -> None:
    engine, deadline = ctx._engine, ctx.deadline
    if engine.tree.abort is not None:
        raise outcomes.raised(ctx, engine.tree.abort, None)
    if deadline is not None and monotonic() >= deadline:
        raise outcomes.raised(ctx, waiting.timed_out(), None)
    ctx.executed = engine.running = True
    engine.reply = None
    token = None if ENCLOSING.get() is engine.plan else ENCLOSING.set(engine.plan)
    try:
        try:
            if awaited:
                ctx.result = await operation(ctx)
            elif deadline is None or (ctx.parent is not None and ctx.parent.deadline == deadline):
                ctx.result = operation(ctx)
            else:
                ctx.result = waiting.call_by(deadline, operation, ctx)
        finally:
            if engine.open_streams and not isinstance(sys.exception(), GeneratorExit):
                await finish_left_streams(ctx, engine.open_streams)
        if engine.latched is not None:  # an inner wrapper refused, and code in between caught that
            raise engine.latched
        if ctx.outcome is None:
            ctx.outcome = "ok"
    except Respond as answer:
        ctx.result, ctx.outcome = answer.result, "ok"
    except BaseException as error:
        if (travelling := outcomes.raised(ctx, error, None)) is error:
            raise
        raise travelling from travelling.__cause__
    finally:
        if token is not None:
            try:  # noqa: SIM105 - `suppress` is slower, and every call passes here
                ENCLOSING.reset(token)
            except ValueError:  # a dropped task is being collected, in another context
                pass
        if pending:
            close_pending()
        engine.running = False
        if engine.inner:
            rewrapped.end_attempt(ctx)
        engine.probe.attempted(ctx)


def _end(ctx: Context) -> None:
    engine = ctx._engine
    if engine.inner and ctx.outcome == "ok":
        # The operation returned a stream that an inner wrapper guards, so the call ends with that.
        return rewrapped.when_inner_ended(ctx, lambda: _end(rewrapped.conclude(ctx)))
    engine.ended, engine.adapter = True, None
    engine.duration = perf_counter() - engine.started
    if not engine.is_run and (run := engine.caller) is not None and engine.outer is None:
        add_to_runs(ctx, run)
    engine.probe.end(ctx)

"""One record per operation, however many wrappers are around it.

A wrapped agent may call a decorated tool, and a framework's model calls its client. The outer
wrapper makes the record. An inner one runs only the middleware that the outer has not, and hands
its figures out, since it saw the operation up close.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from otelmw.core import totals
from otelmw.core.chain import Chain
from otelmw.core.context import Context, ModelContext
from otelmw.core.locks import shared_lock
from otelmw.core.middleware import Middleware
from otelmw.core.reply import Reply
from otelmw.core.signals import Refusal


def continues(ctx: Any, outer: Any) -> bool:
    """Whether `ctx`, made inside a call of its own layer, is a second wrapper's view of that."""
    mine, theirs = ctx._engine, outer._engine
    if ctx.layer == "model":
        return bool(ctx.operation == outer.operation)
    if ctx.layer == "tool" and theirs.definition is None:
        return bool(outer.name == ctx.name)  # a host hides which function it will call
    if mine.forwards and (outer.name, outer.arguments) == (ctx.name, ctx.arguments):
        return True
    return mine.definition is not None and theirs.expects is mine.definition


def attach(ctx: Context, outer: Context, middleware: Iterable[Middleware]) -> None:
    """Make `ctx` an inner wrapper of `outer`, with what `outer` has not run of `middleware`."""
    mine, theirs = ctx._engine, outer._engine
    # A decorated model function builds its own request, which nobody has judged yet.
    is_rebuilt = ctx.layer == "model" and theirs.given is not None
    mine.chain = Chain(middleware, ctx.layer, theirs.chain.members, rebuilt=is_rebuilt)
    mine.probe = _InnerProbe(ctx, outer)
    mine.outer, mine.span, mine.is_run, ctx.agent = outer, theirs.span, False, outer.agent
    mine.tools_are_guarded |= theirs.adapter is not None or theirs.tools_are_guarded
    theirs.inner += (ctx,)
    wrapper: Context | None = outer
    while wrapper is not None:
        wrapper._engine.captures = mine.plan.captures
        wrapper = wrapper._engine.outer


def outermost(ctx: Context) -> Context:
    """The wrapper that makes the operation's record."""
    while ctx._engine.outer is not None:
        ctx = ctx._engine.outer
    return ctx


class _InnerProbe:
    """Takes the place of an inner wrapper's telemetry, and reports to the outer wrapper."""

    def __init__(self, inner: Context, outer: Context) -> None:
        self._outer = outer
        self.leave, self.attempted = inner._engine.probe.leave, inner._engine.probe.attempted

    def start(self, ctx: Context) -> Any:
        return None

    def take_over(self, ctx: Context) -> None:
        """The outer wrapper has the name."""

    def end(self, ctx: Context) -> None:
        mine, theirs = ctx._engine, self._outer._engine
        theirs.unenforced += mine.unenforced
        if isinstance(mine.latched, Refusal):  # it binds the outer call, whatever lies between
            theirs.latched, self._outer.policy = mine.latched, ctx.policy
        _run_due(self._outer)


def when_inner_ended(ctx: Context, action: Callable[[], object]) -> None:
    """Do `action` once each inner wrapper of `ctx` has ended, which may be now."""
    with shared_lock:
        ctx._engine.after_inner += (action,)
    _run_due(ctx)


def _run_due(ctx: Context) -> None:
    engine = ctx._engine
    with shared_lock:
        if not all(each._engine.ended for each in engine.inner):
            return
        due, engine.after_inner = engine.after_inner, ()
    for action in due:
        action()


def end_attempt(ctx: Context) -> None:
    """Take what the inner wrappers of an attempt have seen, before it is priced."""
    engine = ctx._engine
    ended = _take_ended(ctx)
    if ctx.layer != "model":
        _take_bills(ctx, ended, adds=False)
        return _take_ending(ctx, ended)
    if engine.adapter is not None:  # a host that has its whole reply may leave the stream open
        for stream in engine.inner:
            stream._engine.probe.attempted(stream)
        ended, engine.inner = [*ended, *engine.inner], ()
    if sent := [each for each in ended if each._engine.reply is not None]:
        _take_replies(ctx, sent)
    _take_ending(ctx, ended)


def _take_replies(ctx: Context, sent: list[Context]) -> None:
    """What the provider sent comes before a host's own counts, but not before the user's."""
    engine, last = ctx._engine, sent[-1]
    reply: Any = last._engine.reply
    is_unwrapped = all(each._engine.by_unwrapped_client for each in sent)
    if is_unwrapped and engine.given is not None and (ctx.usage or ctx.cost is not None):
        engine.reply = reply
    elif len(sent) == 1 and (is_unwrapped or last.cost is None):
        # It is priced again, since only the outer wrapper may have been told the model's name.
        engine.reply, ctx.usage = reply, last.usage or ctx.usage
    else:
        _take_bills(ctx, sent, adds=False)
        engine.unpriced = sum(each._engine.unpriced for each in sent)
        engine.reply = Reply(failure=reply.failure, is_free=not engine.unpriced)


def conclude(ctx: Context) -> Context:
    """Give a call the figures and the ending of the streams that it returned."""
    ended = _take_ended(ctx)
    _take_bills(ctx, ended, adds=ctx.layer == "model" and ctx.usage is not None)
    _take_ending(ctx, ended)
    ctx.outcome, ctx.reason = ended[-1].outcome, ended[-1].reason
    ctx._engine.first_chunk = ended[-1]._engine.first_chunk
    return ctx


def _take_ended(ctx: Context) -> list[Context]:
    engine = ctx._engine
    ended = [each for each in engine.inner if each._engine.ended]
    engine.inner = tuple(each for each in engine.inner if each not in ended)
    return ended


def _take_bills(ctx: Context, ended: list[Context], *, adds: bool) -> None:
    """With `adds`, the call's present figures are those of earlier requests, and stay."""
    if adds or (ctx.layer != "agent" and any(one.usage or one.cost is not None for one in ended)):
        if not adds:
            totals.take_bill(ctx)
        for each in ended:
            totals.add_bill(ctx, totals.bill_of(each))


def _take_ending(ctx: Context, ended: list[Context]) -> None:
    if not ended:
        return
    last = ended[-1]
    ctx.executed = any(each.executed for each in ended)
    if ctx.layer == "tool" and ctx.outcome == "ok" and last.outcome != "cancelled":
        ctx.outcome, ctx.reason = last.outcome, last.reason
    if isinstance(ctx, ModelContext) and isinstance(last, ModelContext):
        is_over = getattr(last._engine.reader, "is_over", False)
        if is_over and ctx.outcome == "cancelled" and ctx.streaming:
            ctx.outcome = "ok"  # its reader left at the last event
        ctx.response_id = last.response_id or ctx.response_id
        ctx.response_model = last.response_model or ctx.response_model
        ctx.finish_reasons = last.finish_reasons or ctx.finish_reasons

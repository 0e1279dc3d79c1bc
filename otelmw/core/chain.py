"""The middleware that one call passes through, put in order once and then reused."""

from __future__ import annotations

import copy
import marshal
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from otelmw.core.middleware import CallNext, Middleware, same_middleware
from otelmw.core.signals import Layer

if TYPE_CHECKING:
    from otelmw.core.context import ToolContext


class Chain:
    """`members` is what was configured; `steps` is what runs, outermost first.

    `ran` is the middleware that an outer wrapper of the same operation has already entered.
    `rebuilt` says that the prompt may not be the one that they saw.
    """

    def __init__(
        self,
        middleware: Iterable[Middleware],
        layer: Layer,
        ran: Sequence[Middleware] = (),
        *,
        rebuilt: bool = False,
    ) -> None:
        members = list(ran)
        for candidate in middleware:
            if not any(same_middleware(candidate, member) for member in members):
                members.append(candidate)
        own = _per_attempt_inside(members[len(ran) :])
        if rebuilt:
            own += [_Judge(guard) for guard in ran if guard.judges_prompts]
        if layer == "model":
            own[:0] = filter(None, (one.for_inner_wrapper() for one in ran))
        #: Whether it has middleware of its own, and not only a budget's last look.
        self.wraps = bool(own)
        self.members = tuple(members)
        self.steps = tuple(_with_second_judgements(own, ran) if layer == "tool" else own)
        if layer == "model":
            self.steps += _last_looks(own, ran)
        self.holds_stream = any(member.holds_stream_at(layer) for member in own)
        self.rewrites = any("rewrite" in member.needs_at(layer) for member in own)
        self.repeats = any(member.repeats for member in members)

    def holding(self, holds_stream: bool = True) -> Chain:
        """The same, for one call whose stream is to be held back, or not to be."""
        chain = copy.copy(self)
        chain.holds_stream = holds_stream
        return chain

    def continued(self, entered: int, members: Sequence[Middleware]) -> Chain:
        """For a model call that has passed `entered` steps, and now comes under `members`."""
        begun = self.steps[:entered]
        waiting = [one for one in self.steps[entered:] if one in self.members]
        chain = Chain(members, "model", [one for one in self.members if one not in waiting])
        chain.steps, chain.wraps, chain.rewrites = (*begun, *chain.steps), True, True
        chain.holds_stream |= self.holds_stream
        return chain


def _last_looks(own: list[Middleware], ran: Sequence[Middleware]) -> tuple[Middleware, ...]:
    """For each middleware that sizes a request which may yet change, or be shown more fully."""
    last = max((at for at, one in enumerate(own) if "rewrite" in one.needs_at("model")), default=0)
    return tuple(_Judge(one) for one in (*ran, *own[:last]) if one.judges_requests)


def _per_attempt_inside(members: list[Middleware]) -> list[Middleware]:
    end = max((at + 1 for at, member in enumerate(members) if member.repeats), default=0)
    return sorted(members[:end], key=lambda member: member.per_attempt) + members[end:]


def _with_second_judgements(own: list[Middleware], ran: Sequence[Middleware]) -> list[Middleware]:
    """Guards judge what will run: add a second look for each that a change could get past."""
    steps: list[Middleware] = []
    again: list[Middleware] = []
    unwatched = [guard for guard in ran if guard.judges_arguments]
    for member in own:
        if unwatched and member.changes_arguments:
            remember = _Remember()
            steps.append(remember)
            again += (_Judge(guard, remember) for guard in unwatched)
            unwatched = []
        steps.append(member)
        if member.judges_arguments:
            unwatched.append(member)
    return steps + again


class _Remember(Middleware):
    async def process(self, ctx: ToolContext, call_next: CallNext) -> None:
        ctx.state[self] = _fingerprint(ctx)
        await call_next()


class _Judge(Middleware):
    """A guard's second look. With `remembered`, only if the arguments have changed since."""

    fails_closed = True

    def __init__(self, guard: Middleware, remembered: _Remember | None = None) -> None:
        self._guard = guard
        self._remembered = remembered

    @property
    def policy_name(self) -> str:
        return self._guard.policy_name

    async def process(self, ctx: ToolContext, call_next: CallNext) -> None:
        if self._remembered is None or ctx.state[self._remembered] != _fingerprint(ctx):
            await self._guard.judge(ctx)
        await call_next()


def _fingerprint(ctx: ToolContext) -> object:
    """Unlike a copy and `==`, this is quick, sees edits in place and tells 1 from True."""
    try:
        return marshal.dumps(ctx.arguments, 2)  # later versions vary with reference counts
    except ValueError:
        return object()  # not plain data, so assume that it changed

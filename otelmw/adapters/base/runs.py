"""A host's run: its gaps, its ending, and the tool calls that never reach a tool."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Self

from otelmw.adapters.base import coverage
from otelmw.adapters.base.calls import Call
from otelmw.adapters.base.coverage import Seam
from otelmw.adapters.base.endings import CANCELLED, PAUSED, Ending
from otelmw.adapters.base.entry import own_plan
from otelmw.core import onion
from otelmw.core.context import AgentContext
from otelmw.core.patterns import PatternError
from otelmw.core.plan import Plan
from otelmw.core.scope import CURRENT
from otelmw.core.signals import Abort, Denied, Invalid, Pause, Signal
from otelmw.telemetry.faults import contained
from otelmw.tools.calls import requested_call, unknown_call


class RunCall(Call[AgentContext]):
    """A run of `agent`. Pass no generated ID as `name`, since the name becomes a metric label."""

    #: An exception that the host lets through, to carry an abort or a pause as its cause.
    carrier: type[Exception] | None = None
    #: How the attempt ends if it raises nothing, unless that is `ok`.
    ending: Ending | None = None

    def __init__(
        self,
        plan: Plan,
        agent: object,
        name: str | None,
        messages: Any,
        options: dict[str, Any] | None = None,
        *,
        session_id: str | None = None,
        native: object = None,
    ) -> None:
        ctx = AgentContext(plan, name or "agent", messages, options)
        ctx.native, ctx.session_id = native, ctx.session_id or session_id
        super().__init__(ctx, agent)
        #: (name, arguments, known names) of each call in a reply that no tool has taken, by ID.
        self._requested: dict[str, tuple[str, object, Collection[str]]] = {}

    @classmethod
    def enclosing(cls) -> Self | None:
        """The innermost run, if it is of this class, also from inside one of its calls."""
        run = (ctx := CURRENT.get()) and ctx.run
        return run._engine.adapter if run and isinstance(run._engine.adapter, cls) else None

    def share_record(self, agent: object) -> None:
        """A second wrapper around this run of `agent` makes no record of its own."""
        self._engine.definition = self._engine.expects = agent

    def check(self, target: object, seams: Callable[[Any], Iterable[Seam]]) -> None:
        """Do what `wrap` does, unless `target` was wrapped with all that is in force here."""
        if own_plan(target) is self.plan:
            return
        if self.middleware:
            self._check(target, seams)
        elif self.ctx.parent is None:  # it then only gives the tools' series their zeros
            contained("metrics")(self._check)(target, seams)

    def _check(self, target: object, seams: Callable[[Any], Iterable[Seam]]) -> None:
        found = [seam for seam in seams(target) if not seam.on_use]
        try:
            coverage.introduce(self.plan, found)
        except PatternError as error:
            self._engine.latched, self.ctx.policy = Denied("unguarded", str(error)), error.policy
        self.refuse_gaps(found)

    def release_as_it_goes(self) -> bool:
        """Hold no stream back, as the adapter will hold what it can. Returns whether it must."""
        holds, self._engine.chain = self.holds_stream, self._engine.chain.holding(False)
        return holds

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Around each attempt: raise what the host has hidden, and record what it left."""
        self.ending = self.signal = None
        carriers = self.carrier or ()
        try:
            yield
        except carriers as carried:
            if not isinstance(signal := self.unpack(carried), Signal):
                raise
            self.ending = PAUSED if isinstance(signal, Pause) else None
            raise signal from signal.__cause__
        except Exception as error:
            self.ending = PAUSED if self.plan.control_flow(error) == "paused" else self.ending
            raise
        finally:
            self.settle(self.history())
        self.raise_swallowed()
        if self.ending is not None:
            self.ctx.mark(*self.ending)

    def unpack(self, carried: Any) -> object:
        return carried.__cause__

    def history(self) -> Sequence[Any]:
        """The host's messages as an attempt ends."""
        return ()

    def fate(self, call_id: str, history: Sequence[Any]) -> Ending | None:
        """How a call ended that no tool took. None if it was never attempted."""
        return self.ending if self.ending in (PAUSED, CANCELLED) else None

    def expect(self, call_id: str, name: str, arguments: object, known: Collection[str]) -> None:
        """Note a call in a reply, as the model sent it. `known` names the tools it was offered."""
        self._shared()._requested[call_id] = name, arguments, known

    def take(self, call_id: str | None) -> object:
        """A tool has this call. Returns the model's own arguments, if it was expected."""
        return self._shared()._requested.pop(call_id or "", (None, None))[1]

    def settle(self, history: Sequence[Any] = ()) -> None:
        """Record what is left: unknown and malformed calls as `invalid`, others by their fate."""
        run = self._shared()
        calls, run._requested = run._requested, {}
        for call_id, (name, arguments, known) in calls.items():
            if name in known:
                ctx = requested_call(self.plan, name, arguments, call_id=call_id)
            else:
                ctx = unknown_call(self.plan, name, call_id=call_id)
            with suppress(Abort):  # it stays latched for the run to raise
                if isinstance(ctx._engine.latched, Invalid):
                    onion.record(ctx, "invalid", ctx._engine.latched.reason)
                elif ending := self.fate(call_id, history):
                    onion.record(ctx, *ending)

    def _shared(self) -> RunCall:
        """Two wrappers around one run share its calls."""
        outer = self._engine.outer
        return (
            self if outer is None or not outer._engine.adapter else outer._engine.adapter._shared()
        )


@contextmanager
def carried_by(carrier: type[Exception] | None) -> Iterator[None]:
    """Pack an abort or a pause into an exception that the host will not swallow."""
    try:
        yield
    except (Abort, Pause) as signal:
        if carrier is None:
            raise
        raise carrier(type(signal).__name__) from signal


def reachable(root: object, inside: Callable[[Any], Iterable[object]]) -> list[Any]:
    """`root` and all that `inside` leads to, each once, nearest first. None leads nowhere."""
    found, seen = [root], {id(root), id(None)}
    for member in found:
        for inner in inside(member):
            if id(inner) not in seen:
                seen.add(id(inner))
                found.append(inner)
    return found

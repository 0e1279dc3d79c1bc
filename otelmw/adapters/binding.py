"""Ties a wrapped object to its pipelines, and refuses gaps that nobody has accepted."""

from __future__ import annotations

import copy
from collections.abc import Iterable

from otelmw.adapters.coverage import ANY_NAME, Gap, Seam, UnguardedError, unbound
from otelmw.core.context import Context
from otelmw.core.globs import Globs
from otelmw.core.middleware import ABILITIES, Middleware
from otelmw.core.plan import Plan
from otelmw.core.request import REQUEST
from otelmw.core.signals import Denied

_ATTRIBUTE = "_otelmw_binding"


class Binding:
    """Hooks read `plan` at each call, because wrapping again replaces it."""

    def __init__(self, plan: Plan, unguarded: Iterable[str] = ()) -> None:
        self.plan = plan
        self._unguarded = Globs(unguarded, "unguarded")

    def __deepcopy__(self, memo: object) -> Binding:
        return self  # hosts copy agents and tools, and the copies must stay guarded

    @staticmethod
    def on(target: object) -> Binding | None:
        found: Binding | None = vars(target).get(_ATTRIBUTE)
        return found

    def claim(self, target: object) -> Binding | None:
        """The binding for `target`'s hooks, or None if it has hooks, which now serve this too."""
        if (held := Binding.on(target)) is not None:
            held.merge(self)
            return None
        own = vars(target)[_ATTRIBUTE] = Binding(self.plan, self._unguarded.patterns)
        return own

    def merge(self, outer: Binding) -> None:
        if not set(outer.plan.parts) <= set(self.plan.parts):
            self.plan = outer.plan.around(self.plan, outer.plan.observer)
        patterns = dict.fromkeys(self._unguarded.patterns + outer._unguarded.patterns)
        self._unguarded = Globs(patterns, "unguarded")

    def around(self, inner: Binding | None) -> Binding:
        """The binding of something inside this one's call, which may have one of its own."""
        if inner is None:
            return self
        both = copy.copy(inner)
        both.merge(self)
        return both

    def adopt(self, seams: Iterable[Seam]) -> None:
        """Raise `UnguardedError` for a gap, and export zeros for the tools."""
        every = list(seams)
        at_once = (seam for seam in every if not seam.on_use)
        if gaps := self._gaps(at_once, [*self.plan.middleware, *REQUEST.get().middleware]):
            raise UnguardedError(gaps)
        if any(seam.layer == "model" for seam in every):
            self.plan.pricing.warm_up()
        for seam in every:
            if seam.layer == "tool" and seam.name != ANY_NAME and "observe" in seam.allows:
                self.plan.observer.declare(seam.agent, seam.name)

    def middleware_for(self, ctx: Context) -> list[Middleware]:
        """All the middleware, of any layer, that is in force where `ctx` was made."""
        plan, parent = self.plan, ctx.parent
        if parent is not None and parent.running and parent.plan is not plan:
            plan = parent.plan.around(plan, plan.observer)
        return [*plan.middleware, *ctx.request.middleware]

    def refuse_gaps(self, ctx: Context, seams: Iterable[Seam]) -> None:
        """For gaps that show only in a call: `ctx`, not yet run, will be denied as `unguarded`."""
        if gaps := self._gaps(seams, self.middleware_for(ctx)):
            ctx.latched = Denied("unguarded", str(UnguardedError(gaps)))
            ctx.policy = gaps[0].policies[0]

    def _gaps(self, seams: Iterable[Seam], middleware: list[Middleware]) -> list[Gap]:
        partial = [
            seam
            for seam in seams
            if seam.allows != ABILITIES
            and seam.name not in self._unguarded
            and str(seam) not in self._unguarded
        ]
        return [Gap(seam, lacking) for seam in partial if (lacking := unbound(seam, middleware))]

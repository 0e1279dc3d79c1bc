"""What one pipeline, or several nested ones, apply to a call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Hashable, Iterable
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, Protocol, Self

from otelmw.core.chain import Chain
from otelmw.core.globs import Globs
from otelmw.core.middleware import Middleware
from otelmw.core.patterns import misspelt_guards
from otelmw.core.signals import Outcome

if TYPE_CHECKING:
    from otelmw.core.context import Context
    from otelmw.core.usage import Usage

_MAX_ROUTES = 4096
_MAX_NAMES = 100_000


class Probe(Protocol):
    """The telemetry of the calls to one agent, model or tool. None of it raises."""

    #: Takes what `start` returned, and undoes what it did to the caller's context variables.
    leave: Callable[[Any], None]

    def start(self, ctx: Context) -> Any: ...

    def take_over(self, ctx: Context) -> None:
        """Go on with a call that began under another name."""

    def attempted(self, ctx: Context) -> None:
        """The operation has returned or raised: judge its value and price it."""

    def end(self, ctx: Context) -> None: ...


class Observer(Hashable, Protocol):
    """Records calls. `otelmw.telemetry` implements it."""

    def probe(self, ctx: Context) -> Probe: ...

    def declare(self, agent: str, tool: str) -> None:
        """Export zeros for a tool that has not been called yet."""

    def watch(self, ctx: Context) -> Callable[[Any], object]:
        """A reader for one attempt's chunks. It returns whether a chunk carries output."""


class Pricing(Protocol):
    """Prices calls. `otelmw.cost` implements it."""

    def quote(self, ctx: Any, usage: Usage | None) -> float | None: ...

    def will_be_told(self, ctx: Any) -> bool: ...

    def context_window(self, ctx: Any) -> int | None: ...

    def charge(self, ctx: Any) -> None: ...

    def declare(self, tool: str, price: Any) -> None: ...

    def warm_up(self) -> None: ...

    def merged(self, inner: Any) -> Self: ...


class Plan:
    """The middleware, prices, telemetry and accepted gaps of a call.

    A pipeline has one plan. Others are made of those, which are their `parts`, outermost first.
    """

    def __init__(
        self,
        observer: Observer,
        pricing: Pricing,
        control_flow: Callable[[BaseException], Outcome | None],
        captures: bool,
        parts: tuple[Plan, ...] = (),
        unguarded: Iterable[str] = (),
    ) -> None:
        self.observer = observer
        self.pricing = pricing
        self.control_flow = control_flow
        self.captures = captures
        self.parts = parts or (self,)
        self.unguarded = Globs(unguarded, "unguarded")
        self.routes: dict[Hashable, tuple[Chain, Probe]] = {}
        # The rest is used only on a pipeline's own plan.
        self.pipeline: object = None
        self.own: list[Middleware] = []
        #: No middleware can be added after the first call.
        self.sealed = False
        #: The runs, models, tools and parameters that the pipeline has been shown.
        self.names: set[tuple[str, str]] = set()
        #: The tools that its own executors, decorators and MCP clients run.
        self.tools: set[str] = set()

    def __deepcopy__(self, memo: object) -> Plan:
        return self  # hosts copy agents and tools, and the copies must stay guarded

    def __reduce__(self) -> tuple[Any, ...]:
        if self.parts[0] is self:
            return getattr, (self.pipeline, "_plan")
        recording = next(part for part in self.parts if part.observer is self.observer)
        return _recorded_by, (recording, self.parts, frozenset(self.unguarded.patterns))

    @property
    def middleware(self) -> list[Middleware]:
        if len(self.parts) == 1:
            return self.parts[0].own
        return [member for part in self.parts for member in part.own]

    def knows(self, kind: str, name: str) -> bool:
        return any((kind, name) in part.names for part in self.parts)

    def knows_a_match(self, kinds: Collection[str], pattern: str) -> bool:
        names = (each for part in self.parts for each in part.names.copy())
        return any(kind in kinds and fnmatchcase(name, pattern) for kind, name in names)

    def note_names(self, names: Iterable[tuple[str, str]]) -> None:
        if len(noted := self.parts[-1].names) < _MAX_NAMES:
            noted.update(names)

    def accepts(self, layer: str, name: str) -> bool:
        """Whether `unguarded=` names this gap, with or without its layer."""
        return name in self.unguarded or f"{layer}:{name}" in self.unguarded

    def accepting(self, unguarded: Iterable[str]) -> Plan:
        """This plan, with more gaps accepted."""
        if unguarded == ():
            return self
        patterns = {*self.unguarded.patterns, *Globs(unguarded, "unguarded").patterns}
        return _combined(self.parts, self.observer, frozenset(patterns))

    def covers(self, other: Plan) -> bool:
        """Whether all of `other`'s pipelines are part of this plan."""
        return other is self or all(part in self.parts for part in other.parts)

    def new_route(self, key: Hashable, ctx: Context) -> tuple[Chain, Probe]:
        """Work out, once, the middleware and telemetry of all calls like this one."""
        for part in self.parts:
            part.sealed = True
        if len(self.routes) >= _MAX_ROUTES:
            self.routes.clear()
        chain = Chain(self.steps_for(ctx, self.middleware), ctx.layer)
        route = self.routes[key] = chain, self.observer.probe(ctx)
        return route

    def steps_for(self, ctx: Context, middleware: Iterable[Middleware]) -> list[Middleware]:
        """What each of `middleware` applies to this call."""
        every = list(middleware)
        applying = [
            step
            for one in every
            if (step := one if one.applies_to(ctx.layer, ctx.name) else _aside(one, ctx))
            is not None
        ]
        if ctx._engine.by_unwrapped_client and ctx.operation != "chat":
            applying = list(filter(None, (one.for_library_call(ctx.name) for one in applying)))
        return [*misspelt_guards(every, ctx), *applying]


def _aside(middleware: Middleware, ctx: Context) -> Middleware | None:
    return middleware.for_other_tools() if ctx.layer == "tool" else None


@functools.lru_cache(maxsize=1024)
def joined(outer: Plan, inner: Plan, observer: Observer | None = None) -> Plan:
    """Both plans at once. Unless `observer` is given, the inner one's records the call."""
    parts = tuple(dict.fromkeys(outer.parts + inner.parts))
    patterns = frozenset(outer.unguarded.patterns + inner.unguarded.patterns)
    return _combined(parts, observer or inner.observer, patterns)


def _recorded_by(recording: Plan, parts: tuple[Plan, ...], unguarded: frozenset[str]) -> Plan:
    return _combined(parts, recording.observer, unguarded)


@functools.lru_cache(maxsize=256)
def _combined(parts: tuple[Plan, ...], observer: Observer, unguarded: frozenset[str]) -> Plan:
    if len(parts) == 1 and not unguarded:
        return parts[0]
    pricing = parts[0].pricing
    for part in parts[1:]:
        pricing = pricing.merged(part.pricing)
    captures = all(part.captures for part in parts)
    return Plan(observer, pricing, parts[0].control_flow, captures, parts, sorted(unguarded))

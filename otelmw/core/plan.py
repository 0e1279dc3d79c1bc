"""What one pipeline, or several nested ones, apply to a call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, Protocol, Self

from otelmw.core.chain import Chain
from otelmw.core.middleware import Middleware
from otelmw.core.signals import Outcome

if TYPE_CHECKING:
    from otelmw.core.context import Context
    from otelmw.core.usage import Usage

_MAX_ROUTES = 4096


class Probe(Protocol):
    """The telemetry of the calls to one agent, model or tool. None of it raises."""

    #: Takes what `start` returned, and undoes what it did to the caller's context variables.
    leave: Callable[[Any], None]

    def start(self, ctx: Context) -> Any: ...

    def attempted(self, ctx: Context) -> None:
        """The operation has returned or raised: judge its value and price it."""

    def end(self, ctx: Context) -> None: ...


class Observer(Hashable, Protocol):
    def probe(self, ctx: Context) -> Probe: ...

    def declare(self, agent: str, tool: str) -> None:
        """Export zeros for a tool that has not been called yet."""

    def watch(self, ctx: Context) -> Callable[[Any], object]:
        """A reader for one attempt's chunks. It returns whether a chunk carries output."""


class Pricing(Protocol):
    def quote(self, ctx: Any, usage: Usage | None) -> float | None: ...

    def charge(self, ctx: Any) -> None: ...

    def declare(self, tool: str, price: Any) -> None: ...

    def warm_up(self) -> None: ...

    def merged(self, inner: Any) -> Self: ...


class Plan:
    """The middleware, prices and telemetry of a call. It is sealed by its first call."""

    def __init__(
        self,
        observer: Observer,
        pricing: Pricing,
        control_flow: Callable[[BaseException], Outcome | None],
        captures: bool,
        parts: tuple[Plan, ...] = (),
    ) -> None:
        self.observer = observer
        self.pricing = pricing
        self.control_flow = control_flow
        self.captures = captures
        self.parts = parts or (self,)
        self.own: list[Middleware] = []
        self.sealed = False
        self.routes: dict[Hashable, tuple[Chain, Probe]] = {}

    @property
    def middleware(self) -> list[Middleware]:
        if len(self.parts) == 1:
            return self.own
        return [member for part in self.parts for member in part.own]

    def new_route(self, key: Hashable, ctx: Context) -> tuple[Chain, Probe]:
        """Work out, once, the middleware and telemetry of all calls like this one."""
        for part in self.parts:
            part.sealed = True
        if len(self.routes) >= _MAX_ROUTES:
            self.routes.clear()
        applying = (one for one in self.middleware if one.applies_to(ctx.layer, ctx.name))
        route = self.routes[key] = Chain(applying, ctx.layer), self.observer.probe(ctx)
        return route

    def around(self, inner: Plan, observer: Observer) -> Plan:
        """Both plans at once, this one outermost, recorded by `observer`."""
        parts = tuple(dict.fromkeys(self.parts + inner.parts))
        return parts[0] if len(parts) == 1 else _merged(parts, observer)


@functools.lru_cache(maxsize=256)
def _merged(parts: tuple[Plan, ...], observer: Observer) -> Plan:
    pricing = parts[0].pricing
    for part in parts[1:]:
        pricing = pricing.merged(part.pricing)
    captures = all(part.captures for part in parts)
    return Plan(observer, pricing, parts[0].control_flow, captures, parts)

"""The way into a host: a hook on each entry point, which acts only where a plan is in force."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from types import MethodType
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from otelmw.adapters.base import patching
from otelmw.adapters.base.calls import Call
from otelmw.core import scope
from otelmw.core.plan import Plan, joined
from otelmw.core.scope import ENCLOSING
from otelmw.core.signals import Layer

if TYPE_CHECKING:
    from otelmw.adapters.base.hosts import Host

T = TypeVar("T")

#: The attribute in which a wrapped object keeps its plan. Copies take it with them.
OWN_PLAN = "_otelmw_plan"
_NOTHING: dict[str, Any] = {}


@dataclass(frozen=True, eq=False)
class EntryPoint:
    """A method of a host that gets a hook, on its class and on each subclass that overrides it."""

    #: `module:Class.method`. It is hooked once the program has imported that module.
    target: str
    #: `.module:function`, which is imported at its first use. Where a plan is in force, it is
    #: called as `function(plan, owner, bound_method, ...)`. A function that is given itself only
    #: takes notes, and is called as `function(owner, bound_method, ...)` whatever is in force.
    guard: str | Callable[..., Any]
    #: The layer of the call that it opens, if it opens one.
    layer: Layer | None = None
    #: The owner's other entry points call this one, and that is no second call.
    is_inner: bool = False
    hooked_on: Literal["class", "subclasses", "both"] = "both"
    #: Finds the own plan from a call's arguments, if its owner does not hold that.
    own: Callable[[tuple[Any, ...], dict[str, Any]], Plan | None] | None = None


def own_plan(target: object) -> Plan | None:
    """The plan that `target` was wrapped with."""
    found: Plan | None = getattr(target, "__dict__", _NOTHING).get(OWN_PLAN)
    return found


def around(outer: Plan | None, inner: Plan | None) -> Plan | None:
    """The plan of something that was wrapped twice. The later pipeline is outermost."""
    if outer is None or inner is None:
        return outer or inner
    if inner.covers(outer):
        return inner.accepting(outer.unguarded.patterns)
    return joined(outer, inner, outer.observer)


def bind(target: T, plan: Plan) -> T:
    """Give `target` a plan of its own, around any that it has."""
    if (held := own_plan(target)) is not plan:
        vars(target)[OWN_PLAN] = around(plan, held)
    return target


def wrapper_for(host: Host, point: EntryPoint, base: type, name: str) -> patching.Wrapper:
    """What a call of the method `name` of a `base` does."""
    find_own, note = point.own, point.guard
    guard: Any = None

    def take_notes(function: Any, _: None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return note(args[0], MethodType(function, args[0]), *args[1:], **kwargs)  # type: ignore[operator]

    def enter(function: Any, _: None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        nonlocal guard
        owner = args[0]
        own = (
            getattr(owner, "__dict__", _NOTHING).get(OWN_PLAN)
            if find_own is None
            else find_own(args, kwargs)
        )
        # The first test only saves the second's time, for a call that nothing is around.
        is_idle = own is None and ENCLOSING.get() is None and scope.process is None
        if is_idle or (plan := scope.in_force(own)) is None:
            return function(*args, **kwargs)
        kind = owner if isinstance(owner, type) else type(owner)
        # The method may belong to a mixin, which other classes use too.
        if base not in kind.__mro__ or (point.layer and is_under_way(owner, kind, function, plan)):
            return function(*args, **kwargs)
        if guard is None or host.fault:
            guard = host.guard(point)
        return guard(plan, owner, MethodType(function, owner), *args[1:], **kwargs)

    def is_under_way(owner: object, kind: type, function: object, plan: Plan) -> bool:
        """Whether the owner's call has come here from another entry point, or by `super()`."""
        call: Call[Any] | None = Call.current()
        if call is None or call.subject is not owner or not call.plan.covers(plan):
            return False
        first = None if point.is_inner else next(patching.hooks_on(kind, name), None)
        return point.is_inner or (first is not None and first.__wrapped__ is not function)

    return enter if isinstance(note, str) else take_notes

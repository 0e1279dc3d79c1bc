"""What a limit is counted by: `per=`, and the overrides of some tenants."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter
from typing import Any, TypeVar

from otelmw.core.aborts import lineage
from otelmw.core.context import Context
from otelmw.core.middleware import Middleware
from otelmw.core.signals import Denied
from otelmw.policies.stores.contract import Key

T = TypeVar("T")

_PATHS = {
    "tenant": "_engine.request.identity.tenant",
    "user": "_engine.request.identity.user",
    "agent": "agent",
    "tool": "name",
    "model": "name",
}


class Scope:
    """A checked `per=`. `key(ctx)` has one value for each of `fields`."""

    key: Callable[[Context], Key]

    def __init__(self, per: str | Iterable[str], alone: tuple[str, ...] = ("all",)) -> None:
        given = list(per) if isinstance(per, tuple | list | set | frozenset) else [per]
        is_alone = len(given) == 1 and given[0] in alone
        if not is_alone and not (given and all(name in tuple(_PATHS) for name in given)):
            raise ValueError(
                f"per must be {', '.join(alone)}, or one or a tuple of {', '.join(_PATHS)};"
                f" not {per!r}"
            )
        if "tool" in given and "model" in given:
            raise ValueError("per cannot name both tool and model, since no call has both")
        #: The one word of a scope that has no fields, such as "all".
        self.alone = str(given[0]) if is_alone else ""
        self.required = tuple(name for name in _PATHS if name in given)
        # Two tenants may each have a user of one name.
        with_tenant = [*given, "tenant"] if "user" in given else given
        self.fields = tuple(name for name in _PATHS if name in with_tenant)
        self.key = _reader([_PATHS[name] for name in self.fields])

    def lacks(self, key: Key) -> str | None:
        """The first field that is required and has no value."""
        values = dict(zip(self.fields, key, strict=True))
        return next((name for name in self.required if not values[name]), None)

    def keys_of_callers(self, ctx: Context, key: Key) -> list[Key]:
        """The same key for each other agent that this call runs under."""
        at = self.fields.index("agent")
        names = {call.name for call in lineage(ctx) if call.layer == "agent"} - {ctx.agent}
        return [(*key[:at], name, *key[at + 1 :]) for name in sorted(names)]


def _reader(paths: list[str]) -> Callable[[Context], Key]:
    if not paths:
        return lambda ctx: ()
    read: Callable[[Context], Any] = attrgetter(*paths)
    return read if len(paths) > 1 else lambda ctx: (read(ctx),)


def unkeyed(field: str) -> Denied:
    """The refusal of a call that lacks what its limit is counted by."""
    if field in ("agent", "run"):
        return Denied("no_run", "A limit applies to each agent run, and this call is in none.")
    if field == "request":
        return Denied("no_request", "A limit applies to each request, and this call is in none.")
    return Denied("no_identity", f"A limit applies to each {field}, and this call names none.")


def will_resume(ctx: Context) -> bool:
    """Whether the call paused and must be made afresh. The call that resumes it is counted."""
    return ctx.outcome == "paused" and (ctx.layer == "tool" or not ctx.executed)


def run_share(policy: Middleware, run: Context, make: Callable[[], T]) -> T:
    """The policy's count for this run, shared with the outermost run that the policy guards."""
    owner = run
    if run._engine.caller is not None:
        runs = [call for call in lineage(run) if call.layer == "agent"]
        guarded = [call for call in runs if policy in _policies_of(call)]
        owner = (guarded or runs)[-1].run or run
    shared: T = owner.state.setdefault(policy, make())
    run.state[policy] = shared
    return shared


def _policies_of(run: Context) -> list[Middleware]:
    wrappers = (run, *run._engine.inner)
    return [member for each in wrappers for member in each._engine.plan.middleware]


def by_tenant(
    overrides: Mapping[str, Any] | None, check: Callable[[str, Any], T], scope: Scope | None = None
) -> dict[str | None, T]:
    """Check `overrides=`. `scope` is given if calls of several requests share a count."""
    if not isinstance(overrides, Mapping | None):
        raise TypeError(f"overrides must map tenants to limits, not {type(overrides).__name__}")
    if overrides and scope is not None and "tenant" not in scope.fields:
        raise ValueError("overrides are by tenant, so per must name tenant or user")
    checked: dict[str | None, T] = {}
    for tenant, limit in (overrides or {}).items():
        if not isinstance(tenant, str) or not tenant:
            raise TypeError(f"overrides has a key that is not a tenant's name: {tenant!r}")
        checked[tenant] = check(f"overrides[{tenant!r}]", limit)
    return checked

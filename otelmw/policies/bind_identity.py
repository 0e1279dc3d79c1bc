"""Ties tool arguments to the verified caller, so that a model cannot choose whom it acts for."""

from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any

from otelmw.core.context import ToolContext
from otelmw.core.signals import Denied
from otelmw.policies.base import Guard

Source = Callable[[ToolContext], object]


class BindIdentity(Guard):
    """Fills each named argument from identity if it is absent, and denies a different value.

    Each keyword is a tool's parameter. Its value is "tenant", "user", "claims.NAME", or a
    function of the context.
    """

    layers = frozenset({"tool"})
    judges_arguments = True

    def __init__(
        self, *, only: Iterable[str] | None = None, enforce: bool = True, **arguments: str | Source
    ) -> None:
        super().__init__(only=only, enforce=enforce)
        if not arguments:
            raise TypeError('name an argument to bind, as in BindIdentity(tenant_id="tenant")')
        self._sources = {name: _source(name, field) for name, field in arguments.items()}
        self.changes_arguments = enforce
        if enforce:
            self.needs |= {"rewrite"}

    async def examine(self, ctx: ToolContext) -> None:
        for name, source in self._sources.items():
            if name in ctx.arguments or self._takes(ctx, name):
                self._bind(ctx, name, await ctx.wait(source(ctx)))

    def _takes(self, ctx: ToolContext, name: str) -> bool:
        schema = ctx.schema
        if schema is not None and name in (schema.get("properties") or ()):
            return True
        # Identity goes to a tool that takes any argument only if `only` asks for that tool.
        takes_any = schema is None or bool(schema.get("additionalProperties"))
        return takes_any and self.name_patterns is not None

    def _bind(self, ctx: ToolContext, name: str, trusted: Any) -> None:
        if trusted is None or trusted == "":
            raise Denied("no_identity", f"The caller's identity has no value for {name}.")
        given = ctx.arguments.get(name)
        if given is not None and (type(given) is not type(trusted) or given != trusted):
            raise Denied("identity_mismatch", f"{name} is set by the application; leave it out.")
        if self.enforce:
            ctx.arguments = {**ctx.arguments, name: trusted}
            ctx.state.setdefault(BindIdentity, {})[name] = trusted


def bound_arguments(ctx: ToolContext) -> dict[str, Any]:
    """The arguments that are known to be the caller's identity."""
    bound = ctx.state.get(BindIdentity, {})
    return {name: value for name, value in bound.items() if ctx.arguments.get(name) is value}


def _source(name: str, field: str | Source) -> Source:
    if callable(field):
        return field
    if field in ("tenant", "user"):
        return attrgetter(f"identity.{field}")
    if isinstance(field, str) and field.startswith("claims.") and (claim := field[7:]):
        return lambda ctx: ctx.identity.claims.get(claim)
    raise ValueError(
        f"{name} must be bound to 'tenant', 'user', 'claims.NAME' or a function, not {field!r}"
    )

"""Ties tool arguments to the verified caller, so that a model cannot choose whom it acts for."""

from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import Any

from otelmw.core.context import ToolContext
from otelmw.core.middleware import NameOption
from otelmw.core.signals import Denied
from otelmw.policies.base import Guard
from otelmw.policies.nested_fields import nested_fields

Source = Callable[[ToolContext], object]


class BindIdentity(Guard):
    """Fills each named argument from identity if it is absent, and denies a different value.

    Each keyword is a tool's parameter. Its value is "tenant", "user", "claims.NAME", or a
    function of the context. A field of that name inside another argument is checked too.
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

    def name_options(self) -> Iterator[NameOption]:
        yield from super().name_options()
        yield NameOption("argument", tuple(self._sources), names_parameters=True)

    async def examine(self, ctx: ToolContext) -> None:
        nested = list(nested_fields(ctx, self._sources.keys()))
        for name, source in self._sources.items():
            given = [value for field, value in nested if field == name]
            is_own = name in ctx.arguments or self._takes(ctx, name)
            if not (is_own or given):
                continue
            trusted = await ctx.wait(source(ctx))
            _check(name, trusted, [ctx.arguments.get(name), *given])
            if is_own and self.enforce:
                ctx.arguments = {**ctx.arguments, name: trusted}
                ctx.state.setdefault(BindIdentity, {})[name] = trusted

    def _takes(self, ctx: ToolContext, name: str) -> bool:
        schema = ctx.schema
        if schema is not None and name in (schema.get("properties") or ()):
            return True
        # Identity goes to a tool that takes any argument only if `only` asks for that tool.
        takes_any = schema is None or bool(schema.get("additionalProperties"))
        return takes_any and self.name_patterns is not None


def _check(name: str, trusted: object, values: list[object]) -> None:
    if trusted is None or trusted == "":
        raise Denied("no_identity", f"The caller's identity has no value for {name}.")
    for given in values:
        if given is not None and (type(given) is not type(trusted) or given != trusted):
            raise Denied("identity_mismatch", f"{name} is set by the application; leave it out.")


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

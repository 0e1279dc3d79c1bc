"""Denies a tool call unless the caller's roles and a rule allow it."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

from otelmw.core.context import ToolContext
from otelmw.core.globs import Globs
from otelmw.core.middleware import CallNext, NameOption
from otelmw.core.signals import Denied
from otelmw.policies.base import Guard, Rule, objection, require_function

_NOT_ALLOWED = "The caller may not make this call."


class Authorize(Guard):
    """`roles` maps each role to the tools that it may call. With a `rule` too, both must pass.

    With neither, nothing is allowed. Nobody may call the tools in `disabled`.
    """

    layers = frozenset({"tool"})

    def __init__(
        self,
        rule: Rule[ToolContext] | None = None,
        *,
        roles: Mapping[str, Iterable[str]] | None = None,
        disabled: Iterable[str] = (),
        only: Iterable[str] | None = None,
        enforce: bool = True,
    ) -> None:
        super().__init__(only=only, enforce=enforce)
        require_function("rule", rule)
        self._rule = rule
        self._roles = None if roles is None else _grants(roles)
        self._disabled = Globs(disabled, "disabled")
        self._may_call = lru_cache(maxsize=4096)(self._is_granted)
        self.judges_arguments = rule is not None

    def name_options(self) -> Iterator[NameOption]:
        yield from super().name_options()
        yield NameOption("disabled", self._disabled.patterns)
        for role, tools in (self._roles or {}).items():
            yield NameOption(f"roles[{role!r}]", tools.patterns, grants=True)

    async def process(self, ctx: ToolContext, call_next: CallNext) -> None:
        if self._rule is not None or not self._may_call(
            ctx._engine.request.identity.roles, ctx.name
        ):
            await self.judge(ctx)
        await call_next()

    async def examine(self, ctx: ToolContext) -> None:
        if not self._may_call(ctx.identity.roles, ctx.name):
            raise self._refusal(ctx)
        if self._rule is not None and (message := await objection(self._rule, ctx, _NOT_ALLOWED)):
            raise Denied("unauthorized", message)

    def _is_granted(self, roles: frozenset[str], tool: str) -> bool:
        if tool in self._disabled:
            return False
        if self._roles is None:
            return self._rule is not None
        return any(tool in self._roles.get(role, ()) for role in roles)

    def _refusal(self, ctx: ToolContext) -> Denied:
        if ctx.name in self._disabled:
            return Denied("disabled", "This tool is switched off.")
        if self._roles is not None and not ctx.identity:
            return Denied("no_identity", "The caller is not known.")
        return Denied("unauthorized", _NOT_ALLOWED)


def _grants(roles: Mapping[str, Iterable[str]]) -> dict[str, Globs]:
    if not isinstance(roles, Mapping) or not all(isinstance(role, str) for role in roles):
        example = {"clerk": ["get_*"]}
        raise TypeError(f"roles must map names to tools, as in {example}, not {roles!r}")
    return {role: Globs(tools, f"roles[{role!r}]") for role, tools in roles.items()}

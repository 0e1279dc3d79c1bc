"""Refuses a run that has no identity, or that a rule rejects."""

from collections.abc import Iterable

from otelmw.core.context import AgentContext
from otelmw.core.signals import Denied
from otelmw.policies.base import Guard, Rule, objection, require_function


class Admit(Guard):
    """Starts a run only for a caller whom `request_context` names and `rule` allows."""

    layers = frozenset({"agent"})

    def __init__(
        self,
        rule: Rule[AgentContext] | None = None,
        *,
        only: Iterable[str] | None = None,
        enforce: bool = True,
    ) -> None:
        super().__init__(only=only, enforce=enforce)
        require_function("rule", rule)
        self._rule = rule

    async def examine(self, ctx: AgentContext) -> None:
        if not ctx.identity:
            raise Denied("no_identity", "The run has no caller; name one in request_context().")
        if self._rule is None:
            return
        if message := await objection(self._rule, ctx, "The caller may not run this agent."):
            raise Denied("unauthorized", message)

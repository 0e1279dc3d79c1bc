"""What every built-in policy shares: `only=`, `enforce=` and failing closed."""

from collections.abc import Iterable

from otelmw.core.context import Context
from otelmw.core.globs import Globs
from otelmw.core.middleware import Middleware
from otelmw.core.signals import Refusal


class Policy(Middleware):
    fails_closed = True
    changes_arguments = False

    def __init__(self, *, only: Iterable[str] | None = None) -> None:
        if only is not None:
            self.name_patterns = Globs(only, "only")
            if not self.name_patterns.patterns:
                raise ValueError(f"only=[] would switch {self.policy_name} off")


class RefusingPolicy(Policy):
    """With `enforce=False` it records what it would have refused, and changes nothing."""

    needs = frozenset({"observe", "refuse"})

    def __init__(self, *, only: Iterable[str] | None = None, enforce: bool = True) -> None:
        super().__init__(only=only)
        if not isinstance(enforce, bool):
            raise TypeError(f"enforce must be True or False, not {enforce!r}")
        self.enforce = enforce
        if not enforce:
            self.needs = frozenset()

    def refuse(self, ctx: Context, refusal: Refusal) -> None:
        if self.enforce:
            raise refusal
        ctx.would_refuse(self.policy_name, refusal.reason)

"""Gives each call a deadline."""

from collections.abc import Iterable

from otelmw.core.context import Context
from otelmw.core.middleware import CallNext
from otelmw.policies.base import TOOLS_AND_MODELS, Layers, Policy, checked_layers, checked_seconds


class Timeout(Policy):
    """Fails a call, with all its chunks, that takes longer than `seconds`.

    An async call is cancelled. A thread cannot be stopped, so a sync call is abandoned.
    """

    needs = frozenset({"observe", "interrupt"})

    def __init__(
        self, seconds: float, *, layer: Layers = TOOLS_AND_MODELS, only: Iterable[str] | None = None
    ) -> None:
        super().__init__(only=only)
        self.layers = checked_layers(layer)
        self._seconds = checked_seconds("seconds", seconds)

    async def process(self, ctx: Context, call_next: CallNext) -> None:
        await ctx.within(self._seconds, call_next)

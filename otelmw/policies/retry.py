"""Repeats a failed call, with exponential backoff and jitter."""

import random
from collections.abc import Iterable
from time import monotonic
from typing import Any

from otelmw.core.context import Context
from otelmw.core.middleware import CallNext
from otelmw.policies import failures
from otelmw.policies.base import (
    TOOLS_AND_MODELS,
    Layers,
    Policy,
    checked_count,
    checked_layers,
    checked_seconds,
)
from otelmw.policies.failures import ResultTest

Condition = type[Exception] | ResultTest

_jitter = random.SystemRandom()  # workers that share a seed must not retry in step


class Retry(Policy):
    """Repeats the calls named in `only`, at most `attempts` times in all.

    `on` is exception types, functions that tell a result to repeat, or both. By default it is
    any exception or failed model reply that does not blame the request. The first wait is about
    `backoff` seconds and each later one twice as long, up to `max_backoff`. No attempt starts more
    than `max_seconds` after the first.
    """

    repeats = True
    needs = frozenset({"observe", "repeat"})

    def __init__(
        self,
        on: Condition | Iterable[Condition] | None = None,
        *,
        only: Iterable[str],
        attempts: int = 3,
        backoff: float = 0.2,
        max_backoff: float = 10,
        max_seconds: float = 60,
        layer: Layers = TOOLS_AND_MODELS,
    ) -> None:
        if only is None:
            raise TypeError("Retry needs only=[...], as not every call is safe to repeat")
        super().__init__(only=only)
        self.layers = checked_layers(layer)
        self._errors, self._tests = _conditions(on)
        self._attempts = checked_count("attempts", attempts)
        self._backoff = checked_seconds("backoff", backoff, allow_zero=True)
        self._max_backoff = checked_seconds("max_backoff", max_backoff, allow_zero=True)
        self._max_seconds = checked_seconds("max_seconds", max_seconds)
        self.holds_stream = bool(self._tests)

    async def process(self, ctx: Context, call_next: CallNext) -> None:
        latest = min(monotonic() + self._max_seconds, ctx.deadline or float("inf"))
        for attempt in range(1, self._attempts + 1):
            try:
                await call_next()
            except Exception as error:
                if not self._repeats_error(ctx, error):
                    raise
                if (pause := self._pause(ctx, attempt, failures.original(error), latest)) is None:
                    self._give_up(ctx, error)
                    raise
            else:
                if (ctx.outcome == "ok" and not self._tests) or not await self._repeats_result(ctx):
                    return
                if (pause := self._pause(ctx, attempt, ctx.result, latest)) is None:
                    return
            await ctx.sleep(pause)

    def _repeats_error(self, ctx: Context, error: Exception) -> bool:
        if ctx.state.get(self) is failures.original(error):
            self._give_up(ctx, error)
            return False
        return failures.has_failed(ctx) and failures.is_matching(ctx, self._errors)

    def _give_up(self, ctx: Context, error: Exception) -> None:
        """Tell the call around this one, so that nested calls do not multiply the attempts."""
        if ctx.parent is not None:
            ctx.parent.state[self] = failures.original(error)

    async def _repeats_result(self, ctx: Context) -> bool:
        if ctx.outcome not in ("ok", "failed"):
            return False
        if ctx.layer == "model" and failures.has_failed(ctx) and self._errors is None:
            return failures.is_matching(ctx, None)
        for test in self._tests:
            if await ctx.wait(test(ctx.result)):
                return True
        return False

    def _pause(self, ctx: Context, attempt: int, failure: object, latest: float) -> float | None:
        """The wait before the next attempt, or None if there may be none."""
        if attempt == self._attempts or ctx._engine.released:
            return None
        ceiling = min(self._backoff * 2.0 ** min(attempt - 1, 64), self._max_backoff)
        share = _jitter.uniform(0, 0.5)
        asked = failures.retry_after(failure)
        pause = ceiling * (1 - share) if asked is None else asked + ceiling * share
        return pause if monotonic() + pause < latest else None


def _conditions(on: Any) -> tuple[tuple[type[Exception], ...] | None, list[ResultTest]]:
    if on is None:
        return None, []
    listed = list(on) if isinstance(on, Iterable) and not isinstance(on, str) else [on]
    tests = [each for each in listed if callable(each) and not isinstance(each, type)]
    others = [each for each in listed if each not in tests]
    return (failures.checked_errors(others) if others or not tests else ()), tests

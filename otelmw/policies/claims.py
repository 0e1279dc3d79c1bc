"""One attempt's hold on a budget's account."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import Future
from random import SystemRandom
from time import monotonic
from typing import Any

from otelmw.core.context import Context
from otelmw.policies.estimates import Bounds
from otelmw.policies.stores.contract import Key, Ledger

_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 0.25
_jitter = SystemRandom()  # an application's own seeded sequence must not change


class Claim:
    #: What the attempt is expected to use at most, and what the request showed when that was set.
    amount = 0
    bounds: Bounds | None = None
    hold: Any = None

    def __init__(self, budget: object, ledger: Ledger, key: Key, cap: int) -> None:
        self.budget, self.ledger, self.key, self.cap = budget, ledger, key, cap

    def settle(self, cost: int) -> Future[None] | None:
        """Free the hold, and charge `cost`."""
        hold, self.hold = self.hold, None
        return None if hold is None else self.ledger.settle(hold, cost)


def pauses(ctx: Context, seconds: float) -> Iterator[float]:
    """The waits between tries at an account, until `seconds` or the call's own time are up."""
    end, pause = min(monotonic() + seconds, ctx.deadline or float("inf")), _FIRST_PAUSE
    while monotonic() + pause < end:
        yield _jitter.uniform(pause / 2, pause)
        pause = min(pause * 1.5, _LONGEST_PAUSE)

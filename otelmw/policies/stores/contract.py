"""What a store does. One in this process answers at once, and a remote one with a future."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

if TYPE_CHECKING:
    from otelmw.core.context import Context

Key = tuple[str | None, ...]
#: The parts of a limit's configuration that name its keys.
Label = tuple[Key, ...]
#: (calls, seconds) for each window that a call must fit.
Rate = tuple[tuple[int, int], ...]
Period = Literal["hour", "day", "month"]
#: Works out the most that a call with no bound could cost. None for any other call.
Worst = Callable[[], int] | None


class StoreUnavailable(ConnectionError):
    """A store could not be reached, did not answer in time, or refused the command."""


class Account(NamedTuple):
    """Amounts are nano-dollars or tokens."""

    spent: int
    held: int
    resets_in: float | None
    #: The part of `held` that stands for worst cases.
    padding: int = 0


class Windows(Protocol):
    """The times of recent calls."""

    def take(self, ctx: Context, key: Key, rate: Rate) -> tuple[Future[float] | float, Any]:
        """Count a call if it fits. Gives the seconds until it would, or 0, and a ticket."""

    def finish(self, ticket: Any, refund: bool) -> None:
        """End every call that got a ticket. With `refund`, it no longer counts."""


class Ledger(Protocol):
    """What is spent, and what is held for calls in flight."""

    def reserve(
        self, ctx: Context, key: Key, amount: int, cap: int, force: bool, worst: Worst = None
    ) -> tuple[Future[Account | None] | Account | None, Any]:
        """Hold `amount` if it fits or is forced. Gives the account unless it fits, and a hold.

        Of the calls that have a `worst` case, one at a time may overdraw. The rest hold that.
        """

    def settle(self, hold: Any, cost: int) -> Future[None] | None:
        """Free a hold and charge `cost`. It never fails: what cannot be done now is done later."""

    def read(self, key: Key) -> Future[Account] | Account: ...

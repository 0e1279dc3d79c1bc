"""Counts in this process. A full store refuses new keys, and never forgets a live one."""

from __future__ import annotations

import logging
from array import array
from bisect import bisect_right
from collections import OrderedDict
from concurrent.futures import Future
from datetime import UTC, datetime
from functools import cache
from math import inf
from time import monotonic, time
from typing import Any

from otelmw.core.locks import shared_lock
from otelmw.policies.stores.contract import Account, Key, Period, Rate, StoreUnavailable


class MemoryWindows:
    """`longest` is the longest window, in seconds, of any rate that will be asked for."""

    def __init__(self, longest: int, max_keys: int) -> None:
        self._longest = longest
        self._max_keys = max_keys
        # Least recently called first, so that idle keys are found without a search.
        self._logs: OrderedDict[Key, array[float]] = OrderedDict()
        self._sweep_at = 0.0

    def take(self, ctx: object, key: Key, rate: Rate) -> tuple[Future[float] | float, Any]:
        with shared_lock:
            now = monotonic()
            if now >= self._sweep_at:
                self._sweep(now)
            log = self._logs.get(key)
            if log is None:
                if len(self._logs) >= self._max_keys:
                    return _full(self._max_keys), None
                log = self._logs[key] = array("d", [now])
                return 0.0, (log, now)
            wait, count = 0.0, len(log)
            for calls, seconds in rate:
                if count >= calls:
                    wait = max(wait, log[-calls] + seconds - now)
            if wait:
                return wait, None
            log.append(now)
            self._logs.move_to_end(key)
            if log[count // 2] <= now - self._longest:  # seldom, as it moves the rest
                del log[: bisect_right(log, now - self._longest)]
            return 0.0, (log, now)

    def finish(self, ticket: tuple[array[float], float] | None, refund: bool) -> None:
        if refund and ticket is not None:
            log, taken_at = ticket
            with shared_lock:
                if taken_at in log:
                    log.remove(taken_at)

    def _sweep(self, now: float) -> None:
        self._sweep_at = now + self._longest
        while self._logs:
            log = next(iter(self._logs.values()))
            if log and log[-1] + self._longest > now:
                self._sweep_at = log[-1] + self._longest
                return
            self._logs.popitem(last=False)


class MemoryLedger:
    """With no period it never resets, as for one run."""

    def __init__(self, period: Period | None = None, max_keys: int = 1) -> None:
        self._period = period
        self._max_keys = max_keys
        self._spent: dict[Key, int] = {}
        self._held: dict[Key, int] = {}
        self._ends = inf if period is None else 0.0

    def reserve(
        self, ctx: object, key: Key, amount: int, cap: int, force: bool
    ) -> tuple[Future[Account | None] | Account | None, Any]:
        with shared_lock:
            if time() >= self._ends:
                self._start_period()
            spent = self._spent.get(key)
            if spent is None:
                if len(self._spent) >= self._max_keys:
                    return _full(self._max_keys), None
                spent = self._spent[key] = 0
            short = self.read(key) if spent + self._held.get(key, 0) + amount > cap else None
            if short and not force:
                return short, None
            if amount:
                self._held[key] = self._held.get(key, 0) + amount
            return short, (key, amount)

    def settle(self, hold: tuple[Key, int] | None, cost: int) -> None:
        if hold is None or not (cost or hold[1]):
            return
        key, amount = hold
        with shared_lock:
            if time() >= self._ends:
                self._start_period()
            self._spent[key] = self._spent.get(key, 0) + cost
            if amount and (others := self._held.pop(key) - amount):
                self._held[key] = others

    def read(self, key: Key) -> Account:
        with shared_lock:
            if (now := time()) >= self._ends:
                self._start_period()
            resets_in = None if self._period is None else self._ends - now
            return Account(self._spent.get(key, 0), self._held.get(key, 0), resets_in)

    def _start_period(self) -> None:
        """Holds carry over: a call is charged to the period in which it ends."""
        self._spent = {}
        self._ends = period_end(self._period, time())


def period_end(period: Period | None, now: float) -> float:
    if period == "month":
        today = datetime.fromtimestamp(now, UTC)
        years, month = divmod(today.month, 12)
        return datetime(today.year + years, month + 1, 1, tzinfo=UTC).timestamp()
    seconds = 3600 if period == "hour" else 86400
    return (now // seconds + 1) * seconds


def _full(max_keys: int) -> Future[Any]:
    refused: Future[Any] = Future()
    refused.set_exception(StoreUnavailable(_log_full_once(max_keys)))
    return refused


@cache
def _log_full_once(max_keys: int) -> str:
    message = f"a memory:// store holds {max_keys} live keys; use Redis or memory://?max_keys=N"
    logging.getLogger("otelmw").error(message)
    return message

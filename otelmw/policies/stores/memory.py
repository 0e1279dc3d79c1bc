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
from otelmw.policies.stores.contract import Account, Key, Period, Rate, StoreUnavailable, Worst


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
        self._padding: dict[Key, int] = {}
        self._may_overdraw: set[Key] = set()
        self._ends = inf if period is None else 0.0

    def reserve(
        self, ctx: object, key: Key, amount: int, cap: int, force: bool, worst: Worst = None
    ) -> tuple[Future[Account | None] | Account | None, Any]:
        with shared_lock:
            if time() >= self._ends:
                self._start_period()
            spent, held = self._spent.get(key, 0), self._held.get(key, 0)
            # A free call takes no room, unless it is given a cost as it runs.
            if not (spent or held) and len(self._spent) >= self._max_keys * (1 if amount else 2):
                return _full(self._max_keys), None
            overdraws = worst is not None and key not in self._may_overdraw
            padding = 0 if worst is None or overdraws else max(worst() - amount, 0)
            short = self.read(key) if spent + held + amount + padding > cap else None
            if short and not force:
                return short, None
            if amount or padding:
                self._spent.setdefault(key, 0)
                self._held[key] = held + amount + padding
            if overdraws:
                self._may_overdraw.add(key)
            elif padding:
                _add(self._padding, key, padding)
            return short, (key, amount + padding, padding, overdraws)

    def settle(self, hold: tuple[Key, int, int, bool], cost: int) -> None:
        key, held, padding, overdraws = hold
        if not (cost or held or overdraws):
            return
        with shared_lock:
            if time() >= self._ends:
                self._start_period()
            _add(self._held, key, -held)
            if overdraws:
                self._may_overdraw.discard(key)
            elif padding:
                _add(self._padding, key, -padding)
            if cost or key not in self._held:
                _add(self._spent, key, cost)

    def read(self, key: Key) -> Account:
        with shared_lock:
            if (now := time()) >= self._ends:
                self._start_period()
            resets_in = None if self._period is None else self._ends - now
            padding = self._padding.get(key, 0)
            return Account(self._spent.get(key, 0), self._held.get(key, 0), resets_in, padding)

    def _start_period(self) -> None:
        """Holds carry over: a call is charged to the period in which it ends."""
        self._spent = {}
        self._ends = period_end(self._period, time())


def _add(amounts: dict[Key, int], key: Key, change: int) -> None:
    """An amount of zero takes no room."""
    if total := amounts.pop(key, 0) + change:
        amounts[key] = total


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

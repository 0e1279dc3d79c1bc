"""Where limits keep their counts: this process, or Redis or Valkey."""

from __future__ import annotations

import re

from otelmw.policies.stores.contract import Label, Ledger, Period, StoreUnavailable, Windows
from otelmw.policies.stores.memory import MemoryLedger, MemoryWindows

__all__ = ["StoreUnavailable", "open_ledger", "open_windows"]

MAX_KEYS = 50_000
_MEMORY = re.compile(r"memory://(?:\?max_keys=([1-9][0-9]*))?")
_REMOTE = re.compile(r"(rediss?|valkeys?|((redis|valkey)\+)?unix)://")


def open_windows(url: str, label: Label, longest: int) -> Windows:
    if max_keys := _memory_size(url):
        return MemoryWindows(longest, max_keys)
    from otelmw.policies.stores.remote import RedisWindows

    return RedisWindows(url, label)


def open_ledger(url: str | None, label: Label, period: Period, hold_seconds: float) -> Ledger:
    if max_keys := _memory_size(url):
        return MemoryLedger(period, max_keys)
    from otelmw.policies.stores.remote import RedisLedger

    return RedisLedger(str(url), label, period, hold_seconds)


def _memory_size(url: object) -> int | None:
    """The most keys of a memory store, or None for a remote one."""
    if isinstance(url, str):
        if memory := _MEMORY.fullmatch(url):
            return int(memory[1] or MAX_KEYS)
        if _REMOTE.match(url):
            return None
    # The URL is not quoted, as it may hold a password.
    raise ValueError(
        "store must be 'memory://' (this process only; it takes ?max_keys=N), or a redis://,"
        " rediss://, valkey://, valkeys:// or unix:// URL that all workers share"
    )

"""Closes sync streams that were dropped unread.

A finaliser can run under any lock, so closing there could deadlock. It only enqueues.
"""

from __future__ import annotations

import atexit
import functools
import logging
import os
import threading
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue

pending: deque[Callable[[], None]] = deque()
_wake_up: SimpleQueue[None] = SimpleQueue()
_log = logging.getLogger("otelmw")


def abandon(close: Callable[[], None]) -> None:
    """Safe in a finaliser: it takes no lock."""
    pending.append(close)
    _wake_up.put(None)


def close_abandoned() -> None:
    """Close what is waiting, and give the closer a moment to end the one that it has begun."""
    close_pending()
    if (busy := _closer_lock(os.getpid())).acquire(timeout=1):
        busy.release()


def close_pending() -> None:
    while True:
        try:
            close = pending.popleft()
        except IndexError:
            return
        try:
            close()
        except Exception as error:  # noqa: BLE001 - as in any finaliser, no caller is left to tell
            _log.warning("Closing an abandoned stream raised %s", type(error).__name__)


def ensure_closer() -> None:
    _start_closer(os.getpid())


@functools.cache
def _closer_lock(pid: int) -> threading.RLock:
    return threading.RLock()


@functools.cache
def _start_closer(pid: int) -> None:
    """Keyed by process, since a forked child has none of its parent's threads."""

    def serve() -> None:
        while True:
            _wake_up.get()
            with _closer_lock(pid):
                close_pending()

    threading.Thread(target=serve, name="otelmw-streams", daemon=True).start()
    atexit.register(close_abandoned)

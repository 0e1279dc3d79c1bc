"""The ways a process ends, and a last flush on each."""

import atexit
import logging
import multiprocessing.util
import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from types import FrameType

from otelmw.telemetry.export import Export, flush_all
from otelmw.telemetry.in_flight import record_in_flight

_ROUNDS = 5
_ROUND_SECONDS = 2.0
_log = logging.getLogger("otelmw")


def flush_before_exit(exports: Sequence[Export], undo: ExitStack) -> None:
    def flush(was_whole: bool = True) -> None:
        if not (_drain(exports) and was_whole):
            _log.warning("Exiting with telemetry that did not reach the collector")

    def on_sigterm(number: int, frame: FrameType | None) -> None:
        was_whole = _drain(exports)  # first, since calls on other threads may end meanwhile
        if signal.getsignal(number) is on_sigterm and os.getpid() != 1:
            # On a thread, since the code that the signal has interrupted may hold a lock.
            recording = threading.Thread(target=record_in_flight, daemon=True)
            recording.start()
            recording.join(_ROUND_SECONDS)
        flush(was_whole)
        # An application's later handler may chain to this one. Then the exit is its decision.
        if _swap_sigterm(on_sigterm, signal.SIG_DFL):
            signal.raise_signal(number)
            signal.signal(number, on_sigterm)  # still here: the kernel spares process 1

    atexit.register(flush)
    undo.callback(atexit.unregister, flush)
    # A `multiprocessing` child skips `atexit`, and runs these finalisers instead.
    multiprocessing.util.register_after_fork(on_sigterm, lambda _: _at_child_exit(flush))
    if multiprocessing.parent_process():
        _at_child_exit(flush)
    _swap_sigterm(signal.SIG_DFL, on_sigterm)
    undo.callback(_swap_sigterm, on_sigterm, signal.SIG_DFL)


def _drain(exports: Sequence[Export]) -> bool:
    """Wait another round only if the last one delivered something."""
    for _ in range(_ROUNDS):
        before = _delivered(exports)
        if flush_all(exports, 0 if _just_timed_out(exports) else _ROUND_SECONDS):
            return True
        if _delivered(exports) == before:
            break
    return False


def _just_timed_out(exports: Sequence[Export]) -> bool:
    """A flush just before, such as the application's, counts as a round: waits do not add up."""
    waits = [queue.waited_in_vain for export in exports if (queue := export.queue)]
    now = time.monotonic()
    return all(ended - began > _ROUND_SECONDS / 2 and now - ended < 1 for began, ended in waits)


def _delivered(exports: Sequence[Export]) -> int:
    return sum(queue.delivered for export in exports if (queue := export.queue))


def _at_child_exit(flush: Callable[[], object]) -> None:
    multiprocessing.util.Finalize(None, flush, exitpriority=0)


def _swap_sigterm(expected: object, handler: "signal._HANDLER") -> bool:
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGTERM) is not expected:
        return False
    signal.signal(signal.SIGTERM, handler)
    return True

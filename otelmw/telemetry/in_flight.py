"""Records the calls that are still under way when the process is about to die."""

import copy
import gc
from time import perf_counter
from typing import Any

from otelmw.core.context import Context

# A forked child inherits its parent's open calls, which are the parent's to record.
_forked_at = 0.0


def note_fork() -> None:
    global _forked_at
    _forked_at = perf_counter()


def record_in_flight() -> None:
    """Record each as `cancelled`, the innermost first.

    They are found by the garbage collector. A list of them would cost every call time, and keep
    dropped tasks and streams alive.
    """
    calls = [each for each in gc.get_objects() if _is_open(each)]
    for ctx in sorted(calls, key=lambda ctx: ctx._engine.started, reverse=True):
        engine, cut_off = ctx._engine, copy.copy(ctx)  # its own thread may still be running it
        probe, engine.probe = engine.probe, _Recorded()
        if not engine.ended:
            cut_off.outcome, cut_off.reason = "cancelled", None
            if ctx.layer == "model" and engine.running:
                cut_off.unpriced, engine.unpriced = "no_usage", engine.unpriced + 1
            engine.duration = perf_counter() - engine.started
            probe.end(cut_off)


def _is_open(ctx: Any) -> bool:
    if not issubclass(type(ctx), Context):  # `isinstance` would run the code of lazy proxies
        return False
    engine: Any = getattr(ctx, "_engine", None)
    return getattr(engine, "started", -1) > _forked_at and not engine.ended and not engine.outer


class _Recorded:
    """The telemetry of a call that has its record already."""

    def start(self, ctx: Any) -> None:
        pass

    leave = take_over = attempted = end = start

"""The one place where a fault in telemetry is logged and counted, so that no caller sees it."""

import functools
import logging
import traceback
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from otelmw.telemetry.metrics import Metrics, metrics_for

P = ParamSpec("P")
R = TypeVar("R")

_log = logging.getLogger("otelmw")
_logged: set[tuple[str, str]] = set()


def report(component: str, error: Exception, metrics: Metrics) -> None:
    metrics.fault(component)
    kind = type(error).__name__
    if (component, kind) not in _logged:
        _logged.add((component, kind))
        # The exception's message may quote a prompt or a result, so only its place is logged.
        *_, (frame, line) = traceback.walk_tb(error.__traceback__)
        _log.error(
            "%s failed with %s at %s:%d; repeats are counted in otelmw_internal_errors_total",
            *(component, kind, frame.f_code.co_filename, line),
        )


def contained(
    component: str, metrics: Metrics | None = None
) -> Callable[[Callable[P, R]], Callable[P, R | None]]:
    """Report what a function raises, by default in the default registry, and return None."""

    def decorate(function: Callable[P, R]) -> Callable[P, R | None]:
        @functools.wraps(function)
        def guarded(*args: P.args, **kwargs: P.kwargs) -> R | None:
            try:
                return function(*args, **kwargs)
            except Exception as error:  # noqa: BLE001
                report(component, error, metrics or metrics_for(None))
                return None

        return guarded

    return decorate

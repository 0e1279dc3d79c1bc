"""The one place where a fault in telemetry is caught, logged and counted."""

import functools
import logging
import traceback
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, TypeVar

from otelmw.telemetry.metrics import metrics_for

P = ParamSpec("P")
R = TypeVar("R")

_log = logging.getLogger("otelmw")
_logged: set[tuple[str, str]] = set()


def contain(
    steps: Mapping[str, Callable[[Any], Any]], count: Callable[[str], None]
) -> Callable[[Any], Any]:
    """One function that runs every component's step, even if an earlier one raises."""
    ordered = tuple(steps.items())

    def run(subject: Any) -> Any:
        result = None
        for component, step in ordered:
            try:
                result = step(subject)
            except Exception as error:  # noqa: BLE001
                count(component)
                _log_once(component, error)
        return result

    return run


def contained(component: str) -> Callable[[Callable[P, R]], Callable[P, R | None]]:
    """Contain a function that serves the whole process. Faults count in the default registry."""
    run = contain({component: lambda work: work()}, lambda name: metrics_for(None).fault(name))

    def decorate(function: Callable[P, R]) -> Callable[P, R | None]:
        @functools.wraps(function)
        def guarded(*args: P.args, **kwargs: P.kwargs) -> Any:
            return run(lambda: function(*args, **kwargs))

        return guarded

    return decorate


def _log_once(component: str, error: Exception) -> None:
    kind = type(error).__name__
    if (component, kind) not in _logged:
        _logged.add((component, kind))
        # The exception's message may quote a prompt or a result, so only its place is logged.
        *_, (frame, line) = traceback.walk_tb(error.__traceback__)
        _log.error(
            "%s failed with %s at %s:%d; repeats are counted in otelmw_internal_errors_total",
            *(component, kind, frame.f_code.co_filename, line),
        )

"""Which failures of a call a policy acts on, and how long they ask it to wait."""

import math
import time
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import Any

from otelmw.core.context import Context
from otelmw.core.signals import Recovered, Refusal
from otelmw.core.statuses import http_status

ErrorTypes = type[Exception] | Iterable[type[Exception]]
ResultTest = Callable[[Any], object]

# Every other 4xx status says that the request itself is wrong.
_PASSING_CLIENT_ERRORS = (408, 409, 425, 429)


def checked_errors(on: Any) -> tuple[type[Exception], ...]:
    kinds = tuple(on) if isinstance(on, Iterable) and not isinstance(on, str) else (on,)
    if not kinds or not all(isinstance(k, type) and issubclass(k, Exception) for k in kinds):
        raise TypeError(f"on must be one or more exception types, not {on!r}")
    return kinds


def has_failed(ctx: Context) -> bool:
    """The operation failed by itself: it was not refused, paused, cancelled or aborted."""
    return (
        ctx.outcome == "failed"
        and ctx._engine.latched is None
        and not isinstance(ctx.error, Refusal)
    )


def original(error: BaseException) -> BaseException:
    """The exception that `RecoverErrors` has replaced, so that policies work in either order."""
    return (error.__cause__ or error) if isinstance(error, Recovered) else error


def matches(error: BaseException, kinds: tuple[type[Exception], ...] | None) -> bool:
    """With no `kinds`, any error that is not an HTTP reply blaming the request."""
    error = original(error)
    if kinds is not None:
        return isinstance(error, kinds)
    return _may_pass(http_status(error))


def is_matching(ctx: Context, kinds: tuple[type[Exception], ...] | None) -> bool:
    """`matches`, for a call that has failed: by an exception, a value or the provider's reply."""
    reply = ctx._engine.reply
    if kinds is None and reply is not None and reply.failure:
        return _may_pass(reply.failure)
    return kinds is None if ctx.error is None else matches(ctx.error, kinds)


def _may_pass(status: int | None) -> bool:
    return status is None or status >= 500 or status in _PASSING_CLIENT_ERRORS


def retry_after(failure: object) -> float | None:
    """The seconds that an exception or a response asks for, if it says."""
    response = getattr(failure, "response", None)
    found = getattr(response, "headers", None) or getattr(failure, "headers", None)
    items = found.items() if isinstance(found, Mapping) or hasattr(found, "get_all") else ()  # type: ignore[union-attr]
    headers = {str(name).lower(): value for name, value in items}
    for hint, scale in (
        (headers.get("retry-after-ms"), 0.001),
        (headers.get("retry-after"), 1),
        (getattr(failure, "retry_after", None), 1),
    ):
        if (seconds := _seconds(hint)) is not None and not math.isnan(seconds):
            return max(seconds * scale, 0)
    cause = getattr(failure, "__cause__", None)  # a host may raise its own error for the client's
    return retry_after(cause) if hasattr(cause, "response") else None


def _seconds(hint: Any) -> float | None:
    if isinstance(hint, timedelta):
        return hint.total_seconds()
    if isinstance(hint, datetime):
        return hint.replace(tzinfo=hint.tzinfo or UTC).timestamp() - time.time()
    for parse in (float, lambda text: _seconds(parsedate_to_datetime(text))):
        try:
            return parse(str(hint))
        except (ValueError, OverflowError):
            continue
    return None

"""Keeps a client's HTTP attempts inside the deadline of their call."""

from __future__ import annotations

from time import monotonic
from typing import Any

import httpx2

from otelmw.core import waiting
from otelmw.core.request import CURRENT

# The deadline must strike first, so that the caller gets `TimedOut` and not the client's error.
_GRACE_SECONDS = 0.05


def keep_deadlines(client: Any) -> None:
    if not isinstance(client._prepare_options, _BeforeEachAttempt):
        client._prepare_options = _BeforeEachAttempt(client)


class _BeforeEachAttempt:
    """A blocking call is left behind at its deadline, and would otherwise go on retrying."""

    def __init__(self, client: Any) -> None:
        self._client, self._prepare = client, client._prepare_options

    def __call__(self, options: Any) -> Any:
        ctx = CURRENT.get()
        if ctx is not None and ctx.deadline is not None and ctx.native is self._client:
            left = ctx.deadline - monotonic()
            if left <= 0:
                raise waiting.timed_out()
            is_given = options.timeout or options.timeout is None
            timeout = options.timeout if is_given else self._client.timeout
            options.timeout = _at_most(timeout, left + _GRACE_SECONDS)
        return self._prepare(options)


def _at_most(timeout: Any, seconds: float) -> httpx2.Timeout:
    limits = (timeout if hasattr(timeout, "as_dict") else httpx2.Timeout(timeout)).as_dict()
    return httpx2.Timeout(
        **{phase: min(limit or seconds, seconds) for phase, limit in limits.items()}
    )

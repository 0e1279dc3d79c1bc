"""The format of an audit record, version 1."""

import functools
import logging
import time
from collections.abc import Callable
from typing import Any, Protocol

from opentelemetry.trace import INVALID_SPAN

from otelmw.core.context import Context
from otelmw.core.signals import ERROR_OUTCOMES, OUTCOMES
from otelmw.core.text import exportable

VERSION = 1
LEVELS: dict[str | None, int] = {
    outcome: logging.WARNING if outcome in ERROR_OUTCOMES else logging.INFO for outcome in OUTCOMES
}
#: OpenTelemetry's name for each level.
SEVERITIES = {logging.INFO: "INFO", logging.WARNING: "WARN"}
_SIZED = str, bytes, list, tuple, dict, set


class Ids(Protocol):
    """A span's context, or a light span."""

    @property
    def trace_id(self) -> int: ...
    @property
    def span_id(self) -> int: ...
    @property
    def trace_flags(self) -> int: ...


class Entry:
    """What is noted of a call as it ends. Its line is made only when a destination asks.

    The sender's thread makes a batch of lines several times faster than each caller makes one.
    """

    __slots__ = ("_facts", "_line", "ids", "level", "nanoseconds")

    def __init__(self, ctx: Context, level: int, arguments: dict[str, Any] | None) -> None:
        engine, result = ctx._engine, ctx.result
        request, span = engine.request, engine.span or INVALID_SPAN
        self.nanoseconds, self.level, self._line = time.time_ns(), level, b""
        self.ids: Ids = span if engine.is_light else span.get_span_context()  # type: ignore[assignment]
        self._facts = (
            ctx.correlation_id,
            ctx.call_id and exportable(ctx.call_id),
            request.tenant_label,
            request.identity.user,
            ctx.agent,
            ctx.layer,
            ctx.name,
            ctx.outcome,
            ctx.policy,
            ctx.reason,
            ctx.executed,
            engine.unenforced,
            engine.duration,
            ctx.cost,
            # Characters, bytes or items: serialising a result to weigh it would cost as it grows.
            len(result) if isinstance(result, _SIZED) else None,
            arguments,
        )

    def line(self) -> bytes:
        """JSON in ASCII, so that no text from a user can break a line or steer a terminal."""
        if not self._line:
            self._line = _encoder()(self._record(*self._facts), ensure_ascii=True, fallback=str)
        return self._line

    def _record(
        self,
        correlation_id: str,
        call_id: str | None,
        tenant: str,
        user: str | None,
        agent: str,
        layer: str,
        name: str,
        outcome: str | None,
        policy: str | None,
        reason: str | None,
        executed: bool,
        unenforced: tuple[tuple[str, str], ...],
        seconds: float,
        cost: float | None,
        size: int | None,
        arguments: dict[str, Any] | None,
    ) -> dict[str, Any]:
        second, microsecond = divmod(self.nanoseconds // 1000, 1_000_000)
        trace_id, span_id = self.ids.trace_id, self.ids.span_id
        return {
            "version": VERSION,
            "time": _time_format(second) % microsecond,
            "trace_id": trace_id.to_bytes(16).hex() if trace_id else None,
            "span_id": span_id.to_bytes(8).hex() if span_id else None,
            "correlation_id": exportable(correlation_id),
            "call_id": call_id,
            "tenant": tenant or None,
            "user": user and exportable(user),
            "agent": exportable(agent) or None,
            "layer": layer,
            "name": exportable(name),
            "outcome": outcome,
            "policy": policy and exportable(policy),
            "reason": reason and exportable(reason),
            "executed": executed,
            "would_refuse": unenforced and list(map(_refusal, unenforced)),
            "duration_seconds": round(seconds * 1e6) / 1e6,
            # A run's cost repeats its calls', so it has its own key and `cost_usd` can be summed.
            "cost_usd": None if layer == "agent" else cost,
            "run_cost_usd": cost if layer == "agent" else None,
            "result_size": size,
            "arguments": arguments or {},
        }


def _refusal(unenforced: tuple[str, str]) -> dict[str, str]:
    return dict(zip(("policy", "reason"), map(exportable, unenforced), strict=True))


@functools.lru_cache(maxsize=1)
def _time_format(since_epoch: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S.%%06d+00:00", time.gmtime(since_epoch))


@functools.cache
def _encoder() -> Callable[..., bytes]:
    from pydantic_core import to_json  # late, so that only a process with an audit trail loads it

    return to_json

"""Stops calling what keeps failing, and tries it again after a rest."""

import threading
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from time import monotonic
from typing import Any

from otelmw.core import outcomes
from otelmw.core.context import Context, ToolContext
from otelmw.core.middleware import Ability, CallNext
from otelmw.core.signals import Denied, Layer, Signal
from otelmw.policies.base import (
    TOOLS_AND_MODELS,
    Layers,
    RefusingPolicy,
    checked_count,
    checked_layers,
    checked_seconds,
    require_function,
)
from otelmw.policies.failures import ErrorTypes, checked_errors, has_failed, is_matching, matches
from otelmw.tools.tool import Tool

MAX_CIRCUITS = 4096


@dataclass(slots=True)
class _Circuit:
    failures: int = 0
    open_until: float | None = None
    probe: Context | None = None


class CircuitBreaker(RefusingPolicy):
    """After `failures` failures in a row, a tool or model rests for `reset_after` seconds.

    Then one call probes it. Meanwhile calls are denied, or go to `fallback`: a tool that takes
    the same arguments and itself runs through the pipeline.
    """

    def __init__(
        self,
        failures: int = 5,
        *,
        reset_after: float = 30,
        fallback: Callable[..., Any] | None = None,
        on: ErrorTypes | None = None,
        layer: Layers | None = None,
        only: Iterable[str] | None = None,
        enforce: bool = True,
    ) -> None:
        super().__init__(only=only, enforce=enforce)
        require_function("fallback", fallback, "the tool's arguments")
        # `only` may name a model, whose circuit must open though a fallback cannot answer for it.
        default: Layers = TOOLS_AND_MODELS if fallback is None or only is not None else "tool"
        self.layers = checked_layers(default if layer is None else layer)
        if fallback is not None and layer is not None and self.layers != {"tool"}:
            raise ValueError("a fallback is a tool, so it needs layer='tool'")
        self._threshold = checked_count("failures", failures)
        self._rest = checked_seconds("reset_after", reset_after)
        self._errors = None if on is None else checked_errors(on)
        self._fallback = None if fallback is None else Tool(fallback)
        # Only what is failing has an entry. Re-entrant, as garbage collection can end a call.
        self._circuits: dict[Hashable, _Circuit] = {}
        self._lock = threading.RLock()

    def needs_at(self, layer: Layer) -> frozenset[Ability]:
        answers = self.enforce and self._fallback is not None and layer == "tool"
        return self.needs | {"replace"} if answers else self.needs

    async def process(self, ctx: Context, call_next: CallNext) -> None:
        if self._fallback is not None and ctx._engine.definition is self._fallback:
            return await call_next()
        key = ctx.layer, ctx.provider, ctx.name
        if key in self._circuits and (wait := self._wait(key, ctx)) is not None:
            if self.enforce and self._fallback is not None and isinstance(ctx, ToolContext):
                return await _answer_with(self._fallback, ctx)
            message = f"It has failed repeatedly. Try again in {max(round(wait), 1)} s."
            self.refuse(ctx, Denied("circuit_open", message, retry_after=wait))
            return await call_next()
        try:
            await call_next()
        finally:
            self._record(key, ctx)

    def _wait(self, key: Hashable, ctx: Context) -> float | None:
        """Seconds until the next probe, or None if this call may run."""
        with self._lock:
            circuit = self._circuits.get(key)
            if circuit is None or circuit.open_until is None:
                return None
            wait = circuit.open_until - monotonic()
            if wait > 0 or circuit.probe is not None:
                return wait if wait > 0 else self._rest
            circuit.probe = ctx
            return None

    def _record(self, key: Hashable, ctx: Context) -> None:
        failed = self._counts(ctx)
        if not failed and key not in self._circuits:
            return
        with self._lock:
            circuit = self._circuits.get(key) or _Circuit()
            if circuit.open_until is not None and circuit.probe is not ctx:
                return  # it started before the circuit opened
            circuit.probe = None
            if failed:
                self._count_failure(key, circuit)
            elif ctx.outcome == "ok" and ctx.executed:
                self._circuits.pop(key, None)

    def _count_failure(self, key: Hashable, circuit: _Circuit) -> None:
        circuit.failures += 1
        if circuit.failures >= self._threshold:
            circuit.open_until = monotonic() + self._rest
        self._circuits.pop(key, None)
        self._circuits[key] = circuit
        if len(self._circuits) > MAX_CIRCUITS:
            del self._circuits[next(iter(self._circuits))]

    def _counts(self, ctx: Context) -> bool:
        if not ctx.executed:
            return False
        if ctx.outcome == "cancelled":  # which is how a Timeout further out looks from here
            is_late = ctx.deadline is not None and monotonic() >= ctx.deadline
            return is_late and matches(TimeoutError(), self._errors)
        return has_failed(ctx) and is_matching(ctx, self._errors)


async def _answer_with(fallback: Tool, ctx: ToolContext) -> None:
    call = fallback.requested(ctx._engine.plan, ctx.arguments, ctx.call_id)
    try:
        ctx.result = await fallback.run(call, ctx._engine.is_async)
    except Exception as error:
        ctx.executed = call.executed  # the model must hear that there may have been an effect
        if not isinstance(error, Signal):
            outcomes.raised(ctx, error, None)  # the tool's failure, not a crash of this policy
        raise
    ctx.mark(call.outcome or "ok", call.reason)

"""Caps on the calls of one run."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Mapping

from otelmw.core.context import Context, ToolContext
from otelmw.core.locks import shared_lock
from otelmw.core.middleware import CallNext
from otelmw.core.signals import Denied, Layer
from otelmw.policies.base import RefusingPolicy, checked_count
from otelmw.policies.scopes import by_tenant, run_share, unkeyed, will_resume

#: By the name of a cap, or by the fingerprint of a call.
Counts = dict[str | bytes, int]

_LAYER_OF: dict[str, Layer] = {"tool_calls": "tool", "model_calls": "model", "identical": "tool"}


class CallLimit(RefusingPolicy):
    """Caps a run's tool calls and model calls, those of its sub-agents included.

    `identical` is how often a run may call one tool with the same arguments. `overrides` maps
    tenants to other caps, as in `{"acme": {"tool_calls": 50}}`.
    """

    def __init__(
        self,
        *,
        tool_calls: int | None = None,
        model_calls: int | None = None,
        identical: int | None = None,
        overrides: Mapping[str, Mapping[str, int]] | None = None,
        only: Iterable[str] | None = None,
        enforce: bool = True,
    ) -> None:
        super().__init__(only=only, enforce=enforce)
        given = {"tool_calls": tool_calls, "model_calls": model_calls, "identical": identical}
        self._caps = _checked("CallLimit", {k: cap for k, cap in given.items() if cap is not None})
        self._overrides = by_tenant(overrides, lambda *own: self._caps | _checked(*own))
        every = (self._caps, *self._overrides.values())
        self.layers = frozenset(_LAYER_OF[name] for caps in every for name in caps)

    async def process(self, ctx: Context, call_next: CallNext) -> None:
        if ctx.attempts:  # a retry of a call that has been counted
            return await call_next()
        if (run := ctx._engine.caller) is None:
            self.refuse(ctx, unkeyed("run"))
            return await call_next()
        counts: Counts = run.state.get(self) or run_share(self, run, dict)
        caps = self._caps_of(ctx)
        if (reached := _take(counts, caps)) is not None:
            self.refuse(ctx, _refusal(ctx, reached, caps[reached]))
        try:
            await call_next()
        finally:
            if reached is None and will_resume(ctx):
                with shared_lock:
                    for key in caps:
                        counts[key] -= 1

    def _caps_of(self, ctx: Context) -> Counts:
        """Each count that this call adds to, with its cap."""
        own = self._overrides.get(ctx.identity.tenant, self._caps)
        total = "tool_calls" if ctx.layer == "tool" else "model_calls"
        caps: Counts = {total: own[total]} if total in own else {}
        if "identical" in own and isinstance(ctx, ToolContext):
            caps[_fingerprint(ctx)] = own["identical"]
        return caps


def _take(counts: Counts, caps: Counts) -> str | bytes | None:
    """Add one to each count, or else to none and name the one that is at its cap."""
    with shared_lock:
        for key, cap in caps.items():
            if counts.get(key, 0) >= cap:
                return key
        for key in caps:
            counts[key] = counts.get(key, 0) + 1
    return None


def _fingerprint(ctx: ToolContext) -> bytes:
    try:
        text = json.dumps([ctx.name, ctx.arguments], sort_keys=True, default=repr)
    except (TypeError, ValueError):  # keys that are not text, or a cycle
        text = ascii([ctx.name, ctx.arguments])
    return hashlib.blake2b(text.encode(), digest_size=16).digest()


def _refusal(ctx: Context, reached: str | bytes, cap: int) -> Denied:
    if isinstance(reached, bytes):
        message = "This run has made this same call too often. Do not repeat it."
        return Denied("repeated_call", message)
    return Denied("too_many_calls", f"This run has reached its limit of {cap} {ctx.layer} calls.")


def _checked(what: str, caps: Mapping[str, int]) -> dict[str, int]:
    if not isinstance(caps, Mapping) or not caps or not caps.keys() <= _LAYER_OF.keys():
        raise ValueError(f"{what} needs one or more of {', '.join(_LAYER_OF)}, not {caps!r}")
    # `identical` counts the first call too.
    return {name: checked_count(name, cap, int(name == "identical")) for name, cap in caps.items()}

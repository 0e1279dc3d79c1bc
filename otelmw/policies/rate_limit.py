"""Calls in a moving window."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from math import ceil

from otelmw.core.context import Context
from otelmw.core.middleware import CallNext
from otelmw.core.signals import LAYERS, Denied, Layer
from otelmw.policies.scopes import Scope, by_tenant, unkeyed, will_resume
from otelmw.policies.stored_limit import OnStoreError, StoredLimit
from otelmw.policies.stores import open_windows
from otelmw.policies.stores.contract import Rate

_NO_TIME = re.compile(r"(/|per)\s*0+(?!\d)", re.IGNORECASE)  # `limits` reads 0 minutes as 1
_MAX_CALLS = 10**15
_MAX_SECONDS = 10 * 366 * 86400


class RateLimit(StoredLimit):
    """Admits at most `rate`, such as "10/minute" or "5/second; 100/hour", in any such span of time.

    `layer` is "tool", or "model" if `per` names the model. `overrides` maps tenants to rates.
    """

    def __init__(
        self,
        rate: str,
        *,
        per: str | Iterable[str],
        store: str,
        layer: Layer | None = None,
        overrides: Mapping[str, str] | None = None,
        on_store_error: OnStoreError = "deny",
        name: str | None = None,
        only: Iterable[str] | None = None,
        enforce: bool = True,
    ) -> None:
        super().__init__(Scope(per), name, on_store_error, only, enforce)
        layer = _checked_layer(layer, self._scope)
        self.layers = frozenset({layer})
        self._charges_callers = "agent" in self._scope.fields and layer != "agent"
        self._rate = _parsed("rate", rate)
        self._overrides = by_tenant(overrides, _parsed, self._scope)
        rates = (self._rate, *self._overrides.values())
        longest = max(seconds for windows in rates for _, seconds in windows)
        self._windows = open_windows(store, (("rate", layer), *self._label), longest)

    async def process(self, ctx: Context, call_next: CallNext) -> None:
        key = self._scope.key(ctx)
        if not all(key) and (field := self._scope.lacks(key)):
            self.refuse(ctx, unkeyed(field))
            return await call_next()
        rate = self._overrides.get(ctx._engine.request.identity.tenant, self._rate)
        keys = (key, *self._scope.keys_of_callers(ctx, key)) if self._charges_callers else (key,)
        tickets, admitted = [], False
        try:
            for key in keys:
                wait, ticket = self._windows.take(ctx, key, rate)
                tickets.append(ticket)
                if wait and (seconds := await self._answer(ctx, wait)):
                    message = f"Too many calls. Try again in {ceil(seconds)} s."
                    self.refuse(ctx, Denied("rate_limited", message, retry_after=seconds))
            admitted = True
            await call_next()
        finally:
            for ticket in tickets:
                self._windows.finish(ticket, not admitted or will_resume(ctx))


def _checked_layer(layer: Layer | None, scope: Scope) -> Layer:
    if layer is None:
        return "model" if "model" in scope.fields else "tool"
    if layer not in LAYERS:
        raise ValueError(f"layer must be one of {', '.join(LAYERS)}, not {layer!r}")
    for field in ("tool", "model"):
        if field in scope.fields and layer != field:
            raise ValueError(f"per={field!r} needs layer={field!r}, not {layer!r}")
    return layer


def _parsed(what: str, text: str) -> Rate:
    import limits

    try:
        items = limits.parse_many(text)
    except ValueError:
        raise ValueError(f"{what} must read like '10/minute', not {text!r}") from None
    rate = tuple(sorted({(item.amount, item.get_expiry()) for item in items}))
    in_range = all(0 < calls <= _MAX_CALLS and seconds <= _MAX_SECONDS for calls, seconds in rate)
    if not in_range or _NO_TIME.search(text):
        raise ValueError(f"{what} must allow 1 to 10**15 calls in at most ten years, not {text!r}")
    return rate

"""What a call reserves and is charged, in whole tokens or whole nano-dollars."""

from __future__ import annotations

from typing import Any

from otelmw.core.context import Context, ModelContext
from otelmw.core.signals import Denied, Layer
from otelmw.core.usage import checked_amount
from otelmw.policies.base import checked_count
from otelmw.policies.estimates import estimate

_NANO = 10**9
_MAX_USD = 2.0**63


class Tokens:
    unit = "tokens"
    layers: frozenset[Layer] = frozenset({"model"})

    def __init__(self, output_allowance: int) -> None:
        self._allowance = output_allowance

    def checked(self, what: str, cap: Any) -> int:
        is_whole = isinstance(cap, float) and cap.is_integer()
        return checked_count(what, int(cap) if is_whole else cap, least=0)

    def reservation(self, ctx: Context) -> int:
        return estimate(ctx, self._allowance).total_tokens if isinstance(ctx, ModelContext) else 0

    def charge(self, ctx: Context, reserved: int) -> int:
        """For an attempt that ran."""
        if ctx.usage is None:
            was_turned_away = ctx.unpriced is None and ctx.cost is None
            return 0 if was_turned_away else reserved
        used = ctx.usage.total_tokens
        return max(used, reserved) if ctx.unpriced == "no_usage" else used

    def shown(self, amount: int) -> float:
        return amount

    def text(self, amount: int) -> str:
        return f"{amount} tokens"


class Dollars:
    unit = "usd"
    layers: frozenset[Layer] = frozenset({"model", "tool"})

    def __init__(self, output_allowance: int) -> None:
        self._allowance = output_allowance

    def checked(self, what: str, cap: Any) -> int:
        return round(checked_amount(what, cap) * _NANO)

    def reservation(self, ctx: Any) -> int:
        """A model that has no price is denied. A tool that has none is free."""
        if ctx.layer == "model":
            if (usd := ctx.quote(estimate(ctx, self._allowance))) is None:
                message = "This model has no known price. Give it one in Pipeline(prices=...)."
                raise Denied("unknown_model", message)
        else:
            usd = ctx.quote()
        return round(usd * _NANO) if usd else 0

    def charge(self, ctx: Context, reserved: int) -> int:
        """For an attempt that ran. A figure that is missing or absurd costs the reservation."""
        usd = ctx.cost
        if usd is None:
            is_unknown = ctx.outcome != "paused" if ctx.layer == "tool" else ctx.unpriced
            return reserved if is_unknown else 0
        if not 0 <= usd < _MAX_USD:
            return reserved
        return max(round(usd * _NANO), reserved) if ctx.unpriced else round(usd * _NANO)

    def shown(self, amount: int) -> float:
        return amount / _NANO

    def text(self, amount: int) -> str:
        return f"${amount / _NANO:.6g}"


Meter = Tokens | Dollars

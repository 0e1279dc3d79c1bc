"""What a call reserves and is charged, in whole tokens or whole nano-dollars."""

from __future__ import annotations

from typing import Any

from otelmw.core.context import Context, ModelContext
from otelmw.core.signals import Denied, Layer
from otelmw.core.usage import Usage, checked_amount
from otelmw.policies.base import checked_count
from otelmw.policies.estimates import Bounds, estimate
from otelmw.policies.stores.contract import Worst

_NANO = 10**9
_MAX_USD = 2.0**63
#: Where the catalogue lists no context window, and for output, of which it lists no maximum.
_MAX_INPUT, _MAX_OUTPUT = 1_000_000, 131_072
#: Nano-dollars for an input and an output token of a model that only its reply will name.
_STAND_IN = 2_500, 10_000
_ENDLESS = 10**18
_AUDIO_SECONDS = 600


def _worst(ctx: ModelContext, likely: Usage, bounds: Bounds, hides_input: bool) -> Usage:
    window = ctx._engine.plan.pricing.context_window(ctx) or _MAX_INPUT
    more = min(window, _MAX_OUTPUT) * bounds.choices if bounds.output is None else 0
    worst = Usage(likely.input_tokens + window * hides_input, max(likely.output_tokens, more))
    worst.service_tier, worst.speed = likely.service_tier, likely.speed
    worst.inference_geo = likely.inference_geo
    return worst


class Tokens:
    unit = "tokens"
    layers: frozenset[Layer] = frozenset({"model"})

    def __init__(self, output_allowance: int) -> None:
        self._allowance = output_allowance

    def checked(self, what: str, cap: Any) -> int:
        is_whole = isinstance(cap, float) and cap.is_integer()
        return checked_count(what, int(cap) if is_whole else cap, least=0)

    def reservation(self, ctx: Any, request: Any, bounds: Bounds | None) -> tuple[int, Worst]:
        """For the call `ctx`, which sends `request`: what it is expected to use at most."""
        if bounds is None:
            return 0, None
        likely, hides = estimate(request, bounds, self._allowance)
        if bounds.output is not None and not hides:
            return likely.total_tokens, None
        return likely.total_tokens, lambda: _worst(ctx, likely, bounds, hides).total_tokens

    def charge(self, ctx: Context, reserved: int) -> int:
        """For an attempt that ran."""
        if ctx.usage is None:
            was_turned_away = ctx.unpriced is None and ctx.cost is None
            return 0 if was_turned_away else _with_unknown(ctx, 0, reserved)
        used = ctx.usage.total_tokens
        return _with_unknown(ctx, used, reserved) if ctx.unpriced == "no_usage" else used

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

    def reservation(self, ctx: Any, request: Any, bounds: Bounds | None) -> tuple[int, Worst]:
        """A model that has no price is denied. A tool that has none is free."""
        if bounds is None:
            return _nanos(ctx.quote()), None
        likely, hides = estimate(request, bounds, self._allowance)
        if (usd := ctx.quote(likely)) is not None:
            if bounds.output is not None and not hides:
                return _nanos(usd), None
            return _nanos(usd), lambda: _nanos(ctx.quote(_worst(ctx, likely, bounds, hides)))
        if ctx.operation != "chat":  # it may be billed by the character or the second
            seconds: Any = dict.fromkeys(("audio_seconds", "input_audio_seconds"), _AUDIO_SECONDS)
            if usd := ctx.quote(Usage(input_characters=likely.input_tokens * 3, **seconds)):
                return _nanos(usd), None
        if ctx._engine.plan.pricing.will_be_told(ctx):
            guess = likely.input_tokens * _STAND_IN[0] + likely.output_tokens * _STAND_IN[1]
            return guess, lambda: _ENDLESS
        message = "This model has no known price. Give it one in Pipeline(prices=...)."
        raise Denied("unknown_model", message)

    def charge(self, ctx: Context, reserved: int) -> int:
        """For an attempt that ran. A figure that is missing or absurd costs the reservation."""
        usd = ctx.cost
        if usd is None:
            is_unknown = ctx.outcome != "paused" if ctx.layer == "tool" else ctx.unpriced
            return _with_unknown(ctx, 0, reserved) if is_unknown else 0
        if not 0 <= usd < _MAX_USD:
            return reserved
        known = round(usd * _NANO)
        return _with_unknown(ctx, known, reserved) if ctx.unpriced else known

    def shown(self, amount: int) -> float:
        return amount / _NANO

    def text(self, amount: int) -> str:
        return f"${amount / _NANO:.6g}"


def _nanos(usd: float | None) -> int:
    return round(usd * _NANO) if usd else 0


def _with_unknown(ctx: Context, known: int, reserved: int) -> int:
    """Each request of unknown cost is charged the reservation. One of them covers the known."""
    return max(known, reserved) + reserved * max(ctx._engine.unpriced - 1, 0)


Meter = Tokens | Dollars

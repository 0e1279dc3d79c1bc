"""What a call reserves and is charged, in whole tokens or whole nano-dollars."""

from __future__ import annotations

from typing import Any

from otelmw.core.context import Context, ModelContext
from otelmw.core.signals import Denied, Layer
from otelmw.core.usage import Usage, checked_amount
from otelmw.policies.base import checked_count
from otelmw.policies.estimates import Bounds, estimate

_NANO = 10**9
_MAX_USD = 2.0**63
#: Where the catalogue lists no context window, and for output, of which it lists no maximum.
_MAX_INPUT, _MAX_OUTPUT = 1_000_000, 131_072
#: Nano-dollars for an input and an output token of a model that only its reply will name.
_STAND_IN = 2_500, 10_000
_ENDLESS = 2**62
_AUDIO_SECONDS = 600


def _usages(ctx: ModelContext, request: Any, bounds: Bounds, allowance: int) -> list[Usage]:
    """What the request is expected to use at most, then if it sets no bound, the worst case."""
    likely, hides_input = estimate(request, bounds, allowance)
    if not hides_input and bounds.output is not None:
        return [likely]
    window = ctx._engine.plan.pricing.context_window(ctx) or _MAX_INPUT
    more = min(window, _MAX_OUTPUT) * bounds.choices if bounds.output is None else 0
    worst = Usage(likely.input_tokens + window * hides_input, max(likely.output_tokens, more))
    worst.service_tier, worst.speed = likely.service_tier, likely.speed
    worst.inference_geo = likely.inference_geo
    return [likely, worst]


class Tokens:
    unit = "tokens"
    layers: frozenset[Layer] = frozenset({"model"})

    def __init__(self, output_allowance: int) -> None:
        self._allowance = output_allowance

    def checked(self, what: str, cap: Any) -> int:
        is_whole = isinstance(cap, float) and cap.is_integer()
        return checked_count(what, int(cap) if is_whole else cap, least=0)

    def reservation(self, ctx: Any, request: Context, bounds: Bounds | None) -> tuple[int, int]:
        """(expected at most, worst case) for the call `ctx`, which sends `request`."""
        usages = [Usage()] if bounds is None else _usages(ctx, request, bounds, self._allowance)
        return usages[0].total_tokens, usages[-1].total_tokens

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

    def reservation(self, ctx: Any, request: Context, bounds: Bounds | None) -> tuple[int, int]:
        """A model that has no price is denied. A tool that has none is free."""
        if bounds is None:
            return round((ctx.quote() or 0) * _NANO), 0
        likely, *worst = _usages(ctx, request, bounds, self._allowance)
        if (usd := ctx.quote(likely)) is None and ctx.operation != "chat":  # not billed by tokens
            seconds: Any = dict.fromkeys(("audio_seconds", "input_audio_seconds"), _AUDIO_SECONDS)
            usd, worst = ctx.quote(Usage(input_characters=likely.input_tokens * 3, **seconds)), []
        if usd is not None:
            return round(usd * _NANO), round((ctx.quote(*worst) or 0) * _NANO) if worst else 0
        if ctx._engine.plan.pricing.will_be_told(ctx):
            return likely.input_tokens * _STAND_IN[0] + likely.output_tokens * _STAND_IN[
                1
            ], _ENDLESS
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


def _with_unknown(ctx: Context, known: int, reserved: int) -> int:
    """Each request of unknown cost is charged the reservation. One of them covers the known."""
    return max(known, reserved) + reserved * max(ctx._engine.unpriced - 1, 0)


Meter = Tokens | Dollars

"""Turning usage into US dollars."""

import re
import time
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, fields
from functools import cache
from typing import Any

from otelmw.core.usage import Usage, checked_amount
from otelmw.cost.rates import UNKNOWN, Rates

_MAX_CACHED = 1024
_MAX_NAME = 512
_SNAPSHOT = re.compile(r"[-@](\d{4}-\d\d-\d\d|\d{8}|\d{4}|latest)$")

_TIERS = ("flex", "priority")
_US_SURCHARGE = 0.1  # on Anthropic's token rates, for inference that stays in the United States
# Provider, request model, response model, service tier, speed, and minutes since the epoch.
_Key = tuple[str, str, str | None, str | None, str | None, float]


@dataclass(frozen=True, slots=True)
class Price:
    """A model's price in USD per million tokens, and `web_search` in USD per search.

    Tokens with no rate of their own cost what their total does: one-hour cache writes cost
    `cache_write`, and cache reads, cache writes and audio cost `input` or `output`.
    """

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None
    _: KW_ONLY
    cache_write_1h: float | None = None
    input_audio: float | None = None
    output_audio: float | None = None
    web_search: float | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if value is not None or field.default is not None:
                object.__setattr__(self, field.name, checked_amount(f"Price {field.name}", value))


class PriceBook:
    """Prices calls from the user's overrides, then from the genai-prices catalogue."""

    def __init__(self, overrides: Mapping[str, Price] | None = None) -> None:
        self._overrides = {} if overrides is None else _checked_overrides(overrides)
        # Needs no lock: entries are immutable, and a lost one is only looked up again.
        self._cache: dict[_Key, Rates] = {}

    def cost(
        self,
        provider: str,
        model: str,
        usage: Usage,
        response_model: str | None = None,
        asked_tier: object = None,
    ) -> float | None:
        """Return what one call costs in USD, or None if that is unknown.

        `asked_tier` counts if the reply does not say which tier billed it. `auto` names none.
        """
        tier = usage.service_tier or (str(asked_tier) if asked_tier in _TIERS else None)
        # Dated and off-peak prices change on the minute, so rates hold for the rest of this one.
        key = provider, model, response_model, tier, usage.speed, time.time() // 60
        rates = self._cache.get(key) or self._look_up(key)
        cost = rates.cost(usage)
        if usage.inference_geo and cost and rates.is_listed:
            cost += _US_SURCHARGE * (rates.cost(usage.without("web_searches")) or 0)
        return cost

    def has_own(self, model: str, response_model: str | None) -> bool:
        """Whether the user has set a price for it."""
        return self._override((response_model or model).lower(), model.lower()) is not None

    def context_window(self, provider: str, model: str, response_model: str | None) -> int | None:
        """The most tokens that the model takes, if the catalogue says."""
        key = provider, model, response_model, None, None, time.time() // 60
        return (self._cache.get(key) or self._look_up(key)).context_window

    def _look_up(self, key: _Key) -> Rates:
        if any(len(name or "") > _MAX_NAME for name in key[:-1]):
            return UNKNOWN
        provider, model, response_model, service_tier, speed, minute = key
        requested = (model or "").lower()
        served = (response_model or requested).lower()

        def listed() -> Rates:
            from otelmw.cost.catalogue import listed_rates

            conditions = service_tier, speed, minute * 60
            # The request's name stands in only if it names the model that answered.
            names = [served, requested] if _undated(served) in requested else [served]
            if provider == "aws.bedrock":  # only the request says which regions may serve it
                names.reverse()
            found = (listed_rates(provider or "", name, *conditions) for name in names)
            return next(filter(None, found), UNKNOWN)

        price = self._override(served, requested)
        rates = _own_rates(price, cache(listed)) if price else listed()
        if len(self._cache) >= _MAX_CACHED:
            self._cache.clear()
        self._cache[key] = rates
        return rates

    def _override(self, served: str, requested: str) -> Price | None:
        names = [served, requested, _undated(served), _undated(requested)]
        names += [name.partition("/")[2] for name in names]
        return next((self._overrides[name] for name in names if name in self._overrides), None)


def _undated(model: str) -> str:
    return _SNAPSHOT.sub("", model)


def _checked_overrides(overrides: Mapping[str, Price]) -> dict[str, Price]:
    if not isinstance(overrides, Mapping):
        raise TypeError(f"prices must map model names to Price, not {type(overrides).__name__}")
    checked: dict[str, Price] = {}
    for name, price in overrides.items():
        if not isinstance(name, str):
            raise TypeError(f"prices has a key that is not a model name: {name!r}")
        if not isinstance(price, Price):
            raise TypeError(
                f"prices[{name!r}] must be Price(input=..., output=...), not {type(price).__name__}"
            )
        if not name.strip() or "*" in name:
            raise ValueError(f"prices takes whole model names, not {name!r}")
        if checked.setdefault(name.strip().lower(), price) != price:
            raise ValueError(f"prices gives {name!r} two prices; case does not matter in names")
    return checked


def _own_rates(price: Price, listed: Callable[[], Rates]) -> Rates:
    read = price.input if price.cache_read is None else price.cache_read
    write = price.input if price.cache_write is None else price.cache_write

    def calculate(usage: Usage) -> float | None:
        fees = _fees(usage, price, listed)
        if fees is None:
            return None
        cached = usage.cache_read_tokens + usage.cache_write_tokens
        uncached = max(usage.input_tokens - cached, 0)
        total = usage.cache_read_tokens * read
        for tokens, rate, part, part_rate in (
            (uncached, price.input, "input_audio_tokens", price.input_audio),
            (usage.cache_write_tokens, write, "cache_write_1h_tokens", price.cache_write_1h),
            (usage.output_tokens, price.output, "output_audio_tokens", price.output_audio),
        ):
            special = 0 if part_rate is None else min(usage.units.get(part, 0), tokens)
            total += (tokens - special) * rate + special * (part_rate or 0)
        return total / 1e6 + fees

    return Rates(price.input, price.output, read, write, calculate, is_listed=False)


def _fees(usage: Usage, price: Price, listed: Callable[[], Rates]) -> float | None:
    """Price the units that are not tokens, at list price where the override is silent."""
    unpriced: dict[str, Any] = {
        unit: count for unit, count in usage.units.items() if not unit.endswith("_tokens")
    }
    own = 0.0 if price.web_search is None else unpriced.pop("web_searches", 0) * price.web_search
    if not unpriced:
        return own
    rates = listed()
    # Less the price of an empty call, as some models charge a flat fee as well.
    rest = (rates.cost(Usage(**unpriced)) or 0) - (rates.cost(Usage()) or 0)
    return own + rest if rest > 0 else None

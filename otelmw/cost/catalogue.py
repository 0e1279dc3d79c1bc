"""List prices from genai-prices. Importing this module loads the whole catalogue.

Look-ups avoid `genai_prices.calc_price`, which remembers every name it is ever asked about.
"""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from decimal import Decimal
from math import inf

from genai_prices import types
from genai_prices.data_snapshot import find_provider_by_id, get_snapshot

from otelmw.core.usage import Usage
from otelmw.cost.hosts import provider_for_host
from otelmw.cost.rates import Rates

# OpenTelemetry provider names that genai-prices misses or takes for another provider.
_PROVIDER_IDS = {
    "azure.ai.inference": "azure",
    "azure.ai.openai": "azure",
    "gcp.gen_ai": "google",
    "x_ai": "x-ai",
}
# These serve other makers' models, never at the makers' prices.
_UNLISTED = {"ibm.watsonx.ai", "ollama"}
# Gateways speak these providers' protocols, and so often go by their names.
_PROTOCOLS = {"anthropic", "openai"}
_SOME_TOKENS = Usage(1, 1)


def listed_rates(
    provider: str, model: str, service_tier: str | None, speed: str | None, timestamp: float
) -> Rates | None:
    """Return a model's list prices at a given time, or None if it is not listed."""
    providers = get_snapshot().providers
    own = _seller(providers, provider.lower())
    for seller, name in _candidates(providers, provider.lower(), model):
        if found := seller.find_model(name, all_providers=providers):
            when = datetime.fromtimestamp(timestamp, UTC)
            rates = _rates(seller, found, _price_context(service_tier, speed), when)
            # What a maker serves for nothing, another host does not.
            return rates if seller is own or rates.cost(_SOME_TOKENS) != 0 else None
    return None


def _candidates(
    providers: list[types.Provider], provider: str, model: str
) -> Iterator[tuple[types.Provider, str]]:
    """Yield the sellers to ask, each with its name for the model, most certain first."""
    if provider in _UNLISTED:
        return
    seller = _seller(providers, provider)
    if seller:
        yield seller, model.removeprefix("models/")  # Gemini's resource names
    prefix, _, rest = model.partition("/")
    named = _seller(providers, prefix) if rest else None
    if named and (seller is None or seller is named or seller.id in _PROTOCOLS):
        yield named, rest
    if (seller is None or seller.id in _PROTOCOLS) and prefix not in _UNLISTED:
        yield from ((maker, model) for maker in providers if _makes(maker, model))


def _seller(providers: list[types.Provider], name: str) -> types.Provider | None:
    name = provider_for_host(name) or name
    by_host = (each for each in providers if re.match(each.api_pattern, f"https://{name}/"))
    return next(by_host, None) or find_provider_by_id(providers, _PROVIDER_IDS.get(name, name))


def _makes(maker: types.Provider, model: str) -> bool:
    if model.startswith(("chatgpt-", "codex-", "computer-use", "ft:", "text-embedding-")):
        return maker.id == "openai"
    if ":" in model:  # a tag, as in deepseek-r1:8b, marks a model that runs locally
        return False
    return maker.model_match is not None and maker.model_match.is_match(model)


def _price_context(service_tier: str | None, speed: str | None) -> dict[str, str]:
    tier_key = "processing" if service_tier == "batch" else "service_tier"
    return {key: value for key, value in ((tier_key, service_tier), ("speed", speed)) if value}


def _rates(
    seller: types.Provider, model: types.ModelInfo, context: dict[str, str], when: datetime
) -> Rates:
    def calculation(usage: types.Usage) -> types.PriceCalculation:
        return model.calc_price(usage, seller, genai_request_timestamp=when, price_context=context)

    empty = calculation(types.Usage())
    prices = empty.model_price
    bills_tokens = prices.input_mtok is not None or prices.output_mtok is not None
    # Billed by the second or the page: token counts say nothing about the price.
    needs_units = not (bills_tokens or empty.total_price) and any(vars(prices).values())

    def calculate(usage: Usage) -> float | None:
        if needs_units and not usage.units:
            return None
        try:
            return float(calculation(_converted(usage)).total_price)
        except ValueError:  # parts that exceed their total, or overlap by an unreported amount
            return None

    irregular = needs_units or empty.total_price or prices.output_reasoning_mtok is not None
    input_rate = _base_rate(prices.input_mtok, 0.0)
    return Rates(
        input=input_rate,
        output=_base_rate(prices.output_mtok, 0.0),
        cache_read=_base_rate(prices.cache_read_mtok, input_rate),
        cache_write=_base_rate(prices.cache_write_mtok, input_rate),
        calculate=calculate,
        max_input=-1 if irregular else _first_tier(prices),
        context_window=model.context_window,
    )


def _base_rate(price: Decimal | types.TieredPrices | None, default: float) -> float:
    if price is None:
        return default
    return float(price.base if isinstance(price, types.TieredPrices) else price)


def _first_tier(prices: types.ModelPrice) -> float:
    tiered = (price for price in vars(prices).values() if isinstance(price, types.TieredPrices))
    return min((tier.start for price in tiered for tier in price.tiers), default=inf)


def _converted(usage: Usage) -> types.Usage:
    return types.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        output_reasoning_tokens=usage.reasoning_tokens,
        **usage.units,
    )

import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices import types
from genai_prices.data_snapshot import get_snapshot
from genai_prices.units import _get_registry

from otelmw.core.usage import UNITS, Usage
from otelmw.cost import catalogue
from otelmw.cost.hosts import provider_for_host
from otelmw.cost.prices import Price, PriceBook

PRICE = Price(input=3, output=15, cache_read=0.3, cache_write=3.75)
USAGE = Usage(1000, 100)
SONNET = "claude-sonnet-4-5-20250929"
MODELS = [(seller, model) for seller in get_snapshot().providers for model in seller.models]


def listed(provider, model, context=None, when=None, **counts):
    usage = genai_prices.Usage(**{"input_tokens": 1000, "output_tokens": 100} | counts)
    price = genai_prices.calc_price(
        usage, model, provider_id=provider, price_context=context, genai_request_timestamp=when
    )
    return pytest.approx(float(price.total_price), rel=1e-12)


def conditions(model):
    dated = (
        model.prices
        if isinstance(model.prices, list)
        else [types.ConditionalPrice(prices=model.prices)]
    )
    return [*dated, *(model.price_variants or ())]


def test_cached_rates_agree_with_genai_prices_for_every_model():
    rng = random.Random(0)
    for seller, model in MODELS:
        starts = [
            tier.start
            for condition in conditions(model)
            for price in vars(condition.prices).values()
            for tier in getattr(price, "tiers", ())
        ]
        contexts = [{}, *(variant.when for variant in model.price_variants or ())]
        for total in {
            rng.randrange(1, 50_000),
            rng.randrange(1, 2_000_000),
            *starts,
            *(n + 1 for n in starts),
        }:
            read = rng.randint(0, total)
            write, output = rng.randint(0, total - read), rng.randrange(5000)
            reasoning = rng.randint(0, output)
            context = rng.choice(contexts)
            when = datetime.fromtimestamp(rng.uniform(1.70e9, 1.85e9), UTC)
            counts = types.Usage(
                input_tokens=total,
                output_tokens=output,
                cache_read_tokens=read,
                cache_write_tokens=write,
                output_reasoning_tokens=reasoning,
            )
            right = model.calc_price(
                counts, seller, genai_request_timestamp=when, price_context=context
            )
            rates = catalogue._rates(seller, model, context, when)
            cost = rates.cost(Usage(total, output, read, write, reasoning))
            if cost is None:  # not billed by the token, which genai-prices reports as free
                assert right.total_price == 0 and vars(right.model_price), model.id
            else:
                assert cost == pytest.approx(float(right.total_price), rel=1e-12), model.id


def test_usage_can_carry_every_unit_the_catalogue_bills():
    keys = {key for _, model in MODELS for each in conditions(model) for key in vars(each.prices)}
    billed = {_get_registry().unit_for_price_key(key).usage_key for key in keys}
    totals = {f"{name}_tokens" for name in ("input", "output", "cache_read", "cache_write")}
    assert billed - totals - {"output_reasoning_tokens", "requests"} <= UNITS
    assert _get_registry().units.keys() >= UNITS


def test_off_peak_prices_start_and_end_on_the_minute():
    constraints = [each.constraint for _, model in MODELS for each in conditions(model)]
    daily = [each for each in constraints if isinstance(each, types.TimeOfDateConstraint)]
    assert {(each.start_time.second, each.end_time.second) for each in daily} == {(0, 0)}


def test_warm_price_follows_the_clock(monkeypatch):
    book, costs = PriceBook(), []
    for clock in ("16:29:59", "16:30:00"):
        when = datetime.fromisoformat(f"2025-06-01T{clock}Z")
        monkeypatch.setattr(time, "time", when.timestamp)
        costs.append(book.cost("deepseek", "deepseek-chat", USAGE))
        assert costs[-1] == listed("deepseek", "deepseek-chat", when=when)
    assert costs[0] > costs[1]


def test_long_context_tier_applies_per_call():
    book = PriceBook()
    costs = [book.cost("anthropic", SONNET, Usage(n)) for n in (200_000, 200_001, 200_000)]
    assert costs == pytest.approx([0.6, 1.200006, 0.6])


@pytest.mark.parametrize(
    ("provider", "model", "given", "context"),
    [
        ("openai", "gpt-5", {"service_tier": "flex"}, {"service_tier": "flex"}),
        ("openai", "gpt-5", {"service_tier": "priority"}, {"service_tier": "priority"}),
        ("anthropic", SONNET, {"service_tier": "batch"}, {"processing": "batch"}),
        ("anthropic", "claude-opus-5", {"speed": "fast"}, {"speed": "fast"}),
    ],
)
def test_service_tier_applies_per_call(provider, model, given, context):
    book = PriceBook()
    standard = book.cost(provider, model, USAGE)
    cost = book.cost(provider, model, Usage(1000, 100, **given))
    assert cost == listed(provider, model, context)
    assert cost != standard == book.cost(provider, model, USAGE)


@pytest.mark.parametrize(
    ("provider", "model", "served", "seller", "name"),
    [
        ("openai", "gpt-4o", "gpt-4o-2024-05-13", "openai", "gpt-4o-2024-05-13"),
        ("openai", "gpt-4o", "gpt-4o-2099-01-01", "openai", "gpt-4o"),
        ("openai", "GPT-4o", "", "openai", "gpt-4o"),
        ("openai", "openai/gpt-4o", None, "openai", "gpt-4o"),
        ("openai", f"anthropic/{SONNET}", None, "anthropic", SONNET),
        ("azure.ai.openai", "prod-chat", "gpt-4o-2024-08-06", "azure", "gpt-4o"),
        ("azure.ai.openai", "gpt-4o", "gpt-4o-mini", "azure", "gpt-4o-mini"),
        ("azure.ai.inference", "phi-4", None, "azure", "phi-4"),
        ("acme.openai.azure.com", "phi-4", None, "azure", "phi-4"),
        (
            "aws.bedrock",
            f"us.anthropic.{SONNET}-v1:0",
            SONNET,
            "aws",
            f"us.anthropic.{SONNET}-v1:0",
        ),
        ("gcp.gemini", "gemini-2.5-flash", None, "google", "gemini-2.5-flash"),
        ("gcp.gen_ai", "models/gemini-2.5-flash", None, "google", "gemini-2.5-flash"),
        ("gcp.vertex_ai", "gemini-2.5-flash", None, "google", "gemini-2.5-flash"),
        ("x_ai", "grok-3", None, "x-ai", "grok-3"),
        ("moonshot_ai", "moonshot-v1-8k", None, "moonshotai", "moonshot-v1-8k"),
        ("groq", "openai/gpt-oss-120b", None, "groq", "openai/gpt-oss-120b"),
        ("openrouter", "openai/gpt-4o", None, "openrouter", "openai/gpt-4o"),
        ("api.z.ai", "glm-5.2", None, "zai", "glm-5.2"),
        ("gateway.example", SONNET, None, "anthropic", SONNET),
        ("gateway.example", "text-embedding-3-small", None, "openai", "text-embedding-3-small"),
        ("litellm", "openai/gpt-4o", None, "openai", "gpt-4o"),
    ],
)
def test_names_resolve(provider, model, served, seller, name):
    assert PriceBook().cost(provider, model, USAGE, served) == listed(seller, name)


@pytest.mark.parametrize(
    ("provider", "model", "served"),
    [
        ("openai", "new-model-x", None),
        ("openai", "", None),
        ("openai", "gpt-4o", "new-model-x"),
        ("openai", "whisper-1", None),
        ("azure.ai.openai", "prod-chat", None),
        ("groq", "openai/gpt-4o", None),
        ("ollama", "gpt-oss-20b", None),
        ("localhost", "deepseek-r1:8b", None),
        ("litellm", "ollama/gemini-distilled", None),
        ("gateway.example", "my-moderation-model", None),
    ],
)
def test_unknown_price_is_none(provider, model, served):
    assert PriceBook().cost(provider, model, USAGE, served) is None


def test_model_priced_at_zero_is_free():
    assert PriceBook({"local": Price(0, 0)}).cost("ollama", "local", USAGE) == 0.0
    assert PriceBook().cost("openai", "omni-moderation-latest", USAGE) == 0.0


@pytest.mark.parametrize("book", [PriceBook(), PriceBook({SONNET: PRICE})])
@pytest.mark.parametrize("input_tokens", [12_307, 3])
def test_overlapping_token_categories(book, input_tokens):
    usage = Usage(input_tokens, 550, cache_write_tokens=12_304)
    assert book.cost("anthropic", SONNET, usage) == pytest.approx(0.054399)


@pytest.mark.parametrize("book", [PriceBook(), PriceBook({SONNET: PRICE})])
@pytest.mark.parametrize("units", [{}, {"cache_write_1h_tokens": 9000, "input_audio_tokens": 9000}])
def test_inconsistent_usage_is_never_negative_or_free(book, units):
    usage = Usage(10, 0, **units)
    usage.cache_read_tokens = 5000
    cost = book.cost("anthropic", SONNET, usage)
    assert cost is None or cost > 0


@pytest.mark.parametrize(
    ("provider", "model", "counts"),
    [
        ("anthropic", SONNET, {"web_searches": 3}),
        ("anthropic", SONNET, {"cache_write_tokens": 500, "cache_write_1h_tokens": 400}),
        ("openai", "gpt-audio", {"input_audio_tokens": 600, "output_audio_tokens": 80}),
        ("openai", "whisper-1", {"audio_seconds": 90.5}),
    ],
)
def test_other_billed_units(provider, model, counts):
    cost = PriceBook().cost(provider, model, Usage(1000, 100, **counts))
    assert cost == listed(provider, model, **counts)
    assert cost != listed(provider, model)


@pytest.mark.parametrize(
    ("name", "model", "served"),
    [
        ("gpt-4o", "gpt-4o", "gpt-4o-2024-08-06"),
        ("gpt-4o", "gpt-4o-2024-08-06", None),
        ("gpt-4o", "prod-chat", "gpt-4o-2024-08-06"),
        ("gpt-4o", "openai/gpt-4o", None),
        ("Prod-Chat", "prod-chat", "gpt-4o-2024-08-06"),
        ("claude-sonnet-4-5", SONNET, SONNET),
    ],
)
def test_override_beats_the_catalogue(name, model, served):
    book = PriceBook({name: Price(100, 1000)})
    assert book.cost("openai", model, USAGE, served) == pytest.approx(0.2)
    assert book.cost("openai", "gpt-4o-mini", USAGE) == listed("openai", "gpt-4o-mini")


def test_override_prices_parts_at_their_own_rate_or_their_totals():
    parts = {"cache_write_1h_tokens": 100, "input_audio_tokens": 50, "output_audio_tokens": 10}
    usage = Usage(1000, 100, 200, 300, **parts)
    detailed = Price(1, 2, 0, 4, cache_write_1h=8, input_audio=16, output_audio=32)
    book = PriceBook({"plain": Price(1, 2), "detailed": detailed})
    assert book.cost("x", "plain", usage) == pytest.approx(1200e-6)
    tokens = 450 + 50 * 16 + 200 * 4 + 100 * 8 + 90 * 2 + 10 * 32
    assert book.cost("x", "detailed", usage) == pytest.approx(tokens / 1e6)


def test_override_never_makes_a_search_free():
    usage = Usage(1000, 100, web_searches=2)
    own = Price(3, 15, web_search=0.5)
    book = PriceBook({SONNET: PRICE, "sonar": PRICE, "mine": PRICE, "own": own})
    assert book.cost("anthropic", SONNET, usage) == pytest.approx(0.0045 + 0.02)
    assert book.cost("anthropic", "own", usage) == pytest.approx(0.0045 + 1)
    assert book.cost("anthropic", "mine", usage) is None
    assert book.cost("perplexity", "sonar", usage) is None


@pytest.mark.parametrize(
    ("build", "error", "cause"),
    [
        (lambda: Price(-1, 1), ValueError, "input"),
        (lambda: Price(1, None), TypeError, "output"),
        (lambda: Price(1, 1, float("nan")), ValueError, "cache_read"),
        (lambda: Price(1, 1, web_search="0.01"), TypeError, "web_search"),
        (lambda: PriceBook([PRICE]), TypeError, "list"),
        (lambda: PriceBook({"m": (3, 15)}), TypeError, "'m'"),
        (lambda: PriceBook({4: PRICE}), TypeError, "model name"),
        (lambda: PriceBook({"gpt-*": PRICE}), ValueError, "whole model names"),
        (lambda: PriceBook({"m": PRICE, "M": Price(1, 1)}), ValueError, "two prices"),
    ],
)
def test_bad_configuration_names_the_cause(build, error, cause):
    with pytest.raises(error, match=cause):
        build()


def test_invented_names_from_many_threads_leave_bounded_state():
    book, snapshot = PriceBook(), get_snapshot()
    right = listed("openai", "gpt-4o")

    def remembered():
        return (
            len(snapshot._lookup_cache),
            len(snapshot._provider_cache),
            len(snapshot._provider_misses),
        )

    def price(n):
        return book.cost(f"host{n}", f"invented{n}", USAGE), book.cost("openai", "gpt-4o", USAGE)

    before = remembered()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(price, range(3000))) == [(None, right)] * 3000
    assert book.cost("openai", "x" * 100_000, USAGE) is None
    assert len(repr(list(book._cache))) < 100_000
    assert remembered() == before


def test_catalogue_loads_only_when_needed():
    script = """
import sys
from otelmw.core.usage import Usage
from otelmw.cost.hosts import provider_for_host
from otelmw.cost.prices import Price, PriceBook
book = PriceBook({"m": Price(1, 2)})
book.cost(provider_for_host("api.openai.com"), "m", Usage(1, 1))
assert "genai_prices" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize(
    ("host", "provider"),
    [
        ("api.openai.com", "openai"),
        ("API.Groq.com.", "groq"),
        ("acme.openai.azure.com", "azure.ai.openai"),
        ("bedrock-runtime.us-east-1.amazonaws.com", "aws.bedrock"),
        ("us-east5-aiplatform.googleapis.com", "gcp.vertex_ai"),
        ("api.x.ai", "x_ai"),
        ("api.openai.com.example", None),
        ("127.0.0.1", None),
    ],
)
def test_provider_for_host(host, provider):
    assert provider_for_host(host) == provider

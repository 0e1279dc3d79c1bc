"""Whatever a reply bills is priced, or counted as unpriced."""

# ruff: noqa: E501 - a table
import pytest

import otelmw
from otelmw.cost.replies import read_reply


def charged(seen, body, provider="openai", asked=None, prices=None, **options):
    """(USD, the cause of what is unpriced) of a call that returns `body`."""
    ask = seen.pipeline(prices=prices).model(
        lambda messages, **options: body, provider=provider, model=asked or body["model"]
    )
    ask([], **options)
    return tuple(map(seen.spans[-1].attributes.get, ("otelmw.cost.usd", "otelmw.unpriced")))


def chat(model="gpt-4o", **counts):
    usage = {"prompt_tokens": 100, "completion_tokens": 20} | counts
    return {"model": model, "choices": [], "usage": usage}


def message(model="claude-sonnet-4-6", **counts):
    usage = {"input_tokens": 23_000, "output_tokens": 1000} | counts
    return {"type": "message", "model": model, "usage": usage}


def response(*kinds, model="gpt-4o", **fields):
    usage, output = {"input_tokens": 100, "output_tokens": 20}, [{"type": kind} for kind in kinds]
    return {"object": "response", "model": model, "output": output, "usage": usage, **fields}


def step(kind, given, output, **fields):
    return {"type": kind, "input_tokens": given, "output_tokens": output, **fields}


ANSWER = step("message", 23_000, 1000)
DRAWN = {"image_gen": {"input_tokens": 50, "output_tokens": 1000}}
BYOK = {"cost": 0.001, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.02}}


@pytest.mark.parametrize(
    ("body", "options", "cost", "cause"),
    [
        (message(iterations=[step("compaction", 180_000, 3500), ANSWER]), {}, 0.6765, None),
        (message(iterations=[step("advisor", 1000, 0, model="claude-opus-4-5"), ANSWER]), {}, 0.089, None),
        (message(iterations=[step("advisor", 9, 9, model="new"), ANSWER]), {}, 0.084, "unknown_model"),
        (message(iterations=[{"type": "new"}, ANSWER]), {}, 0.084, "unknown_fee"),
        (message(inference_geo="us"), {}, 0.0924, None),
        (message(inference_geo="us", server_tool_use={"web_search_requests": 1}), {}, 0.1024, None),
        (message() | {"container": {"id": "c1"}}, {}, 0.084, "unknown_fee"),
        (message(), {"provider": "aws.bedrock", "asked": "global.anthropic.claude-sonnet-4-6"}, 0.084, None),
        (message(), {"provider": "aws.bedrock", "asked": "us.anthropic.claude-sonnet-4-6"}, 0.0924, None),
        (chat(cost=0.5), {}, 0.5, None),
        (chat(cost={"total_cost": 0.5}), {}, 0.5, None),
        (chat(cost_in_usd_ticks=5_000_000_000), {}, 0.5, None),
        (chat(**BYOK), {}, 0.021, None),
        (chat("a/b:free", cost=0), {}, 0, None),
        (chat("a/b", cost=0), {}, None, "unknown_model"),
        (chat(cost=float("nan")), {}, 0.00045, None),
        (chat(cost=-1), {}, 0.00045, None),
        (chat(cost=0.5), {"prices": {"gpt-4o": otelmw.Price(1, 1)}}, 0.00012, None),
        (chat("claude-sonnet-4-6"), {}, 0.0006, None),
        (chat("google/gemma-3-27b-it"), {}, None, "unknown_model"),
        (chat("gpt-4o-search-preview"), {"web_search_options": {}}, 0.00045, "unknown_fee"),
        (response("image_generation_call"), {}, 0.00045, "unknown_fee"),
        (response("image_generation_call", tool_usage=DRAWN), {}, 0.0407, None),
        (response("code_interpreter_call"), {}, 0.00045, "unknown_fee"),
        (response("web_search_call", model="gpt-4o-search-preview"), {}, 0.00045, "unknown_fee"),
    ],
)  # fmt: skip
def test_a_bill(seen, body, options, cost, cause):
    assert charged(seen, body, **options) == (cost and pytest.approx(cost), cause)


def test_sub_requests_are_in_the_tokens():
    usage = read_reply(message(iterations=[step("compaction", 180_000, 3500), ANSWER])).usage
    assert (usage.input_tokens, usage.output_tokens) == (203_000, 4500)


def test_the_tokens_of_compatible_servers_add_up_to_their_totals(corpus):
    rows = [row for row in corpus("usage_others.jsonl") if row["api"] == "compatible"]
    assert len(rows) > 100
    for row in rows:
        assert read_reply(row["body"]).usage.total_tokens == row["total"], row


def test_an_applications_own_error_field_is_no_reply():
    assert read_reply({"error": "no such invoice", "status": "failed"}) is None

import base64
import math
import random
from dataclasses import dataclass

import openai
import pytest

import otelmw
from otelmw.core.context import ModelContext
from otelmw.policies import Budget
from otelmw.policies.estimates import bounds_of, estimate

PROSE = "The invoice was paid in full on the first of May. " * 200  # about 2,400 tokens
IMAGE = random.Random(0).randbytes(1_000_000)
ENCODED = base64.b64encode(IMAGE).decode()


def usage(messages=None, operation="chat", **options):
    ctx = ModelContext(None, "m", "p", messages, options)
    ctx.operation = operation
    return estimate(ctx, bounds_of(ctx, "m"), 4096)[0]


@dataclass(slots=True)
class Slotted:
    text: str


def langchain(text):
    from langchain_core.messages import HumanMessage

    return [HumanMessage(text)]


def pydantic_ai(text):
    from pydantic_ai.messages import ModelRequest, UserPromptPart

    return [ModelRequest([UserPromptPart(text)])]


def agent_framework(text):
    from agent_framework import Message

    return [Message("user", [text])]


def adk(text):
    from google.genai import types

    return [types.Content(role="user", parts=[types.Part(text=text)])]


def plain(text):
    return [{"role": "user", "content": [{"type": "text", "text": text}]}]


@pytest.mark.parametrize(
    "form", [str, Slotted, plain, langchain, pydantic_ai, agent_framework, adk]
)
def test_text_is_found_in_any_hosts_messages(form):
    assert 2400 < usage(form(PROSE)).input_tokens < 3600


@pytest.mark.parametrize(
    "options",
    [{"system": PROSE}, {"tools": [{"description": PROSE}]}, {"config": Slotted(PROSE)}],
    ids=lambda options: next(iter(options)),
)
def test_options_count_as_input(options):
    assert 2400 < usage("hi", **options).input_tokens < 3600


def test_a_client_among_the_options_does_not():
    assert usage("hi", client=Slotted(PROSE), tools=openai.omit).input_tokens < 10


@pytest.mark.parametrize(
    "part",
    [
        {"image_url": {"url": f"data:image/png;base64,{ENCODED}"}},
        {"image_url": "https://example.com/a.png"},
        {"source": {"type": "base64", "data": ENCODED}},
        {"source": {"bytes": IMAGE}},
    ],
)
def test_an_image_is_not_counted_as_text(part):
    assert 2000 <= usage([{"content": [part]}]).input_tokens < 5000


def test_text_that_looks_like_an_image_is_still_text():
    assert usage(plain(f"data:image/png;base64,{ENCODED}")).input_tokens > 400_000


def test_other_scripts_take_more_tokens():
    assert usage("請求書" * 1000).input_tokens >= 3000
    assert usage("\ud800").input_tokens >= 1


def test_odd_shapes_are_safe():
    cycle, deep, wide, unread = [], [], [PROSE], iter([PROSE])
    cycle.append(cycle)
    for _ in range(5000):
        deep = [deep]
    for _ in range(60):
        wide = [wide, wide]
    assert usage([cycle, deep, unread, {1: None}, math, len, int]).input_tokens < 500
    assert usage(wide).input_tokens > 10**9
    assert next(unread) == PROSE
    assert usage(plain(PROSE) * 10).input_tokens > 24_000


@pytest.mark.parametrize(
    ("options", "output"),
    [
        ({}, 4096),
        ({"max_tokens": 10}, 10),
        ({"max_completion_tokens": 10, "n": 3}, 30),
        ({"max_output_tokens": 10, "max_tokens": None}, 10),
        *(({"max_tokens": odd}, 4096) for odd in (openai.omit, -1, math.nan, "many")),
        ({"max_tokens": math.inf}, 2**30),
        ({"operation": "embeddings"}, 0),
    ],
)
def test_maximum_output(options, output):
    assert usage("hi", **options).output_tokens == output


def test_a_model_functions_default_maximum_is_what_it_reserves(seen):
    pipeline = seen.pipeline(Budget(tokens=200, per="request"))
    ask = pipeline.model(lambda messages, max_tokens=100: max_tokens)
    with otelmw.request_context():
        with pytest.raises(otelmw.Denied, match="over_budget"):
            ask("hi", 500)
        assert ask("hi") == 100

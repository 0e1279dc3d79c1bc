import json

import anthropic
import genai_prices
import httpx2
import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openai.types import CreateEmbeddingResponse
from openai.types.chat import ChatCompletion

from otelmw.core.reply import Reply
from otelmw.core.usage import Usage
from otelmw.cost.prices import PriceBook
from otelmw.cost.replies import ReplyReader, read_reply

FINISH = {"chat": "stop", "responses": "completed", "messages": "end_turn"}
CHAT_USAGE = {"prompt_tokens": 10, "completion_tokens": 30, "total_tokens": 40}
USAGE = {"input_tokens": 10, "output_tokens": 30}
SAMPLES = [("chat", CHAT_USAGE), ("responses", USAGE), ("messages", USAGE)]


def whole(api, usage, model="m"):
    message = {"role": "assistant", "content": "Hi"}
    rest = {
        "chat": {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]},
        "responses": {"object": "response", "status": "completed", "output": []},
        "messages": {"type": "message", "content": [], "stop_reason": "end_turn"},
    }
    return {"id": "r1", "model": model, "usage": usage} | rest[api]


def chat_chunk(delta, finish=None, index=0, **rest):
    choice = {"index": index, "delta": delta, "finish_reason": finish}
    return {"id": "r1", "model": "m", "choices": [choice]} | rest


def message_delta(stop_reason=None, **usage):
    return {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage}


def events(api, usage, model="m"):
    """A stream whose third chunk is the only one with output."""
    reply = whole(api, usage, model)
    if api == "chat":
        return [
            {"id": "", "model": "", "choices": []},
            chat_chunk({"role": "assistant", "content": ""}, model=model),
            chat_chunk({"content": "Hi"}, model=model),
            chat_chunk({}, "stop", model=model),
            reply | {"choices": []},
        ]
    if api == "responses":
        return [
            {"type": "response.created", "response": reply | {"usage": None, "status": "queued"}},
            {"type": "response.output_item.added", "item": {"type": "message", "content": []}},
            {"type": "response.output_text.delta", "delta": "Hi"},
            {"type": "response.completed", "response": reply},
        ]
    late = {
        name: usage[name]
        for name in ("output_tokens", "output_tokens_details", "server_tool_use")
        if name in usage
    }
    early = {name: usage[name] for name in usage.keys() - late} | {"output_tokens": 1}
    return [
        {"type": "message_start", "message": reply | {"usage": early, "stop_reason": None}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hi"}},
        {"type": "content_block_stop", "index": 0},
        message_delta("end_turn", **late),
        {"type": "message_stop"},
    ]


def read_stream(chunks):
    reader = ReplyReader()
    for chunk in chunks:
        reader.feed(chunk)
    return reader.reply


@pytest.fixture(scope="module")
def parsed():
    """`parsed(api, reply)` gives what the real client makes of a reply or a list of events."""
    pending = []
    http = httpx2.Client(transport=httpx2.MockTransport(lambda request: pending.pop()))
    options = {"api_key": "test", "base_url": "http://127.0.0.1", "http_client": http}
    gpt, claude = openai.OpenAI(**options), anthropic.Anthropic(**options)

    def call(api, reply):
        stream = isinstance(reply, list)
        if stream:
            text = "".join(f"event: {e.get('type', '')}\ndata: {json.dumps(e)}\n\n" for e in reply)
            pending.append(httpx2.Response(200, text=text))
        else:
            pending.append(httpx2.Response(200, json=reply))
        if api == "chat":
            return gpt.chat.completions.create(model="m", messages=[], stream=stream)
        if api == "responses":
            return gpt.responses.create(model="m", input="", stream=stream)
        return claude.messages.create(model="m", messages=[], max_tokens=9, stream=stream)

    return call


@pytest.fixture
def forms(parsed):
    """Reads one reply as a dict and as an SDK object, whole and streamed."""

    def read(api, usage, model="m"):
        reply, stream = whole(api, usage, model), events(api, usage, model)
        return [
            read_reply(reply),
            read_reply(parsed(api, reply)),
            read_stream(stream),
            read_stream(parsed(api, stream)),
        ]

    return read


def right_cost(provider, flavor, body):
    try:
        usage = genai_prices.extract_usage(body, provider_id=provider, api_flavor=flavor)
    except LookupError:
        return None
    return pytest.approx(float(usage.calc_price().total_price), rel=1e-12)


def test_recorded_replies_cost_what_genai_prices_says(corpus, forms):
    book, rows = PriceBook(), corpus("usage_replies.jsonl")
    assert rows
    for row in rows:
        provider, api, body = row["provider"], row["api"], row["body"]
        if len(body["usage"].get("iterations", ())) > 1:
            continue  # genai-prices leaves these out; see test_whole_bills.py
        right = right_cost(provider, api.replace("messages", "default"), body)
        for reply in [read_reply(body), *forms(api, body["usage"], body["model"])]:
            assert book.cost(provider, reply.model, reply.usage) == right, row


def chat(**counts):
    return {"prompt_tokens": 1000, "completion_tokens": 100} | counts


@pytest.mark.parametrize(
    ("provider", "flavor", "model", "usage"),
    [
        (
            "openai",
            "chat",
            "gpt-audio",
            chat(
                prompt_tokens_details={"audio_tokens": 600},
                completion_tokens_details={"audio_tokens": 80},
            ),
        ),
        (
            "openai",
            "chat",
            "gpt-5.6-sol",
            chat(prompt_tokens_details={"cached_tokens": 100, "cache_write_tokens": 700}),
        ),
        (
            "x-ai",
            "chat",
            "grok-3-mini",
            chat(total_tokens=1140, completion_tokens_details={"reasoning_tokens": 40}),
        ),
        (
            "perplexity",
            "default",
            "sonar-deep-research",
            chat(citation_tokens=900, reasoning_tokens=5000, num_search_queries=7),
        ),
        ("anthropic", "chat", "claude-sonnet-4-5", chat(cached_tokens=800)),
        (
            "anthropic",
            "default",
            "claude-sonnet-4-5",
            USAGE
            | {
                "cache_creation_input_tokens": 900,
                "cache_creation": {
                    "ephemeral_1h_input_tokens": 600,
                    "ephemeral_5m_input_tokens": 300,
                },
                "server_tool_use": {"web_search_requests": 2},
            },
        ),
        (
            "openai",
            "responses",
            "gpt-5.6-sol",
            USAGE | {"input_tokens_details": {"cached_tokens": 2, "cache_write_tokens": 7}},
        ),
    ],
)
def test_other_units_and_endpoints(forms, provider, flavor, model, usage):
    api = "chat" if "prompt_tokens" in usage else flavor.replace("default", "messages")
    right = right_cost(provider, flavor, {"model": model, "usage": usage})
    assert right is not None
    for reply in forms(api, usage, model):
        assert PriceBook().cost(provider, model, reply.usage) == right


def test_deepseek_cache_hits(forms):
    replies = forms("chat", chat(prompt_cache_hit_tokens=800, prompt_cache_miss_tokens=200))
    assert [reply.usage for reply in replies] == [Usage(1000, 100, 800)] * 4


@pytest.mark.parametrize(("api", "usage"), SAMPLES)
def test_every_form_reads_the_same(forms, api, usage):
    assert forms(api, usage) == [Reply("r1", "m", (FINISH[api],), Usage(10, 30))] * 4


def test_anthropic_cache_is_added_to_input():
    usage = {"input_tokens": 3, "cache_creation_input_tokens": 12_304, "output_tokens": 550}
    assert read_reply(whole("messages", usage)).usage == Usage(12_307, 550, 0, 12_304)


def test_embeddings():
    body = {"object": "list", "model": "e", "data": [], "usage": {"prompt_tokens": 8}}
    for reply in (body, CreateEmbeddingResponse.construct(**body)):
        assert read_reply(reply) == Reply(None, "e", (), Usage(8))


def test_service_tier_and_speed_are_read():
    flex = {"service_tier": "flex"}
    assert read_reply(whole("chat", CHAT_USAGE) | flex).usage == Usage(10, 30, **flex)
    assert read_reply(whole("responses", USAGE) | flex).usage == Usage(10, 30, **flex)
    assert read_stream(e | flex for e in events("chat", CHAT_USAGE)).usage == Usage(10, 30, **flex)
    assert read_stream(events("messages", USAGE | {"speed": "fast"})).usage.speed == "fast"


def test_hosted_searches_are_counted_from_the_output(parsed):
    output = [
        {"type": "web_search_call", "action": {"type": "search"}},
        {"type": "web_search_call", "action": {"type": "open_page"}},
        {"type": "file_search_call"},
    ]
    reply = parsed("responses", whole("responses", USAGE) | {"output": output})
    assert read_reply(reply).usage.units == {"web_searches": 1, "storage_searches": 1}


@pytest.mark.parametrize("api", FINISH)
@pytest.mark.parametrize(
    "usage",
    [
        None,
        {},
        "many",
        [1],
        {"total_tokens": 4},
        {"prompt_tokens": 0, "completion_tokens": 0},
        {"prompt_tokens": -1, "completion_tokens": 3},
        {"prompt_tokens": "4", "completion_tokens": 3},
        {"input_tokens": 4},
        {"input_tokens": 4, "output_tokens": None},
        {"input_tokens": -1, "output_tokens": 3, "cache_read_input_tokens": 5},
    ],
)
def test_unreadable_usage_is_none(api, usage):
    assert read_reply(whole(api, usage)) == Reply("r1", "m", (FINISH[api],), None)


def test_chat_usage_without_output_is_none():
    body = whole("chat", {"prompt_tokens": 4})
    assert read_reply(body).usage is None
    assert read_reply(ChatCompletion.construct(**body)).usage is None
    assert read_stream(events("chat", {"prompt_tokens": 4})).usage is None


@pytest.mark.parametrize(
    "value",
    [
        None,
        "text",
        b"x",
        4,
        [],
        {},
        object(),
        {"model": "Camry", "status": "sold"},
        {"id": "q1", "choices": ["a", "b"]},
        {"usage": "twice daily"},
    ],
)
def test_other_values_are_not_replies(value):
    assert read_reply(value) is None


@pytest.mark.parametrize(("api", "usage"), SAMPLES)
def test_only_chunks_with_output_count(parsed, api, usage):
    stream = events(api, usage)
    for chunks in (stream, parsed(api, stream)):
        assert [n for n, output in enumerate(map(ReplyReader().feed, chunks)) if output] == [2]


def test_tool_calls_reasoning_and_unknown_shapes_are_output(parsed):
    deltas = [{"tool_calls": [{"index": 0, "id": "c"}]}, {"reasoning_content": "Hm"}]
    chunks = [*parsed("chat", [chat_chunk(delta) for delta in deltas]), "text", {"type": "mine"}]
    assert list(map(ReplyReader().feed, chunks)) == [True] * 4


@pytest.mark.parametrize(("api", "usage"), SAMPLES)
def test_stream_left_early_has_no_usage(api, usage):
    assert read_stream(events(api, usage)[:3]) == Reply("r1", "m", (), None)


def test_anthropic_running_totals_are_not_increments():
    stream = [*events("messages", USAGE)[:3], message_delta(output_tokens=10)]
    assert read_stream(stream).usage is None
    assert read_stream([*stream, message_delta("end_turn", output_tokens=30)]).usage == Usage(
        10, 30
    )
    assert read_stream([*stream[:3], {"type": "message_stop"}]).usage is None


def test_chat_running_totals_are_not_increments():
    stream = [chat_chunk({"content": "a"}, usage=chat(completion_tokens=n)) for n in (1, 10)]
    assert read_stream(stream).usage is None
    last = chat_chunk({}, "stop", usage=chat(completion_tokens=30))
    assert read_stream([*stream, last]).usage == Usage(1000, 30)


def test_finish_reasons_follow_choice_order():
    stream = [chat_chunk({}, "length", index=1), chat_chunk({}, "stop"), chat_chunk({}, "stop")]
    assert read_stream(stream).finish_reasons == ("stop", "length")


KEYS = """id model type usage choices delta message response output status stop_reason finish_reason
index action service_tier prompt_tokens completion_tokens input_tokens output_tokens cached_tokens
prompt_tokens_details completion_tokens_details reasoning_tokens citation_tokens"""
KINDS = ["message_start", "message_delta", "message_stop", "response.completed", "web_search_call"]
JUNK = st.recursive(
    st.sampled_from([None, True, -1, 0, 7, 1.5, float("nan"), 10**400, "", *KINDS]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=4)
    ),
    max_leaves=8,
)


@settings(max_examples=200)
@given(st.sampled_from(SAMPLES), st.randoms(use_true_random=False), JUNK)
def test_damaged_replies_never_raise(sample, rng, junk):
    def damaged(value):
        if rng.random() < 0.1:
            return junk
        if isinstance(value, dict):
            return {key: damaged(item) for key, item in value.items()}
        return list(map(damaged, value)) if isinstance(value, list) else value

    for reply in (read_reply(damaged(whole(*sample))), read_stream(map(damaged, events(*sample)))):
        if reply:
            assert all(isinstance(text, str) for text in (reply.model or "", *reply.finish_reasons))
            assert reply.usage is None or PriceBook().cost("openai", "gpt-4o", reply.usage) >= 0

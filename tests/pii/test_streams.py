import json
from itertools import pairwise

import agent_framework as af
import pytest
from agent_framework.openai import OpenAIChatCompletionClient
from anthropic import types as anthropic
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessageChunk
from openai.types import responses
from openai.types.chat import ChatCompletionChunk
from pydantic_ai import messages as pai

from otelmw.pii import Redactor

redactor = Redactor(fields=["password"])
TEXT = "4242424242424242 or bob@example.com, 415-555-2671"
MASKED = "[CARD] or [EMAIL], [PHONE]"
ARGUMENTS = ['{"to": "bob@example.com"}', '{"password": "hunter2", "n": 1}']
MASKED_ARGUMENTS = ['{"to": "[EMAIL]"}', '{"password": "[REDACTED]", "n": 1}']


def split(text, size):
    return [text[start : start + size] for start in range(0, len(text), size)]


def interleaved(texts, size):
    """(index, piece) for texts that are streamed side by side."""
    numbered = [(n, i, p) for i, text in enumerate(texts) for n, p in enumerate(split(text, size))]
    return [(index, piece) for _, index, piece in sorted(numbered)]


@given(st.sampled_from([TEXT, *ARGUMENTS]), st.lists(st.integers(0, 50)))
def test_pieces_split_anywhere(text, cuts):
    pieces = [text[start:end] for start, end in pairwise([0, *sorted(cuts), None])]
    masked = redactor.pieces(pieces)
    assert len(masked) == len(pieces)
    assert "".join(masked) == redactor.text(text) != text
    assert redactor.chunks(pieces) == masked


def completion(delta, index=0):
    choices = [{"index": index, "delta": delta}]
    return ChatCompletionChunk(
        id="4242", model="a.bc@", created=1, object="chat.completion.chunk", choices=choices
    )


def tool_delta(index, piece):
    return completion({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})


def openai_chat(pieces):
    chunks = [completion({"content": piece}) for piece in pieces]
    return chunks, lambda chunks: [chunk.choices[0].delta.content for chunk in chunks]


def openai_responses(pieces):
    place = {"item_id": "msg_1", "output_index": 0, "content_index": 0}
    place |= {"logprobs": [], "sequence_number": 1}
    chunks = [
        responses.ResponseTextDeltaEvent(type="response.output_text.delta", delta=piece, **place)
        for piece in pieces
    ]
    done = responses.ResponseTextDoneEvent(type="response.output_text.done", text=TEXT, **place)
    return [*chunks, done], lambda chunks: [chunk.delta for chunk in chunks[:-1]]


def anthropic_events(pieces):
    start = anthropic.RawContentBlockStartEvent(
        type="content_block_start", index=0, content_block={"type": "text", "text": pieces[0]}
    )
    deltas = [
        anthropic.RawContentBlockDeltaEvent(
            type="content_block_delta", index=0, delta={"type": "text_delta", "text": piece}
        )
        for piece in pieces[1:]
    ]
    return [start, *deltas], lambda c: [c[0].content_block.text, *(e.delta.text for e in c[1:])]


def langchain(pieces):
    return [AIMessageChunk(piece) for piece in pieces], lambda chunks: [c.content for c in chunks]


def agent_framework(pieces):
    chunks = [af.ChatResponseUpdate(contents=[af.Content.from_text(piece)]) for piece in pieces]
    return chunks, lambda chunks: [chunk.text for chunk in chunks]


def pydantic_ai(pieces):
    chunks = [
        pai.PartStartEvent(index=0, part=pai.TextPart(pieces[0])),
        *(pai.PartDeltaEvent(index=0, delta=pai.TextPartDelta(piece)) for piece in pieces[1:]),
        pai.PartEndEvent(index=0, part=pai.TextPart(TEXT)),
    ]
    return chunks, lambda c: [c[0].part.content, *(e.delta.content_delta for e in c[1:-1])]


@pytest.mark.parametrize("size", [1, 4, 7, 30, 100])
@pytest.mark.parametrize(
    "host",
    [openai_chat, openai_responses, anthropic_events, langchain, agent_framework, pydantic_ai],
)
def test_text_streams(host, size):
    chunks, read = host(split(TEXT, size))
    masked = redactor.chunks(chunks)
    assert "".join(read(masked)) == MASKED
    assert "".join(read(chunks)) == TEXT
    assert "example" not in repr(masked)
    assert list(map(type, masked)) == list(map(type, chunks))


def test_a_final_snapshot_is_masked_on_its_own():
    assert redactor.chunks(pydantic_ai(split(TEXT, 5))[0])[-1].part.content == MASKED
    unmarked = [{"text": piece} for piece in (*split(TEXT, 5), TEXT)]
    *deltas, last = (chunk["text"] for chunk in redactor.chunks(unmarked))
    assert "".join(deltas) == last == MASKED


def test_running_snapshots_hold_no_part_of_a_match():
    chunks = [{"snapshot": text} for text in ("to", "to bob@ex", "to bob@example.com!")]
    assert [c["snapshot"] for c in redactor.chunks(chunks)] == ["to", "to [EMAIL]", "to [EMAIL]!"]


def test_constants_are_not_joined_but_repeated_text_is():
    clean = openai_chat(["a", "b", "c", "d"])[0]
    assert redactor.chunks(clean) is clean
    chunks, read = openai_chat(["4242"] * 4)
    assert read(redactor.chunks(chunks)) == ["[CARD]", "", "", ""]


@pytest.mark.parametrize("key", ["card", "text"])
def test_separate_records_are_each_masked(key):
    rows = [{key: "4111111111111111"}, {key: "5555555555554444"}]
    assert redactor.chunks(rows) == [{key: "[CARD]"}] * 2


def test_choices_are_kept_apart():
    chunks = [completion({"content": p}, i) for i, p in interleaved([TEXT, TEXT], 3)]
    texts = ["", ""]
    for chunk in redactor.chunks(chunks):
        texts[chunk.choices[0].index] += chunk.choices[0].delta.content
    assert texts == [MASKED, MASKED]


@pytest.mark.parametrize("size", [1, 5, 14])
def test_parallel_tool_calls_are_kept_apart(size):
    deltas = interleaved(ARGUMENTS, size)
    raw = [tool_delta(index, piece) for index, piece in deltas]
    client = OpenAIChatCompletionClient(model="m", api_key="x", base_url="http://127.0.0.1:1")
    streams = [
        (raw, lambda chunk: chunk.choices[0].delta.tool_calls[0].function.arguments),
        (
            [client._parse_response_update_from_openai(chunk) for chunk in raw],
            lambda update: update.contents[0].arguments,
        ),
        (
            [AIMessageChunk("", tool_call_chunks=[{"index": i, "args": p}]) for i, p in deltas],
            lambda chunk: chunk.tool_call_chunks[0]["args"],
        ),
    ]
    for chunks, read in streams:
        masked, texts = redactor.chunks(chunks), ["", ""]
        for (index, _), chunk in zip(deltas, masked, strict=True):
            texts[index] += read(chunk)
        assert texts == MASKED_ARGUMENTS
        shown = json.dumps(masked, default=vars)
        assert not any(part in shown for part in ('bo"', "bob", "b@e", "e.com", 'hu"', "unter"))


def test_an_event_named_append_does_not_end_the_text():
    chunks = [{"type": "append", "text": piece} for piece in split(TEXT, 5)]
    assert "".join(chunk["text"] for chunk in redactor.chunks(chunks)) == MASKED

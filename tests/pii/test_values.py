import copy
import json
from collections import OrderedDict, UserDict, defaultdict, deque, namedtuple
from dataclasses import dataclass
from types import MappingProxyType, SimpleNamespace

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otelmw.pii import MAX_DEPTH, RedactionError, Redactor

redactor = Redactor(fields=["password"])
EMAIL = "bob@example.com"
Pair = namedtuple("Pair", "left password")


@dataclass(frozen=True, slots=True)
class Frozen:
    value: object


class Model(pydantic.BaseModel, frozen=True, extra="allow"):
    value: object


@pytest.mark.parametrize(
    "build",
    [
        lambda v: [1, (v, None), {v}, frozenset([v]), deque([v], maxlen=2)],
        lambda v: {v: 1.5, "k": v.encode(), "b": bytearray(b"\xff " + v.encode())},
        lambda v: OrderedDict(a=v),
        lambda v: defaultdict(list, a=v),
        lambda v: UserDict(a=v),
        lambda v: MappingProxyType({"a": v}),
        lambda v: Pair(v, None),
        lambda v: Frozen([v]),
        lambda v: Model(value=v, other=v),
        lambda v: SimpleNamespace(a=v, _b=[v]),
    ],
)
def test_types_and_shape_are_kept_and_the_original_is_not_changed(build):
    original, clean = build(EMAIL), build("nothing")
    masked = redactor.redact(original)
    assert (masked, type(masked)) == (build("[EMAIL]"), type(original))
    assert original == build(EMAIL)
    assert redactor.redact(clean) is clean


def host_messages(text):
    import agent_framework as af
    from anthropic.types import ToolUseBlock
    from langchain_core.messages import AIMessage
    from mcp.types import CallToolResult, TextContent
    from openai.types.chat import ChatCompletionMessage
    from pydantic_ai.messages import ToolReturnPart

    call = af.Content.from_function_call("call_1", "send", arguments={"to": text})
    return [
        (af.Message("user", [text, call]), lambda m: [m.text, m.contents[1].arguments["to"]]),
        (
            AIMessage(text, tool_calls=[{"id": "call_1", "name": "f", "args": {"to": text}}]),
            lambda m: [m.content, m.tool_calls[0]["args"]["to"]],
        ),
        (ToolReturnPart("send", text, "call_1"), lambda m: [m.content]),
        (
            CallToolResult(content=[TextContent(type="text", text=text)]),
            lambda m: [m.model_dump()["content"][0]["text"]],
        ),
        (ChatCompletionMessage(role="assistant", content=text), lambda m: [m.content]),
        (
            ToolUseBlock(type="tool_use", id="toolu_1", name="f", input={"to": text}),
            lambda m: [m.input["to"]],
        ),
        (KeyError(text), lambda error: list(error.args)),
    ]


def test_host_messages():
    for message, read in host_messages(EMAIL):
        masked = redactor.redact(message)
        assert type(masked) is type(message)
        assert (set(read(masked)), set(read(message))) == ({"[EMAIL]"}, {EMAIL})
        assert redactor.redact(masked) is masked


def test_a_key_says_what_its_value_is():
    value = {"phoneNumber": "5403926876", "ssn": 482913570, "order": 482913570}
    value["phone"] = {"home": ["451 5986"]}
    expected = {"phoneNumber": "[PHONE]", "ssn": "[SSN]", "order": 482913570}
    expected["phone"] = {"home": ["[PHONE]"]}
    assert redactor.redact(value) == expected
    assert json.loads(redactor.text(json.dumps(value))) == expected


def test_named_fields():
    value = {"PassWord": {"a": 1}, "pair": Pair(1, 2), "model": Model(value=1, password="x")}
    assert redactor.redact(value) == {
        "PassWord": "[REDACTED]",
        "pair": Pair(1, "[REDACTED]"),
        "model": Model(value=1, password="[REDACTED]"),
    }


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        (r'{"a":  "x\nbob\u0040example.com\u00e9 "}', r'{"a":  "x\n[EMAIL] "}'),
        (r'["\ud83d\ude00 bob@example.com\""]', r'["\ud83d\ude00 [EMAIL]\""]'),
        (r'"{\"password\": [1], \"n\": 1}"', r'"{\"password\": \"[REDACTED]\", \"n\": 1}"'),
        ('{"n": 4111111111111111, "x": 1.50}', '{"n": "[CARD]", "x": 1.50}'),
        ('Got {"password": "a\\"b", "n": 1}.', 'Got {"password": "[REDACTED]", "n": 1}.'),
        (
            '{"n": "\\n415-555-2671", "password": "cu',
            '{"n": "\\n[PHONE]", "password": "[REDACTED]"',
        ),
        ("[" * 100_000 + EMAIL, "[" * 100_000 + "[EMAIL]"),
    ],
    ids=range(7),
)
def test_json_text_keeps_its_layout(text, masked):
    assert redactor.text(text) == masked


WORDS = st.sampled_from(
    [EMAIL, "al@example.org", "415-555-2671", " ", "\n", '"', "é😀", "password"]
)
TEXTS = st.lists(WORDS, max_size=4).map("".join)
VALUES = st.recursive(
    TEXTS | st.none() | st.booleans() | st.sampled_from([7, 0.5, 4111111111111111]),
    lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner) | inner.map(json.dumps),
    max_leaves=8,
)


@given(st.dictionaries(TEXTS, VALUES, max_size=4))
def test_json_text_is_masked_as_its_value_is(value):
    original = copy.deepcopy(value)
    masked = redactor.redact(value)
    assert json.loads(redactor.text(json.dumps(value))) == masked
    assert len(masked) == len(value)
    assert value == original


def test_cycles_and_great_depth_are_refused():
    cycle, deep = [], []
    cycle.append(SimpleNamespace(back=cycle))
    for _ in range(MAX_DEPTH - 1):
        deep = [deep, deep]  # shared, so a walk that forgets takes 2**100 steps
    assert redactor.redact(deep) is deep
    with pytest.raises(RedactionError, match="contains itself"):
        redactor.redact(cycle)
    with pytest.raises(RedactionError, match="levels deep"):
        redactor.redact([deep])


SCRAPS = st.sampled_from(
    [EMAIL, "hello", "", "my password is Hunter22", "4155552671", "x9k2m4q7", "Basic YWRtaW46aHVu"]
)
KEYS = st.sampled_from(["a", "role", "model", "phone", "pin", "token", "authorization", "A", EMAIL])
PLAIN = st.recursive(
    SCRAPS | st.sampled_from([None, True, 0.5, 1234, 4155552671, 4111111111111111]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(KEYS, inner, max_size=3)
        | inner.map(json.dumps)
    ),
    max_leaves=4,
)


@settings(max_examples=500)
@given(PLAIN)
def test_the_quick_proof_agrees_with_the_walk(value):
    assert Redactor().redact(value) == Redactor().redact((value,))[0]  # a tuple is not plain

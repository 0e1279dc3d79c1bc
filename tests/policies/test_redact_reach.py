"""`Redact` judges what will be read, and leaves alone what must arrive as it is."""

# ruff: noqa: F401, F811 - fixtures are imported
import base64
import enum
import io
import json
import random
from pathlib import Path

import anthropic
import openai
import pandas
import pydantic
import pytest
import sqlalchemy
from langchain_openai import OpenAIEmbeddings
from langgraph.graph import START, MessagesState, StateGraph

import otelmw
from otelmw.policies import Pseudonymize, Redact
from tests.support.clients import HELLO, server
from tests.support.model_server import raw

BOB = "bob@example.com"


def test_by_default_no_tool_runs_on_personal_data_or_its_mask(seen):
    sent = []
    tools = seen.pipeline(Redact()).executor(seen.pipeline().tool(sent.append, name="send"))
    for to in (BOB, "[EMAIL]", "mailto:%5BEMAIL%5D", {"[PHONE]": 1}, "[TODO]"):
        tools.execute("send", {"object": to})
    assert sent == ["[TODO]"]
    assert [each["reason"] for each in seen.audit] == ["sensitive_data"] * 4 + [None]


@pytest.mark.parametrize("options", [{}, {"on": "results"}, {"on": "results", "only": "read"}])
def test_a_mask_is_never_saved_in_a_file(seen, tmp_path, options):
    (path := tmp_path / "notes").write_text(f"Owner: {BOB}")
    pipeline = seen.pipeline(Redact(**options))
    read = pipeline.tool(lambda: path.read_text(), name="read")
    write = pipeline.tool(lambda text: path.write_text(text), name="write")
    with pytest.raises(otelmw.Denied, match=r"\[EMAIL\]"):
        write(read() + " (edited)")
    assert path.read_text() == f"Owner: {BOB}"


def rows():
    with sqlalchemy.create_engine("sqlite://").connect() as connection:
        return connection.execute(sqlalchemy.text(f"select '{BOB}' a, '4155552671' phone")).all()


class Computed(pydantic.BaseModel):
    @pydantic.computed_field
    def email(self) -> str:
        return BOB


SHOWN = {
    "frame": lambda: pandas.DataFrame({"email": [BOB], "phone": ["4155552671"]}),
    "long frame": lambda: pandas.DataFrame({"a": ["x"] * 100 + [BOB] + ["x"] * 100}),
    "series": lambda: {"emails": pandas.Series([BOB])},
    "array": lambda: pandas.Series([BOB]).to_numpy(),
    "rows": rows,
    "mappings": lambda: [row._mapping for row in rows()],
    "path": lambda: Path("/mail", BOB),
    "enum": lambda: enum.Enum("Owner", {"bob": BOB}).bob,
    "computed": lambda: Computed(),
    "bytes": lambda: f"\0{BOB}".encode(),
}


@pytest.mark.parametrize("kind", SHOWN)
def test_whatever_a_tool_returns_is_masked_or_withheld(seen, kind):
    def result_under(policy):
        return (
            seen.pipeline(policy).executor(seen.pipeline().tool(SHOWN[kind], name="t")).execute("t")
        )

    masked = result_under(Redact(on="results"))
    assert masked.outcome == "ok" and not hasattr(masked.value, "to_dict")
    assert not any(each in f"{masked.content} {masked.value!r}" for each in ("bob@", "4155552671"))
    assert result_under(Redact(on="results", action="refuse")).reason == "sensitive_data"


def test_a_clean_object_stays_what_it_is(seen):
    frame = pandas.DataFrame({"total": [1, 2]})
    assert seen.pipeline(Redact()).tool(lambda: frame)() is frame


class Unreadable:
    def __repr__(self):
        raise RuntimeError(BOB)


@pytest.mark.parametrize(("value", "why"), [(Unreadable(), "read a Un"), (io.StringIO(), "file")])
def test_what_cannot_be_read_is_refused_with_the_reason(seen, value, why):
    with pytest.raises(otelmw.Rejected, match=why):
        seen.pipeline(Redact()).tool(lambda: value)()


def prompt_under(policy, content):
    return otelmw.Pipeline(policy).model(lambda messages: messages is content)(content)


SIGNED = (
    "https://b.s3.amazonaws.com/a.png?X-Amz-Credential=AKIAIOSFODNN7EXAMPLE&X-Amz-Signature=a1f9"
)
BY_CHANCE = "Eq0/DE89370400440532013000+Zx9"


@pytest.mark.parametrize(
    "part",
    [
        {"type": "image_url", "image_url": {"url": SIGNED}},
        {"type": "input_image", "image_url": SIGNED},
        {"type": "document", "source": {"type": "url", "url": SIGNED}},
        {"file_data": {"file_uri": SIGNED}},
        {"type": "thinking", "thinking": "Call 415-555-2671?", "signature": BY_CHANCE},
        {"type": "redacted_thinking", "data": BY_CHANCE},
        {"type": "reasoning", "encrypted_content": BY_CHANCE},
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{BY_CHANCE}"}},
        {"type": "text", "text": f"![chart](data:image/png;base64,{'Ab1' * 50}{BY_CHANCE * 3})"},
    ],
)
@pytest.mark.parametrize("policy", [Redact("prompts"), Pseudonymize()], ids=type)
def test_opaque_values_arrive_intact(policy, part):
    assert prompt_under(policy, [{"role": "user", "content": [part]}])


@pytest.mark.parametrize(
    "data", [{"url": SIGNED}, {"signature": f"Bob, {BOB}"}, {"text": BOB, "signature": "c2ln"}]
)
def test_data_that_only_has_such_a_key_is_masked(data):
    assert not prompt_under(Redact("prompts"), [data])


def test_random_images_come_through_unchanged():
    rng, policy = random.Random(0), Redact("prompts")
    for _ in range(30):
        encoded = base64.b64encode(rng.randbytes(1_000_000)).decode()
        forms = [{"data": encoded}, f"data:image/png;base64,{encoded}", f"See {encoded}."]
        assert prompt_under(policy, forms)


@pytest.fixture
def clients(server, seen):
    server.script = lambda body: raw({})

    def under(policy, **options):
        gpt = openai.OpenAI(base_url=server.url, api_key="test")
        claude = anthropic.Anthropic(base_url=server.root, api_key="test")
        return [seen.pipeline(policy).wrap(each, **options) for each in (gpt, claude)]

    return under


@pytest.mark.parametrize("policy", [Redact("prompts"), Pseudonymize()], ids=type)
def test_text_that_an_endpoint_only_reads_is_masked(clients, server, seen, policy):
    gpt, claude = clients(policy)
    claude.messages.count_tokens(model="m", system=BOB, messages=iter([{"content": BOB}]))
    gpt.responses.input_tokens.count(model="m", input=BOB)
    gpt.moderations.create(input=BOB)
    gpt.vector_stores.search("v1", query=BOB)
    sent = json.dumps(server.requests)
    assert (sent.count("[EMAIL"), BOB in sent, seen.audit) == (5, False, [])


def test_text_that_an_endpoint_keeps_is_refused(clients, server, seen):
    gpt, _ = clients(Redact("prompts"))
    gpt.conversations.create(items=HELLO)
    with pytest.raises(otelmw.Denied, match="sensitive_data"):
        gpt.conversations.create(items=[{"role": "user", "content": BOB}])
    with pytest.raises(otelmw.Denied, match="model:files"):
        gpt.files.create(file=BOB.encode(), purpose="batch")
    assert (len(server.requests), [each["policy"] for each in seen.audit]) == (1, ["Redact"] * 2)
    clients(Redact("prompts"), unguarded=["model:files"])[0].files.create(file=b"", purpose="batch")
    assert len(server.requests) == 2


@pytest.mark.parametrize("policy", [Redact(), Pseudonymize()], ids=type)
def test_embeddings_in_a_wrapped_graph_are_refused(server, seen, policy):
    model = OpenAIEmbeddings(base_url=server.url, api_key="test", check_embedding_ctx_length=False)
    graph = StateGraph(MessagesState).add_node("store", lambda state: model.embed_query(BOB))
    with pytest.raises(otelmw.Denied, match="sensitive_data"):
        seen.pipeline(policy).wrap(graph.add_edge(START, "store").compile()).invoke(
            {"messages": []}
        )
    assert (server.requests, seen.audit[0]["policy"]) == ([], type(policy).__name__)

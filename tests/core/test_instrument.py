"""Which pipeline is in force for a client that nobody has wrapped."""

# ruff: noqa: F401, F811 - fixtures are imported
import openai
import pytest

import otelmw
from otelmw.policies import Budget, CallLimit, Redact
from tests.support.clients import HELLO, server


@pytest.fixture
def client(server):
    with openai.OpenAI(base_url=server.url, api_key="test") as made:
        yield made
    otelmw.uninstrument()


def noting(order, name):
    @otelmw.model_middleware
    async def note(ctx, call_next):
        order.append(name)
        await call_next()

    return note


def test_the_processs_pipelines_are_around_an_objects_own(seen, client):
    order = []
    first, second, own = (seen.pipeline(noting(order, name)) for name in ("first", "second", "own"))
    for pipeline in (first, second, first):
        otelmw.instrument(pipeline)
    own.wrap(client).chat.completions.create(model="gpt-4o", messages=HELLO)
    otelmw.uninstrument()
    client.chat.completions.create(model="gpt-4o", messages=HELLO)
    assert order == ["first", "second", "own", "own"]
    assert seen.outcomes() == [("gpt-4o", "ok")] * 2


def test_instrument_takes_only_a_pipeline():
    with pytest.raises(TypeError, match="expected a Pipeline, not str"):
        otelmw.instrument("otelmw.toml")


def test_a_middlewares_own_call_is_exempt(seen, client, server):
    @otelmw.model_middleware
    async def judge(ctx, call_next):
        client.chat.completions.create(model="judge", messages=HELLO)
        await call_next()

    otelmw.instrument(seen.pipeline(judge))
    client.chat.completions.create(model="gpt-4o", messages=HELLO)
    assert (len(server.requests), seen.outcomes()) == (2, [("gpt-4o", "ok")])


def embed_in_a_run(pipeline, client, text="hello"):
    embed = lambda: client.embeddings.create(model="text-embedding-3-small", input=text)  # noqa: E731
    return pipeline.agent(embed, name="finance")()


def test_a_librarys_embedding_is_charged_and_only_a_policy_that_names_it_binds(seen, client):
    budget = Budget(usd=1, per="all", period="day", store="memory://")
    embed_in_a_run(seen.pipeline(budget, CallLimit(model_calls=0)), client)
    assert budget.balance().spent == pytest.approx(100 * 0.02 / 1e6)
    naming = CallLimit(model_calls=0, only=["text-embedding-*"])
    with pytest.raises(otelmw.Denied):
        embed_in_a_run(seen.pipeline(naming), client)


def test_redact_refuses_a_librarys_text_and_never_rewrites_it(seen, client, server):
    pipeline = seen.pipeline(Redact(on=["prompts"]))
    embed_in_a_run(pipeline, client)
    with pytest.raises(otelmw.Denied) as refusal:
        embed_in_a_run(pipeline, client, "bob@example.com")
    assert (refusal.value.reason, len(server.requests)) == ("sensitive_data", 1)

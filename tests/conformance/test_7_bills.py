"""One reply has one outcome and one cost, whichever host it passes through."""

import asyncio
import socket

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import otelmw
from otelmw.policies import Budget, CircuitBreaker, Retry
from otelmw.testing import record
from tests.conformance.driver import MODEL, Endpoint, Spec
from tests.conformance.harness import PRICES, REPLY_COST, STREAMED, Host, check
from tests.support.clients import HELLO
from tests.support.model_server import fail, raw, say
from tests.support.wire import USAGE, shaped

ERROR = {"error": {"message": "The provider is down.", "code": 502}}
#: How each reply is shaped, and its (input tokens, output tokens, USD).
BILLS = {
    "unlisted_reasoning": ({"usage": USAGE | {"total_tokens": 1020}}, (100, 920, 0.0141)),
    "running_totals": ({"running": True}, (100, 20, REPLY_COST)),
    "vendors_cache": (
        {"usage": USAGE | {"prompt_tokens": 10_000, "prompt_cache_hit_tokens": 9000}},
        (10_000, 20, 0.006),
    ),
    "two_closings": ({"closings": 2, "model": "gpt-4o-mini"}, (100, 20, 0.000027)),
    "stated_cost": ({"usage": USAGE | {"cost": 0.5}, "model": "acme/unlisted"}, (100, 20, 0.5)),
    "cut_at_length": ({"finish": "length"}, (100, 20, REPLY_COST)),
}


def daily(usd=1):
    return Budget(usd=usd, per="all", period="day", store="memory://")


def figures(seen):
    """Of the only model call."""
    (span,) = (span for span in seen.spans if span.name.startswith("chat"))
    names = ("gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens", "otelmw.cost.usd")
    return tuple(map(span.attributes.get, names))


@check("The bill is what the provider sent", cases=tuple(BILLS))
async def test_bill(host, seen, case):
    shape, expected = BILLS[case]
    host.server.script = shaped(**shape)
    pipeline = host.pipeline(prices={} if "model" in shape else PRICES)
    await host.attempt(host.driver.wrap(pipeline, host.build()))
    assert figures(seen) == pytest.approx(expected)


@check("An error sent with HTTP 200 is `failed`, and free", cases=("circuit", "retry"))
async def test_failed_reply(host, case):
    budget, failures = daily(), [1, 1] if case == "circuit" else [1]

    def reply(body):
        is_failing = failures and failures.pop()
        return raw([ERROR] if body.get("stream") else ERROR) if is_failing else say("Paid.")

    host.server.script = reply
    policy = CircuitBreaker(1) if case == "circuit" else Retry(only=[MODEL], backoff=0)
    agent = host.guarded([], policy, budget)
    first = await host.attempt(agent)
    if case == "retry":
        assert (first, budget.balance().spent) == ("Paid.", pytest.approx(REPLY_COST))
    else:
        assert (await host.attempt(agent)).reason == "circuit_open"
        assert (host.outcomes("model"), budget.balance().spent) == (["failed", "denied"], 0)
    assert host.seen.metric("otelmw_unpriced_calls_total") == 0


@check("A request that never left costs nothing", once=True)
async def test_never_left(host):
    budget = daily()
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}/v1"
        agent = host.driver.build(Spec(), Endpoint(url))
        await host.attempt(
            host.driver.wrap(host.pipeline(Retry(only=[MODEL], attempts=1), budget), agent)
        )
    assert (host.outcomes("model"), budget.balance().spent) == (["failed"], 0)
    assert host.seen.metric("otelmw_unpriced_calls_total") == 0


@check("A record follows the model that was sent")
async def test_another_model(host, seen):
    @otelmw.model_middleware
    async def cheaper(ctx, call_next):
        ctx.options["model"] = "gpt-4o-mini"
        await call_next()

    budget = Budget(usd=1, per="model", period="day", store="memory://")
    host.script(say("Paid."))
    assert await host.ask(host.guarded([], budget, cheaper)) == "Paid."
    assert host.requests[0]["model"] == "gpt-4o-mini"
    assert seen.span("chat gpt-4o-mini").attributes["gen_ai.request.model"] == "gpt-4o-mini"
    assert seen.outcomes("model") == [("gpt-4o-mini", "ok")]
    spent = [budget.balance(model=name).spent for name in (MODEL, "gpt-4o-mini")]
    assert spent == [0, host.cost(name="gpt-4o-mini")] == [0, pytest.approx(0.000027)]


@check("Our request for usage is withdrawn if the server objects", modes=STREAMED)
async def test_objection(host):
    host.server.script = lambda body: (
        fail(422, message="Extra inputs are not permitted")
        if "stream_options" in body
        else say("Hi")
    )
    unwrapped = await host.attempt(host.build())
    wrapped = await host.attempt(host.guarded())
    assert wrapped == unwrapped or type(wrapped) is type(unwrapped) is not str  # if the host asks


COUNTS = st.integers(1, 5000)
SHAPES = st.fixed_dictionaries(
    {
        "usage": st.none()
        | st.fixed_dictionaries(
            {"prompt_tokens": COUNTS, "completion_tokens": COUNTS},
            optional={
                "total_tokens": st.integers(10_000, 20_000),
                "prompt_cache_hit_tokens": COUNTS,
                "cache_creation_input_tokens": COUNTS,
                "prompt_tokens_details": st.fixed_dictionaries({"cached_tokens": COUNTS}),
                "completion_tokens_details": st.fixed_dictionaries({"reasoning_tokens": COUNTS}),
                "cost": st.floats(0, 2),
            },
        ),
        "running": st.booleans(),
        "closings": st.integers(1, 2),
        "finish": st.sampled_from(["stop", "stop", "length", "error", None]),
        "model": st.sampled_from([MODEL, "gpt-4o-mini", "acme/unlisted"]),
    }
)


@check("Any reply costs what it does on the bare client", modes=("async", "stream"))
def test_same_as_the_client(run, model_server):
    driver, mode, _ = run

    def bill(seen):
        (call,) = (each for each in seen.audit if each["layer"] == "model")
        return figures(seen), call["reason"] == "model_error"

    async def in_the_host(leaves):
        with record() as seen:
            host = Host(driver, mode, model_server, seen)
            agent = host.guarded([], Retry(only=[MODEL], attempts=1))
            await (host.read(agent, each=lambda chunk: False) if leaves else host.attempt(agent))
            await host.settled()
        return bill(seen)

    def on_the_client(leaves, is_streamed):
        with record() as seen, Endpoint(model_server.url).sync_client() as client:
            seen.pipeline(prices=PRICES).wrap(client)
            create = client.with_options(max_retries=0).chat.completions.create
            try:
                reply = create(model=MODEL, messages=HELLO, stream=is_streamed)
                if is_streamed:
                    with reply:
                        next(reply) if leaves else list(reply)
            except Exception:  # noqa: BLE001 - the record says how it ended
                pass
        return bill(seen)

    @settings(max_examples=10, database=None)
    @given(SHAPES, st.sampled_from([False, False, mode == "stream"]))
    def compare(shape, leaves):
        # A reader that leaves does so long before the end, which some hosts read ahead to.
        model_server.script = shaped(**shape, chunk_delay=0.03 * leaves)
        hosts = asyncio.run(in_the_host(leaves))
        assert hosts == on_the_client(leaves, bool(model_server.requests[-1].get("stream")))

    compare()

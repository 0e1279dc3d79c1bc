"""Decorators, the executor and the clients under trio."""

# ruff: noqa: F401, F811 - fixtures are imported
from contextlib import aclosing

import pytest
import trio

import otelmw
from otelmw.policies import Budget, Retry, Timeout
from tests.support.clients import Api, server
from tests.support.model_server import say
from tests.support.needs import program
from tests.support.redis_server import RedisServer

MIDDLEWARE = pytest.mark.parametrize("middleware", [(), (Timeout(30),)], ids=["alone", "timed"])


async def words():
    for word in "ab":
        await trio.sleep(0)
        yield word
    await trio.sleep_forever()


@MIDDLEWARE
@pytest.mark.parametrize("endpoint", ["chat", "responses", "messages"])
def test_a_client_streams_and_is_priced(seen, server, endpoint, middleware):
    api, server.script = Api(server, endpoint, is_async=True), [say("It is paid.")] * 2

    async def main():
        async with seen.pipeline(*middleware).wrap(api.client()) as client:
            chunks = [chunk async for chunk in await api.create(client, stream=True)]
            return api.streamed_text(chunks), api.text(await api.create(client))

    assert trio.run(main) == ("It is paid.",) * 2
    assert [(each["outcome"], each["cost_usd"] > 0) for each in seen.audit] == [("ok", True)] * 2


@MIDDLEWARE
@pytest.mark.parametrize("way", ["closed", "cancelled", "dropped", "kept"])
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_stream_that_is_left_ends_once(seen, way, middleware):
    kept = []

    async def main():
        stream = seen.pipeline(*middleware).tool(words)()
        assert [await anext(stream), await anext(stream)] == ["a", "b"]
        if way == "closed":
            await stream.aclose()
        elif way == "cancelled":
            with trio.move_on_after(0.01) as scope:
                await anext(stream)
            assert scope.cancelled_caught
        elif way == "kept":
            return kept.append(stream)
        del stream
        await trio.sleep(0.02)
        assert seen.outcomes()

    trio.run(main)
    assert seen.outcomes() == [("words", "cancelled")]


def test_a_timeout_ends_a_call_and_a_stream(seen):
    pipeline = seen.pipeline(Timeout(0.05))

    async def main():
        with pytest.raises(otelmw.TimedOut):
            await pipeline.tool(trio.sleep_forever, name="wait")()
        with pytest.raises(otelmw.TimedOut):
            async for _ in pipeline.tool(words)():
                pass

    trio.run(main)
    assert [each["reason"] for each in seen.audit] == ["timeout"] * 2


def test_the_executor_retries_and_charges_a_budget_in_redis(seen):
    program("redis-server", "valkey-server")
    failures = [ConnectionError()]

    def flaky() -> str:
        if failures:
            raise failures.pop()
        return "done"

    async def calm() -> str:
        await trio.sleep(0)
        return "done"

    with RedisServer() as redis, otelmw.request_context(tenant="acme"):
        budget = Budget(usd=1, per="tenant", period="day", store=redis.url)
        pipeline = seen.pipeline(budget, Retry(only=["flaky"]), tool_costs={"calm": 0.25})
        results = trio.run(pipeline.executor(flaky, calm).aexecute_all, [["flaky"], ["calm"]])
        assert [each.content for each in results] == ["done", "done"]
        assert trio.run(budget.abalance).spent == 0.25

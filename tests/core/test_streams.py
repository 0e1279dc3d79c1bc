import asyncio
import contextlib
import gc
import inspect
import logging
import threading
import time

import anyio
import pytest
from opentelemetry import trace

import otelmw
from otelmw.core.locks import shared_lock
from tests.support.calls import eventually


def counting(pipeline, log, error=None):
    """The same three chunks, as a generator and as an async generator."""

    def numbers():
        try:
            yield from (1, 2)
            if error:
                raise error
            yield 3
        finally:
            log.append("cleaned up")

    async def async_numbers():
        with contextlib.closing(numbers()) as source:
            for number in source:
                await asyncio.sleep(0)
                yield number

    return pipeline.tool(numbers), pipeline.tool(name="numbers")(async_numbers)


def settling(log):
    @otelmw.tool_middleware
    async def settle(ctx, call_next):
        try:
            await call_next()
        finally:
            await ctx.sleep(0.001)
            log.append(ctx.outcome)

    return settle


ENDINGS = [("exhaust", "ok"), ("close", "cancelled"), ("drop", "cancelled"), ("raise", "failed")]


@pytest.mark.parametrize(("ending", "outcome"), ENDINGS)
def test_every_ending_of_a_sync_stream_ends_the_call_once(seen, ending, outcome):
    log = []
    stream = counting(seen.pipeline(settling(log)), log, ending == "raise" and KeyError)[0]()
    assert next(stream) == 1 and log == []
    if ending == "drop":
        cycle = [stream]
        cycle.append(cycle)
        del stream, cycle
        gc.collect()
    else:
        with contextlib.suppress(KeyError):
            stream.close() if ending == "close" else list(stream)
        assert list(stream) == []
        stream.close()
    eventually(lambda: seen.spans)
    assert log == ["cleaned up", outcome]
    assert seen.outcomes() == [("numbers", outcome)]
    assert seen.metric("otelmw_calls_in_flight") == 0


@pytest.mark.parametrize(("ending", "outcome"), ENDINGS)
async def test_every_ending_of_an_async_stream_ends_the_call_once(seen, ending, outcome):
    log = []
    stream = counting(seen.pipeline(settling(log)), log, ending == "raise" and KeyError)[1]()
    assert await anext(stream) == 1 and log == []
    if ending == "drop":
        del stream
        gc.collect()
        await asyncio.to_thread(eventually, lambda: seen.spans)
    else:
        with contextlib.suppress(KeyError):
            await stream.aclose() if ending == "close" else [chunk async for chunk in stream]
        assert [chunk async for chunk in stream] == []
        await stream.aclose()
    assert log == ["cleaned up", outcome]
    assert seen.outcomes() == [("numbers", outcome)]
    assert seen.metric("otelmw_calls_in_flight") == 0


async def test_a_generator_that_is_never_read_records_nothing(seen):
    sync, asynchronous = counting(seen.pipeline(), [])
    sync(), asynchronous(), sync().close(), await asynchronous().aclose()
    gc.collect()
    assert seen.spans == []


async def test_identity_is_captured_at_the_call_and_judged_at_the_first_read(seen):
    @otelmw.tool_middleware
    async def only_acme(ctx, call_next):
        if ctx.identity.tenant != "acme":
            raise otelmw.Denied("unauthorized")
        await call_next()

    sync, asynchronous = counting(seen.pipeline(only_acme), [])
    anonymous = sync(), asynchronous()
    with otelmw.request_context(tenant="acme"):
        known = sync(), asynchronous()
        with pytest.raises(otelmw.Denied):
            next(anonymous[0])
        with pytest.raises(otelmw.Denied):
            await anext(anonymous[1])
    assert list(known[0]) == [chunk async for chunk in known[1]] == [1, 2, 3]


async def test_the_consumer_is_never_inside_the_streams_context(seen, caplog):
    sync, asynchronous = (function() for function in counting(seen.pipeline(), []))

    async def read():
        next(sync), await anext(asynchronous)
        assert otelmw.current() is None and not trace.get_current_span().is_recording()

    await asyncio.create_task(read())
    await asyncio.create_task(asynchronous.aclose())
    await asyncio.to_thread(sync.close)
    assert seen.outcomes() == [("numbers", "cancelled")] * 2
    assert not [record for record in caplog.records if record.levelno >= logging.ERROR]


async def test_a_middlewares_timeout_does_not_cancel_the_consumer(seen):
    @otelmw.tool_middleware
    async def hurry(ctx, call_next):
        async with asyncio.timeout(0.05):
            await call_next()

    stream = counting(seen.pipeline(hurry), [])[1]()
    await anext(stream)
    await asyncio.sleep(0.15)
    with pytest.raises(TimeoutError):
        await anext(stream)
    assert seen.outcomes() == [("numbers", "failed")]


async def test_cancelling_the_consumer_settles_the_call(seen):
    log = []

    @seen.pipeline(settling(log)).tool
    async def stalls():
        await asyncio.sleep(60)
        yield

    with pytest.raises(TimeoutError):
        await asyncio.wait_for(anext(stalls()), 0.02)
    assert log == ["cancelled"]


async def test_a_held_stream_releases_nothing_before_the_verdict(seen):
    log = []

    class Reverse(otelmw.ToolMiddleware):
        holds_stream = True

        async def process(self, ctx, call_next):
            await call_next()
            ctx.result = ctx.result[::-1]

    sync, asynchronous = counting(seen.pipeline(Reverse()), log)
    assert next(sync()) == 3 and log == ["cleaned up"]
    assert [chunk async for chunk in asynchronous()] == [3, 2, 1]


def test_a_stream_cannot_be_repeated_once_a_chunk_is_out(seen):
    class Again(otelmw.ToolMiddleware):
        repeats = True

        async def process(self, ctx, call_next):
            await call_next()
            await call_next()

    with pytest.raises(RuntimeError, match="chunk has reached"):
        list(counting(seen.pipeline(Again()), [])[0]())


def test_a_finaliser_closes_nothing_in_place(seen):
    closers = []

    @seen.pipeline().tool
    def numbers():
        try:
            yield 1
        finally:
            closers.append(threading.current_thread())

    stream = numbers()
    next(stream)
    with shared_lock:
        del stream
        assert not seen.audit
    eventually(lambda: seen.audit)
    assert closers != [threading.current_thread()]


async def test_send_throw_and_the_return_value_are_as_undecorated(seen):
    pipeline = seen.pipeline()

    @pipeline.tool
    def echo():
        try:
            yield (yield "ready")
        except KeyError:
            yield "caught"
        return "done"

    @pipeline.tool
    async def async_echo():
        try:
            yield (yield "ready")
        except KeyError:
            yield "caught"

    assert inspect.isgeneratorfunction(echo) and inspect.isasyncgenfunction(async_echo)
    one, other = echo(), async_echo()
    assert [next(one), one.send(5), one.throw(KeyError())] == ["ready", 5, "caught"]
    assert await anext(other) == "ready"
    assert [await other.asend(5), await other.athrow(KeyError())] == [5, "caught"]
    with pytest.raises(StopIteration, match="done"):
        next(one)
    assert await anext(other, None) is None
    assert seen.outcomes() == [("echo", "ok"), ("async_echo", "ok")]


def test_a_deadline_frees_a_sync_consumer_from_a_stalled_source(seen):
    release = threading.Event()

    @otelmw.tool_middleware
    async def hurry(ctx, call_next):
        await ctx.within(0.2, call_next)

    @seen.pipeline(hurry).tool
    def stalls():
        yield time.monotonic()
        release.wait(60)

    stream = stalls()
    next(stream)
    with pytest.raises(TimeoutError):
        next(stream)
    release.set()
    assert [(call["outcome"], call["reason"]) for call in seen.audit] == [("failed", "timeout")]


def test_a_stream_left_early_has_no_usage_rather_than_none_spent(seen):
    @seen.pipeline().model(provider="openai", model="gpt-4o")
    def ask():
        for _ in range(10):
            yield {"choices": [{"delta": {"content": "a"}}]}
        yield {"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 10}}

    with contextlib.closing(ask()) as stream:
        next(stream), next(stream), next(stream)
    assert seen.metric("otelmw_unpriced_calls_total", cause="no_usage") == 1
    assert len(list(ask())) == 11
    assert seen.metric("otelmw_tokens_total") == 110
    assert seen.metric("otelmw_model_first_chunk_seconds_count") == 2


def test_a_sync_stream_under_a_deadline_stays_on_one_thread(seen):
    threads = set()

    @otelmw.tool_middleware
    async def hurry(ctx, call_next):
        await ctx.within(60, call_next)

    @seen.pipeline(hurry).tool
    def rows():
        try:
            while True:
                yield threads.add(threading.current_thread())
        finally:
            threads.add(threading.current_thread())

    with contextlib.closing(rows()) as stream:
        next(stream), next(stream)
    (thread,) = threads
    eventually(lambda: not thread.is_alive())


async def test_with_no_middleware_a_stream_is_read_and_closed_in_its_readers_task(seen):
    tasks = []

    @seen.pipeline().tool
    async def words():
        try:
            with anyio.CancelScope():  # it raises if it is left in another task
                yield tasks.append(asyncio.current_task())
        finally:
            tasks.append(asyncio.current_task())

    stream = words()
    await anext(stream)
    await stream.aclose()
    assert tasks == [asyncio.current_task()] * 2
    assert seen.outcomes() == [("words", "cancelled")]

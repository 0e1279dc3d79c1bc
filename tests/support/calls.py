"""Makes one tool call in any of the four ways that a caller can."""

import asyncio
import time

KINDS = ("sync", "async", "stream", "async_stream")


def as_kind(kind, body):
    """`body` as a function of that kind, named `work`. A stream yields its value once."""

    def sync(x=0):
        return body(x)

    async def coroutine(x=0):
        await asyncio.sleep(0)
        return body(x)

    def stream(x=0):
        yield body(x)

    async def async_stream(x=0):
        await asyncio.sleep(0)
        yield body(x)

    function = dict(zip(KINDS, (sync, coroutine, stream, async_stream), strict=True))[kind]
    function.__name__ = "work"
    return function


def invoke(kind, function, *args):
    """The function's value, or its only chunk."""

    async def read():
        return [chunk async for chunk in function(*args)]

    if kind == "sync":
        return function(*args)
    if kind == "async":
        return asyncio.run(function(*args))
    chunks = list(function(*args)) if kind == "stream" else asyncio.run(read())
    return chunks[0] if chunks else None


def eventually(condition, seconds=5):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)


def chat_reply(input_tokens=100, output_tokens=20, model="gpt-4o", text="hello"):
    return {
        "id": "reply-1",
        "model": model,
        "choices": [{"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": input_tokens, "completion_tokens": output_tokens},
    }

"""The time that the decorators, the executor and a wrapped client add as their inputs grow."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from pydantic_core import from_json

import otelmw
from benchmarks.growth import growth, notes
from benchmarks.harness import (
    Case,
    Comparison,
    Repeat,
    awaited,
    repeated,
)
from benchmarks.sections.openai import OPENAI
from benchmarks.workload import MESSAGES, REPLY

_CHUNK = {"id": "chatcmpl-1", "choices": [{"delta": {"content": "a"}}]}


def _decorator(kind: str, wrapped: bool) -> Any:
    options = {"provider": "openai", "model": "gpt-4o"} if kind == "model" else {}
    return getattr(otelmw.Pipeline(), kind)(**options) if wrapped else lambda function: function


def _save(rows: list[Any]) -> None: ...


def _arguments(size: int, wrapped: bool) -> Repeat:
    save, rows = _decorator("tool", wrapped)(_save), notes(size)
    return repeated(lambda: save(rows))


def _json(size: int, wrapped: bool) -> Repeat:
    executor, text = otelmw.Pipeline().executor(_save), json.dumps({"rows": notes(size)})
    if wrapped:
        return repeated(lambda: executor.execute("_save", text))
    return repeated(lambda: _save(**from_json(text)))


def _messages(size: int, wrapped: bool) -> Repeat:
    ask, messages = _decorator("model", wrapped)(lambda messages: REPLY), MESSAGES * size
    return repeated(lambda: ask(messages))


def _request(wrapped: bool, **body: Any) -> Repeat:
    """By `post`, as `create` takes so long over a large body that it hides all else."""
    client = OPENAI.client(is_async=False)
    if wrapped:
        otelmw.Pipeline().wrap(client)
    body = {"model": "gpt-4o", "messages": MESSAGES, **body}
    return repeated(lambda: client.post("/chat/completions", body=body, cast_to=object))


def _client_messages(size: int, wrapped: bool) -> Repeat:
    return _request(wrapped, messages=MESSAGES * size)


def _client_tools(size: int, wrapped: bool) -> Repeat:
    tools = [{"type": "function", "function": {"name": f"t{n}"}} for n in range(size)]
    return _request(wrapped, tools=tools)


def _tools(size: int, wrapped: bool) -> Repeat:
    pipeline = otelmw.Pipeline()
    executor = pipeline.executor(*(pipeline.tool(name=f"t{n}")(_save) for n in range(size)))
    return repeated(lambda: executor.execute("t5", '{"rows": []}') if wrapped else _save([]))


def _chunks(size: int, wrapped: bool) -> Repeat:
    def ask() -> Iterator[object]:
        yield from [_CHUNK] * size

    stream = _decorator("model", wrapped)(ask)
    return repeated(lambda: list(stream()))


def _async_chunks(size: int, wrapped: bool) -> Repeat:
    async def ask() -> AsyncIterator[object]:
        for _ in range(size):
            yield _CHUNK

    stream = _decorator("model", wrapped)(ask)

    async def read() -> None:
        async for _ in stream():
            pass

    return awaited(read)


def _runs(size: int, wrapped: bool) -> Case:
    async def finance() -> None:
        await asyncio.sleep(0)

    run = _decorator("agent", wrapped)(finance)
    together = awaited(lambda: asyncio.gather(*(run() for _ in range(size))))
    return Case(together, size * wrapped)


def _cases(work: Callable[[int, bool], Repeat]) -> Callable[[int, bool], Case]:
    return lambda size, wrapped: Case(work(size, wrapped), int(wrapped))


def comparisons(peers: bool) -> Iterator[Comparison]:
    kilobytes, items, chunks = (1, 100, 1000), (10, 100, 1000), (100, 1000, 10_000)
    yield growth("KB of arguments", "a decorated tool", _cases(_arguments), kilobytes)
    yield growth("KB of arguments", "the executor, less parsing", _cases(_json), kilobytes)
    yield growth("Messages", "a decorated model", _cases(_messages), items)
    yield growth("Messages", "the `openai` client", _cases(_client_messages), items)
    yield growth("Tools", "the executor", _cases(_tools), items)
    yield growth("Tools", "the `openai` client", _cases(_client_tools), items)
    yield growth("Chunks, each", "a sync generator", _cases(_chunks), chunks, each=True)
    yield growth("Chunks, each", "an async generator", _cases(_async_chunks), chunks, each=True)
    yield growth("Concurrent runs, each", "a decorated agent", _runs, items, each=True)

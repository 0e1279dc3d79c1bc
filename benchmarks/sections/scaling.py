"""The time that otelmw adds as inputs grow, with content capture off and no policy."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Iterator
from statistics import median
from typing import Any, NamedTuple

from pydantic_core import from_json

from benchmarks.harness import Case, Repeat, Timings, added, awaited, repeated
from benchmarks.hosts import SINK
from benchmarks.sections.openai import OPENAI
from benchmarks.tables import Comparison, Row, figure, row, verdict
from benchmarks.workload import MESSAGES, REPLY

_CHUNK = {"id": "chatcmpl-1", "choices": [{"delta": {"content": "a"}}]}
#: Large inputs push otelmw out of the CPU's caches, which alone can double its time.
_FLAT = 3


def _decorator(kind: str, wrapped: bool) -> Any:
    options = {"provider": "openai", "model": "gpt-4o"} if kind == "model" else {}
    return getattr(SINK.pipeline(), kind)(**options) if wrapped else lambda function: function


def _rows_of(kilobytes: int) -> list[dict[str, str]]:
    return [{"note": "a" * 88} for _ in range(kilobytes * 10)]


def _save(rows: list[Any]) -> None: ...


def _arguments(size: int, wrapped: bool) -> Repeat:
    save, rows = _decorator("tool", wrapped)(_save), _rows_of(size)
    return repeated(lambda: save(rows))


def _json_arguments(size: int, wrapped: bool) -> Repeat:
    executor, text = SINK.pipeline().executor(_save), json.dumps({"rows": _rows_of(size)})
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
        SINK.pipeline().wrap(client)
    body = {"model": "gpt-4o", "messages": MESSAGES, **body}
    return repeated(lambda: client.post("/chat/completions", body=body, cast_to=object))


def _client_messages(size: int, wrapped: bool) -> Repeat:
    return _request(wrapped, messages=MESSAGES * size)


def _client_tools(size: int, wrapped: bool) -> Repeat:
    tools = [{"type": "function", "function": {"name": f"t{n}"}} for n in range(size)]
    return _request(wrapped, tools=tools)


def _tools(size: int, wrapped: bool) -> Repeat:
    pipeline = SINK.pipeline()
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


def _runs(size: int, wrapped: bool) -> Repeat:
    async def finance() -> None:
        await asyncio.sleep(0)

    run = _decorator("agent", wrapped)(finance)
    return awaited(lambda: asyncio.gather(*(run() for _ in range(size))))


class _Input(NamedTuple):
    name: str
    through: str
    work: Callable[[int, bool], Repeat]
    sizes: tuple[int, ...] = (10, 100, 1000)
    #: Each item is handled, so the figure is for one of them.
    each: bool = False


_INPUTS = (
    _Input("KB of arguments", "a decorated tool", _arguments, (1, 100, 1000)),
    _Input("KB of arguments", "the executor, less parsing", _json_arguments, (1, 100, 1000)),
    _Input("Messages", "a decorated model", _messages),
    _Input("Messages", "the `openai` client", _client_messages),
    _Input("Tools", "the executor", _tools),
    _Input("Tools", "the `openai` client", _client_tools),
    _Input("Chunks, each", "a sync generator", _chunks, (100, 1000, 10_000), each=True),
    _Input("Chunks, each", "an async generator", _async_chunks, (100, 1000, 10_000), each=True),
    _Input("Concurrent runs, each", "a decorated agent", _runs, each=True),
)


def _comparison(given: _Input) -> Comparison:
    cases = {}
    for size in given.sizes:
        cases[f"bare {size}"] = Case(given.work(size, False), SINK, 0)
        cases[str(size)] = Case(given.work(size, True), SINK, size if given.work is _runs else 1)

    def rows(timings: Timings) -> Iterator[Row]:
        adds = [
            median(added(timings, str(size), f"bare {size}")) / (size if given.each else 1)
            for size in given.sizes
        ]
        sizes = " / ".join(f"{size:,}" for size in given.sizes)
        cells = sizes, " / ".join(map(figure, adds)), verdict(adds[-1] <= _FLAT * adds[0])
        yield row("Scaling", given.name, given.through, *cells)

    return Comparison(cases, rows, seconds=4)


def comparisons(peers: bool) -> Iterator[Comparison]:
    return map(_comparison, _INPUTS)

"""Times a model client over an in-process transport: a whole reply, and each chunk of a stream."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from statistics import median
from typing import Any

import httpx2

from benchmarks.harness import Case, Repeat, Timings, added, awaited, repeated
from benchmarks.hosts import HALF, SINK, compare, floor_span
from benchmarks.tables import Comparison, Row, target_row

_CHUNKS = 200
#: Makes a case of the peer's, from a function that makes a client's work of its keywords.
Peer = Callable[[Callable[..., Repeat]], Case]


@dataclass
class Library:
    name: str
    #: The sync client and the async one.
    clients: tuple[Any, Any]
    create: Callable[..., Any]
    reply: dict[str, Any]
    #: The events of a stream with this many pieces of text.
    events: Callable[[int], Iterable[str]]
    #: The client's keywords that turn off any tracing of its own.
    untraced: dict[str, Any]

    def client(self, is_async: bool, chunks: int = 0, **options: Any) -> Any:
        kind = "text/event-stream" if chunks else "application/json"
        body = ("".join(self.events(chunks)) if chunks else json.dumps(self.reply)).encode()
        transport = httpx2.MockTransport(
            lambda request: httpx2.Response(200, content=body, headers={"content-type": kind})
        )
        http = (httpx2.AsyncClient if is_async else httpx2.Client)(transport=transport)
        return self.clients[is_async](
            base_url="http://127.0.0.1", api_key="none", http_client=http, **self.untraced | options
        )

    def work(self, is_async: bool, chunks: int, wrapped: bool = False, **options: Any) -> Repeat:
        client = self.client(is_async, chunks, **options)
        if wrapped:
            SINK.pipeline().wrap(client)

        def call() -> None:
            with floor_span("chat"):
                reply = self.create(client, stream=bool(chunks))
                for _ in reply if chunks else ():
                    pass

        async def call_async() -> None:
            with floor_span("chat"):
                reply = await self.create(client, stream=bool(chunks))
                if chunks:
                    async for _ in reply:
                        pass

        return awaited(call_async) if is_async else repeated(call)

    def comparisons(self, peers: dict[str, Peer]) -> Iterator[Comparison]:
        for is_async, mode in enumerate(("sync", "async")):
            title = f"`{self.name}` client, {mode}"
            cases = self._cases(bool(is_async), 0, peers)
            bare, ours = cases.pop("bare"), cases.pop("otelmw")
            yield compare(bare, {f"{title}, a call": ours}, cases, seconds=6)
            yield self._streams(title, bool(is_async), peers)

    def _cases(self, is_async: bool, chunks: int, peers: dict[str, Peer]) -> dict[str, Case]:
        def work(**options: Any) -> Repeat:
            return self.work(is_async, chunks, **options)

        return {
            "bare": Case(work(), SINK, 0),
            "otelmw": Case(work(wrapped=True), SINK, 1),
            **{name: peer(work) for name, peer in peers.items()},
        }

    def _streams(self, title: str, is_async: bool, peers: dict[str, Peer]) -> Comparison:
        short, long = (self._cases(is_async, chunks, peers) for chunks in (1, 1 + _CHUNKS))

        def rows(timings: Timings) -> Iterator[Row]:
            once = {name: median(added(timings, name)) for name in short}
            each = {
                name: (median(added(timings, f"long {name}", "long bare")) - once[name]) / _CHUNKS
                for name in short
            }
            for part, adds, goal in (
                ("a stream of one chunk", once, None),
                ("a chunk", each, HALF),
            ):
                best = min(peers, key=adds.__getitem__)
                yield target_row(f"{title}, {part}", adds["otelmw"], (best, adds[best]), goal)

        return Comparison(short | {f"long {name}": case for name, case in long.items()}, rows, 14)

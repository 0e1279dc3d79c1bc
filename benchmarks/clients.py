"""Times a model client over an in-process transport: a whole reply, and a stream."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import httpx2

import otelmw
from benchmarks.harness import (
    Case,
    Comparison,
    Repeat,
    awaited,
    bare,
    repeated,
)
from benchmarks.hosts import compare, floor_call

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
            otelmw.Pipeline().wrap(client)

        def call() -> None:
            floor_call("model")
            reply = self.create(client, stream=bool(chunks))
            for _ in reply if chunks else ():
                pass

        async def call_async() -> None:
            floor_call("model")
            reply = await self.create(client, stream=bool(chunks))
            if chunks:
                async for _ in reply:
                    pass

        return awaited(call_async) if is_async else repeated(call)

    def comparisons(self, peers: dict[str, Peer]) -> Iterator[Comparison]:
        for is_async, mode in ((False, "sync"), (True, "async")):
            for chunks, what in ((0, "a call"), (_CHUNKS, f"a stream of {_CHUNKS} chunks")):
                work = partial(self.work, is_async, chunks)
                theirs = {name: make(work) for name, make in peers.items()}
                title, ours = f"`{self.name}` client, {mode}, {what}", Case(work(wrapped=True), 1)
                yield compare(title, bare(work()), ours, theirs, seconds=20 if chunks else 0)

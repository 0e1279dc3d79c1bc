"""ASGI middleware that opens `request_context`, and an app that serves the metrics."""

from __future__ import annotations

import inspect
import json
import math
import time
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, MutableMapping
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, TypeVar

from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from otelmw.core import loops
from otelmw.core.request import REQUEST, caller_keywords, new_correlation_id, request_context
from otelmw.core.signals import Denied, Invalid
from otelmw.policies.stores.exits import flush_charges
from otelmw.telemetry.propagation import (
    CORRELATION_HEADER,
    accepted_correlation_id,
    continued_trace,
)
from otelmw.telemetry.scrape import scrape_registry
from otelmw.telemetry.setup import flush

__all__ = ["RequestContextMiddleware", "admitted", "metrics_app"]

T = TypeVar("T")
Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]

_LAST_REQUESTS_SECONDS = 2
_STATUSES = {
    "no_identity": 401,
    "rate_limited": 429,
    "over_budget": 429,
    "too_many_calls": 429,
    "store_unavailable": 503,
    "circuit_open": 503,
}


class RequestContextMiddleware:
    """Runs each request, streamed body included, as the caller that `identify(scope)` names.

    `identify` may be async. It returns the keywords of `request_context`, an `Identity`, or None
    for an anonymous request. A refusal that nothing has answered becomes an HTTP error.
    """

    def __init__(
        self, app: App, identify: Callable[[Scope], object], header: str = CORRELATION_HEADER
    ) -> None:
        if not callable(identify):
            raise TypeError("identify must be a function that takes the ASGI scope")
        if not accepted_correlation_id(header):
            raise ValueError(f"header must be the name of an HTTP header, not {header!r}")
        self._app, self._identify, self._header = app, identify, header.lower()
        self._in_flight = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, partial(self._send_lifespan, send))
        headers = _headers(scope)
        correlation_id = accepted_correlation_id(headers.get(self._header)) or new_correlation_id()
        response = _Response(send, self._header, correlation_id)
        self._in_flight += 1
        try:
            with continued_trace(headers):
                await self._serve(scope, receive, response)
        except Exception as error:
            refusal = _refusal_in(error)
            if refusal is None or response.started or scope["type"] != "http":
                raise
            await response.refuse(refusal)
        finally:
            self._in_flight -= 1
            await response.release()

    async def _send_lifespan(self, send: Send, message: Message) -> None:
        """Uvicorn ends by raising SIGTERM again, which runs no exit handler."""
        if message["type"].startswith("lifespan.shutdown"):
            # Nor does it wait for the requests that it cancels when its patience ends.
            deadline = time.monotonic() + _LAST_REQUESTS_SECONDS
            loop = loops.running()
            while self._in_flight and time.monotonic() < deadline:
                await loop.sleep(0.01)
            await loop.gather([loop.to_thread(flush), loop.to_thread(flush_charges)])
        await send(message)

    async def _serve(self, scope: Scope, receive: Receive, response: _Response) -> None:
        caller = self._identify(scope)
        keywords = caller_keywords(await caller if inspect.isawaitable(caller) else caller)
        if own := accepted_correlation_id(keywords.get("correlation_id")):
            response.correlation_id = own
        keywords["correlation_id"] = response.correlation_id
        with request_context(**keywords) as request:
            async with AsyncExitStack() as streams:
                assert request.state is not None
                request.state[admitted] = streams
                await self._app(scope, receive, response.send)


class _Response:
    """Echoes the correlation ID.

    A framework sends its 500 page before it lets an exception out, so that page is held back
    until it is clear that the exception was no refusal.
    """

    def __init__(self, send: Send, header: str, correlation_id: str) -> None:
        self.correlation_id = correlation_id
        self.started = False
        self._send, self._header = send, header.encode()
        self._held: list[Message] = []

    async def send(self, message: Message) -> None:
        if message["type"] in ("http.response.start", "websocket.accept"):
            others = [
                each for each in message.get("headers", ()) if each[0].lower() != self._header
            ]
            message = {
                **message,
                "headers": [*others, (self._header, self.correlation_id.encode())],
            }
        self._held.append(message)
        if self._held[0].get("status") != 500 or message.get("more_body"):
            await self.release()

    async def release(self) -> None:
        while self._held:
            self.started = True
            await self._send(self._held.pop(0))

    async def refuse(self, refusal: Denied | Invalid) -> None:
        self._held.clear()
        status = 400 if isinstance(refusal, Invalid) else _STATUSES.get(refusal.reason, 403)
        headers = {"content-type": "application/json"}
        if status == 401:
            headers["www-authenticate"] = "Bearer"
        if refusal.retry_after is not None:
            headers["retry-after"] = str(max(math.ceil(refusal.retry_after), 1))
        body = json.dumps({"error": refusal.reason, "correlation_id": self.correlation_id})
        await _respond(self.send, status, headers, body.encode())


async def admitted(stream: AsyncIterable[T]) -> AsyncIterator[T]:
    """The same chunks, once the first has come, so that a refusal is raised before any header.

    Under `RequestContextMiddleware` the stream is closed when its request ends, however it ends.
    """
    source: Any = aiter(stream)
    streams = (REQUEST.get().state or {}).get(admitted)
    if streams is not None and hasattr(source, "aclose"):
        streams.push_async_callback(source.aclose)
    try:
        first = [await anext(source)]
    except StopAsyncIteration:
        first = []

    async def chunks() -> AsyncIterator[T]:
        if first:
            yield first.pop()
            async for chunk in source:
                yield chunk

    return chunks()


def metrics_app(registry: CollectorRegistry | None = None) -> App:
    """Serves the default registry or, under PROMETHEUS_MULTIPROC_DIR, the totals of all workers."""
    return _MetricsApp(scrape_registry() if registry is None else registry)


class _MetricsApp:
    """A class, since a framework's router takes a plain function for a request handler."""

    def __init__(self, registry: CollectorRegistry) -> None:
        self._registry = registry

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            encode, content_type = choose_encoder(_headers(scope).get("accept", ""))
            body = await loops.running().to_thread(encode, self._registry)  # it may read files
            await _respond(send, 200, {"content-type": content_type}, body)


def _refusal_in(error: BaseException) -> Denied | Invalid | None:
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error if isinstance(error, Denied | Invalid) else None


def _headers(scope: Scope) -> dict[str, str]:
    return {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}


async def _respond(send: Send, status: int, headers: dict[str, str], body: bytes) -> None:
    headers = {**headers, "content-length": str(len(body))}
    encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
    await send({"type": "http.response.start", "status": status, "headers": encoded})
    await send({"type": "http.response.body", "body": body})

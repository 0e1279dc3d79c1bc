"""The body of a streamed response, for callers that read bytes and not chunks."""

import functools
from collections.abc import AsyncIterator, Iterator
from datetime import timedelta
from typing import Any

from otelmw.adapters.stainless.call import ClientCall, as_json
from otelmw.cost.counts import fields


class Events:
    """Writes the chunks that the pipeline releases as server-sent events.

    While chunks come straight from the provider, each event keeps the text that it arrived with.
    """

    def __init__(self, call: ClientCall, error: type[Exception], ends_with_done: bool) -> None:
        self._call = call
        self.error = error
        self._done = _event(None, "[DONE]") if ends_with_done else b""
        self._source: Any = None
        self._arrived: list[bytes] | None = None
        self._made_up = False

    def follow(self, source: Any) -> None:
        """`source` is the client's stream for a new attempt, not yet read."""
        self._source = source
        if self._arrived is not None:
            self.begin()

    def begin(self) -> None:
        self._arrived = []
        if self._source is not None and not self._call.changes_chunks:
            self._source._decoder = _Listener(self._source._decoder, self._arrived)

    def drop_last(self) -> None:
        if self._arrived:
            self._arrived.pop()

    def replace_last(self, chunk: Any) -> None:
        if self._arrived:
            self._arrived[-1] = _event(None, as_json(chunk))

    def up_to(self, chunk: Any) -> bytes:
        if self._call.is_running and self._arrived:
            return self.rest()
        self._made_up = True
        return _event(fields(chunk).get("type"), as_json(chunk))

    def rest(self) -> bytes:
        """What has arrived since the last chunk."""
        if not self._arrived:
            return b""
        text = b"".join(self._arrived)
        self._arrived.clear()
        return text

    def end(self) -> bytes:
        return self._done if self._made_up else self.rest()

    def failure(self, error: Exception) -> bytes:
        """The provider's error event, which a reader of bytes gets as it came."""
        if getattr(error, "body", None) is not None and (text := self.rest()):
            return text
        raise error


class _Listener:
    """Stands in for a stream's decoder, and notes each event that passes."""

    def __init__(self, decoder: Any, arrived: list[bytes]) -> None:
        self._decoder, self._arrived = decoder, arrived

    def iter_bytes(self, data: Iterator[bytes]) -> Iterator[Any]:
        return map(self._noted, self._decoder.iter_bytes(data))

    async def aiter_bytes(self, data: AsyncIterator[bytes]) -> AsyncIterator[Any]:
        async for event in self._decoder.aiter_bytes(data):
            yield self._noted(event)

    def _noted(self, event: Any) -> Any:
        self._arrived.append(_event(event.event, event.data))
        return event


@functools.cache
def body_type(http: Any) -> type:
    return type("Body", (_Body, http.SyncByteStream, http.AsyncByteStream), {})


class _Body:
    """Reading it reads the pipeline's stream, and closing it ends the call."""

    #: Of a stream that middleware has answered.
    elapsed = timedelta()

    def __init__(self, chunks: Any, events: Events) -> None:
        self._chunks, self._events = chunks, events

    def __iter__(self) -> Iterator[bytes]:
        events = self._events
        events.begin()
        try:
            for chunk in self._chunks:
                yield events.up_to(chunk)
        except events.error as error:
            yield events.failure(error)
        else:
            yield events.end()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        events = self._events
        events.begin()
        try:
            async for chunk in self._chunks:
                yield events.up_to(chunk)
        except events.error as error:
            yield events.failure(error)
        else:
            yield events.end()

    def close(self) -> None:
        self._chunks.close()

    async def aclose(self) -> None:
        await self._chunks.aclose()


def _event(name: str | None, data: str) -> bytes:
    lines = data.replace("\n", "\ndata: ")
    return (f"event: {name}\ndata: {lines}\n\n" if name else f"data: {lines}\n\n").encode()

"""A model call whose reply is streamed.

The caller gets the client's own stream type over a response of ours, so chunks, bytes and every
way of closing all go through the pipeline's stream. The real response stays out of its reach.
"""

import copy
import re
import weakref
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing
from datetime import timedelta
from time import monotonic
from typing import Any

from otelmw.adapters.base import ModelContext
from otelmw.adapters.stainless.api import http_of
from otelmw.adapters.stainless.call import WholeCall
from otelmw.adapters.stainless.events import Events, body_type
from otelmw.core import onion
from otelmw.core.async_stream import AsyncStream
from otelmw.core.statuses import http_status
from otelmw.core.sync_stream import Stream
from otelmw.cost.counts import all_fields, fields

_COMPLAINTS = (400, 403, 404, 405, 406, 412, 415, 417, 422, 501)
_NAMES_OPTION = re.compile("stream.?options|include.?usage", re.IGNORECASE).search
_OBJECTION_SECONDS = 600
_MAX_MODELS = 256


class StreamedCall(WholeCall):
    """The pipeline's stream refers to this, so this never keeps what the caller is given."""

    _source: Any = None
    _is_objected = _is_held = False
    #: The chunk that ends the reply waits for the usage, which this server sends at once.
    _waits = False
    _last: Any = None
    _given: weakref.ref[Any] | None = None

    def start(self) -> Any:
        self._started = monotonic()
        self._events = Events(self, self.api.error, self.endpoint.is_completions)
        if self.is_async:
            return self._start_async()
        chunks = self.stream(
            lambda ctx: onion.finish_sync(self._open(ctx)), close=self._close, plain=True
        )
        return onion.finish_sync(self._hand_over(chunks.start()))

    async def _start_async(self) -> Any:
        chunks = self.astream(self._open, close=self._close_async, plain=True)
        return await self._hand_over(await chunks.start())

    async def _open(self, ctx: ModelContext) -> Any:
        self.sent, hides_usage = await self._send_asking_usage(ctx)
        self._source = source = self.sent._parse() if self.raw else self.sent
        if "json" in source.response.headers.get("content-type", ""):
            source._decoder.decode = self.reader.overhearing(source._decoder.decode)
        self._events.follow(source)
        self._waits, self._last = "llama.cpp" in source.response.headers.get("server", ""), None
        if not hides_usage:
            return source
        return self._hiding_async(source) if self.is_async else self._hiding(source)

    async def _send_asking_usage(self, ctx: ModelContext) -> tuple[Any, bool]:
        """The client's answer, and whether it will hold a chunk that the caller did not ask for."""
        given, known = ctx.options.get("stream_options") or {}, self.settings.asks_after
        asks = self.endpoint.is_completions and self.asks_usage and not self._is_objected
        if asks and not given.get("include_usage") and known.get(ctx.name, 0) <= monotonic():
            try:
                asking = {**given, "include_usage": True}
                return await self.done(self.send(ctx, stream_options=asking)), True
            except self.api.error as error:
                self._raise_unless_objection(error)
        sent = await self.done(self.send(ctx))
        if self._is_objected:
            self._note_answer(monotonic() + _OBJECTION_SECONDS)
        return sent, False

    def _raise_unless_objection(self, error: Exception) -> None:
        """Any complaint about the request may be one. To send it again without will tell."""
        may_be = (
            http_status(error) in _COMPLAINTS and self.settings.asks_after.get(self.ctx.name) != 0
        )
        if self.is_released or not (may_be or _NAMES_OPTION(str(error))):
            raise error
        self._is_objected = True

    def _note_answer(self, asks_after: float) -> None:
        if len(known := self.settings.asks_after) >= _MAX_MODELS:
            known.clear()
        known[self.ctx.name] = asks_after

    def _hiding(self, source: Any) -> Iterator[Any]:
        try:
            for chunk in source._iterator:
                if self._waits or not getattr(chunk, "choices", None):
                    yield from self._sift(chunk)
                else:
                    self._last = chunk
                    yield chunk
        except self.api.error as error:  # some servers object in the stream's first event
            yield from self._release()
            self._raise_unless_objection(error)
            yield from onion.finish_sync(self._open(self.ctx))
        yield from self._release()

    async def _hiding_async(self, source: Any) -> AsyncIterator[Any]:
        try:
            async with aclosing(source._iterator) as chunks:
                async for chunk in chunks:
                    if self._waits or not getattr(chunk, "choices", None):
                        for each in self._sift(chunk):
                            yield each
                    else:
                        self._last = chunk
                        yield chunk
        except self.api.error as error:
            for each in self._release():
                yield each
            self._raise_unless_objection(error)
            async for chunk in await self._open(self.ctx):
                yield chunk
        for each in self._release():
            yield each

    def _sift(self, chunk: Any) -> list[Any]:
        """What the caller gets now, of this chunk and of one that has waited."""
        choices = getattr(chunk, "choices", None)
        if choices or fields(chunk).get("usage") is None:
            earlier, self._last = self._release(), chunk
            self._is_held = self._waits and any(each.finish_reason for each in choices or ())
            return earlier if self._is_held else [*earlier, chunk]
        self.reader.feed(chunk)
        self._note_answer(0)
        self._events.drop_last()
        # Asked for usage, llama.cpp moves `timings` from its last chunk to the one that is hidden.
        if self._last is not None and (timings := all_fields(chunk).get("timings")):
            self._last.timings = timings
            self._events.replace_last(self._last)
        return self._release()

    def _release(self) -> list[Any]:
        was_held, self._is_held = self._is_held, False
        return [self._last] if was_held else []

    async def _hand_over(self, chunks: Stream | AsyncStream) -> Any:
        real = self._source and self._source.response
        body = body_type(http_of(self.subject))(chunks, self._events)
        response = self.response(real, "text/event-stream", stream=body)
        self._given = weakref.ref(response)
        given = await self.respond_with(response) if real is None else copy.copy(self.sent)
        stream = given
        if self.raw:
            given.http_response = response
            stream = given._parse()
            given._parsed_by_type = {given._cast_to: stream}
        stream.response, stream._iterator = response, chunks
        if isinstance(self.ctx.result, list):
            self.ctx.result = [self._typed(chunk, stream) for chunk in self.ctx.result]
        return given

    def _typed(self, chunk: Any, stream: Any) -> Any:
        """A middleware may give chunks as dicts, which the client's stream helpers cannot read."""
        if not isinstance(chunk, dict):
            return chunk
        make = self.subject._process_response_data
        return make(data=chunk, cast_to=stream._cast_to, response=stream.response)

    def _close(self) -> Any:
        given = None if self._given is None else self._given()
        if given is not None and (self.is_released or not self.repeats):
            given.is_closed, given.elapsed = True, timedelta(seconds=monotonic() - self._started)
        return self._source and self._source.close()

    async def _close_async(self) -> None:
        if (closing := self._close()) is not None:
            await closing

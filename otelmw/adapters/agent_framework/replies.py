"""Runs a run or a model call through the pipeline, whether the host streams it or not."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Callable, Sequence
from operator import is_
from typing import Any

import agent_framework as af

from otelmw.adapters.base import Call
from otelmw.core.async_stream import AsyncStream


class Escape(af.MiddlewareFailure):
    """Carries its cause out of the host's tool loop, which would swallow any other exception."""


class Exchange(Call[Any]):
    """Subclasses translate for one kind of call."""

    response_type: Any
    update_type: Any
    #: The host's own response to the latest attempt.
    response: Any = None
    _held: list[Any]

    def send(self) -> Any:
        """Start one attempt, and return the host's stream or an awaitable of its response."""
        raise NotImplementedError

    async def make_ready(self) -> None:
        """Before an attempt."""

    def read(self, response: Any) -> None:
        """An attempt has given this response."""

    def finished(self, response: Any) -> None:
        """The call is over, and the host goes on with `response`."""

    def start(self, is_streamed: bool) -> Any:
        """What the host's own method returns."""
        if not is_streamed:
            return self._respond()
        updates = _Updates(self.astream(self._open), self.as_update)
        return af.ResponseStream(updates, finalizer=self._final)

    def as_update(self, answer: Any) -> Any:
        """A middleware may answer a stream with text or with a whole response."""
        if isinstance(answer, str):
            contents = [af.Content.from_text(answer)]
        elif isinstance(answer, self.response_type):
            contents = [content for message in answer.messages for content in message.contents]
        else:
            return answer
        return self.update_type(contents=contents, role="assistant")

    def from_updates(self, updates: Sequence[Any]) -> Any:
        options = {**getattr(self.subject, "default_options", {}), **self.ctx.options}
        wanted = options.get("response_format")
        return self.response_type.from_updates(updates, output_format_type=wanted)

    async def _respond(self) -> Any:
        answer = await self.acall(self._attempt)
        if isinstance(answer, str) and not isinstance(self.response, str):
            answer = self.from_updates([self.as_update(answer)])
        self.finished(answer)
        return answer

    async def _attempt(self, ctx: object) -> Any:
        self.response = None
        await self.make_ready()
        with self.attempt():
            self.response = await self.send()
            self.read(self.response)
        return self.response

    async def _open(self, ctx: object) -> AsyncIterator[Any]:
        self._held, self.response = [], None
        await self.make_ready()
        with self.attempt():
            source = self.send()
            if not isinstance(source, af.ResponseStream):
                source = await source if inspect.isawaitable(source) else af.ResponseStream(source)
            async with source:
                async for update in source:
                    if self.holds_stream:
                        self._held.append(update)
                    yield update
                self.ctx.result = self.response = await source.get_final_response()
            self.read(self.response)

    def _final(self, updates: Sequence[Any]) -> Any:
        """The host's own final response, unless middleware changed what that was made from."""
        result, response = self.ctx.result, self.response
        if response is None or (self.holds_stream and not _is_same(result, self._held)):
            response = self.from_updates(updates)
        self.finished(response)
        return response


def _is_same(result: object, held: list[Any]) -> bool:
    return isinstance(result, list) and len(result) == len(held) and all(map(is_, result, held))


class _Updates:
    """Not a generator, whose `aclose` would do nothing before its first read."""

    def __init__(self, chunks: AsyncStream, convert: Callable[[Any], Any]) -> None:
        self._chunks, self._convert, self.aclose = chunks, convert, chunks.aclose

    def __aiter__(self) -> _Updates:
        return self

    async def __anext__(self) -> Any:
        return self._convert(await anext(self._chunks))

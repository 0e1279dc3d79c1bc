"""Runs a run or a model call through the pipeline, whether the host streams it or not."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from operator import is_
from typing import Any

import agent_framework as af

from otelmw.core import onion
from otelmw.core.async_stream import AsyncStream
from otelmw.core.context import Context


class Escape(af.MiddlewareFailure):
    """Carries its cause out of the host's tool loop, which would swallow any other exception."""


class Exchange:
    """One call, between its context and the host. Subclasses translate for one kind of call."""

    def __init__(self, ctx: Context) -> None:
        self.ctx = ctx
        self._held: list[Any] = []
        self._response: Any = None

    async def send(self) -> Any:
        """Start one attempt, and return the host's response or stream."""
        raise NotImplementedError

    def received(self, response: Any) -> None:
        """An attempt is over. `response` is None if it raised."""

    def finished(self, response: Any) -> None:
        """The call is over, and the host goes on with `response`."""

    def release(self) -> None:
        """The consumer has the stream. Nothing else may keep it, or it is never collected."""

    def as_update(self, answer: Any) -> Any:
        """A middleware may answer a stream with text or with a whole response."""
        raise NotImplementedError

    def from_updates(self, updates: Sequence[Any]) -> Any:
        raise NotImplementedError

    async def respond(self) -> Any:
        answer = await onion.acall(self.ctx, self._attempt)
        if isinstance(answer, str):
            answer = self.from_updates([self.as_update(answer)])
        self.finished(answer)
        return answer

    def stream(self, chunks: AsyncStream | None = None) -> af.ResponseStream[Any, Any]:
        updates = _Updates(chunks or AsyncStream(self.ctx, self._open), self.as_update)
        return af.ResponseStream(updates, finalizer=self._final)

    async def _attempt(self, ctx: Context) -> Any:
        response = None
        try:
            response = await self.send()
        except Escape as escape:
            raise escape.__cause__ or escape from None
        finally:
            self.received(response)
        return response

    async def _open(self, ctx: Context) -> AsyncIterator[Any]:
        self._held, self._response = [], None
        return self._read(await self.send())

    async def _read(self, source: Any) -> AsyncIterator[Any]:
        holds = self.ctx.chain.holds_stream
        self.release()
        if source is None:  # the host's own middleware ended the call
            return
        try:
            async with source:
                async for update in source:
                    if holds:
                        self._held.append(update)
                    yield update
                self.ctx.result = self._response = await source.get_final_response()
        except Escape as escape:
            raise escape.__cause__ or escape from None
        finally:
            self.received(self._response)

    def _final(self, updates: Sequence[Any]) -> Any:
        """The host's own final response, unless middleware changed what that was made from."""
        result, held = self.ctx.result, self._held
        same = isinstance(result, list) and len(result) == len(held) and all(map(is_, result, held))
        response = self._response
        if response is None or (self.ctx.chain.holds_stream and not same):
            response = self.from_updates(updates)
        self.finished(response)
        return response


class _Updates:
    """Not a generator, whose `aclose` would do nothing before its first read."""

    def __init__(self, chunks: AsyncStream, convert: Callable[[Any], Any]) -> None:
        self._chunks = chunks
        self._convert = convert
        self.aclose = chunks.aclose

    def __aiter__(self) -> _Updates:
        return self

    async def __anext__(self) -> Any:
        return self._convert(await anext(self._chunks))


class HookExchange(Exchange):
    """A call that arrives through the host's agent or chat middleware."""

    response_type: Any
    update_type: Any

    def __init__(self, ctx: Context, call_next: Callable[[], Awaitable[None]]) -> None:
        super().__init__(ctx)
        self.call_next = call_next

    async def process(self, *, outermost: bool = False) -> None:
        context = self.ctx.native
        if not context.stream:
            context.result = await self.respond()
            return
        # Started now, since inner middleware must register its stream hooks before this returns.
        context.result = self.stream(await AsyncStream(self.ctx, self._open).start())
        if outermost:
            asyncio.get_running_loop().call_soon(self.release)

    def release(self) -> None:
        self.ctx.native.result = None

    def as_update(self, answer: Any) -> Any:
        if isinstance(answer, str):
            contents = [af.Content.from_text(answer)]
        elif isinstance(answer, self.response_type):
            contents = [content for message in answer.messages for content in message.contents]
        else:
            return answer
        return self.update_type(contents=contents, role="assistant")

    def from_updates(self, updates: Sequence[Any]) -> Any:
        native = self.ctx.native
        defaults = getattr(getattr(native, "agent", None), "default_options", {})
        wanted = {**defaults, **(native.options or {})}.get("response_format")
        return self.response_type.from_updates(updates, output_format_type=wanted)

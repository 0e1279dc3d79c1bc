"""Passes a reply through what middleware has set to rewrite it, without holding its stream."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from otelmw.core.context import Context


class Rewriter(Protocol):
    def whole(self, reply: Any) -> Any: ...

    def feed(self, chunk: Any) -> list[Any]:
        """The chunks that may now be released."""

    def finish(self) -> list[Any]: ...


class Rewriting:
    """The rewriters of one attempt. They are made at its first chunk, or for its whole reply."""

    def __init__(self, ctx: Context) -> None:
        self._makers = ctx._engine.rewriters
        self._made: list[Rewriter] | None = None

    def whole(self, reply: Any) -> Any:
        for rewriter in self._rewriters():
            reply = rewriter.whole(reply)
        return reply

    def chunks(self, source: Any) -> Iterator[Any]:
        try:
            for chunk in source:
                yield from self._pass([chunk])
            yield from self._pass([], is_last=True)
        finally:
            if hasattr(source, "close"):
                source.close()

    async def achunks(self, source: Any) -> AsyncIterator[Any]:
        try:
            async for chunk in source:
                for each in self._pass([chunk]):
                    yield each
            for each in self._pass([], is_last=True):
                yield each
        finally:
            if hasattr(source, "aclose"):
                await source.aclose()

    def _pass(self, chunks: list[Any], *, is_last: bool = False) -> list[Any]:
        for rewriter in self._rewriters():
            chunks = [each for chunk in chunks for each in rewriter.feed(chunk)]
            chunks += rewriter.finish() if is_last else ()
        return chunks

    def _rewriters(self) -> list[Rewriter]:
        if self._made is None:
            self._made = list(filter(None, (make() for make in self._makers)))
        return self._made

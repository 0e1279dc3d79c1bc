"""The driver of sync streams. The onion is parked while the consumer reads."""

from __future__ import annotations

from asyncio import CancelledError
from collections.abc import Callable, Coroutine, Generator, Iterable
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from threading import get_ident
from time import monotonic
from typing import Any, Self, TypeVar

from otelmw.core import abandoned, onion
from otelmw.core.context import Context
from otelmw.core.rewriting import Rewriting
from otelmw.core.stream_base import USAGE_SECONDS, StreamBase
from otelmw.core.waiting import Worker, park

C = TypeVar("C", bound=Context)


class _SyncDriver(StreamBase):
    onion: Coroutine[Any, Any, Any] | None = None
    started = False
    returned: Any = None

    def start(self) -> None:
        self.started, self._thread = True, get_ident()
        abandoned.ensure_closer()
        self.set_live(True)
        self.onion = onion.run(self.ctx, self._operate, True)
        self.resume(None)

    def resume(self, ending: BaseException | None) -> None:
        """Step the onion until it lends a source or ends. `ending` is how the last one ended."""
        coroutine, self.onion, self.lent = self.onion, None, None
        if coroutine is None:
            return
        try:
            onion.step_until_parked(coroutine, self.scope, ending)
            self.onion = coroutine
        except StopIteration:
            pass
        finally:
            if self.onion is None:
                self.set_live(False)

    def close(self) -> None:
        self.started = self.closed = True
        left = CancelledError()
        try:
            self.resume(left)
        except CancelledError as error:
            if error is not left:
                raise
        finally:
            self.drop_replay()

    def finish_if_idle(self) -> None:
        if self.lent is not None and self._thread == get_ident():
            self.resume(CancelledError())

    async def _operate(self, ctx: Context) -> Any:
        # The source gets a context of its own, which a read that times out may keep.
        self.inside = copy_context().run
        self.begin_attempt()
        self.worker = Worker()
        source: Any = None
        try:
            source = iter(self.worker.call(ctx.deadline, self.inside, self.open_source, ctx))
            if ctx._engine.rewriters:
                source = Rewriting(ctx).chunks(source)
            if ctx._engine.chain.holds_stream:
                return self._read_all(source)
            self.lent = source
            ending = await park()
            if isinstance(ending, StopIteration):
                self.returned = ending.value
            elif not (isinstance(ending, CancelledError) and self.is_over):
                raise ending
            elif self.must_read_on:
                with suppress(Exception):  # only the usage is at stake, and its lack is counted
                    self.worker.call(
                        monotonic() + USAGE_SECONDS, self.inside, self._read_on, source
                    )
            self.exhausted = True
            return ctx.result
        finally:
            try:
                if self.close_source is not None:
                    self.close_source()
            finally:
                close = getattr(source, "close", None)
                self.worker.finish(close and partial(self.inside, close))

    def _read_on(self, source: Any) -> None:
        for chunk in source:
            self.see(chunk)
            self.rest.append(chunk)

    def _read_all(self, source: Any) -> list[Any]:
        chunks = []
        try:
            while True:
                chunks.append(self.worker.call(self.ctx.deadline, self.inside, next, source))
                self.see(chunks[-1])
        except StopIteration as stop:
            self.returned = stop.value
        return chunks


class Stream(Generator[Any, Any, Any]):
    """The chunks of `open_source(ctx)`, as one call that starts at `start()` or the first read.

    `close` is called after each attempt, to release what the source's own `close` would not.
    `convert` makes a chunk of a middleware's answer.
    A `plain` source, such as an HTTP body, may be read on for its usage once its reader has left.
    """

    def __init__(
        self,
        ctx: C,
        open_source: Callable[[C], Iterable[Any]],
        *,
        close: Callable[[], object] | None = None,
        convert: Callable[[Any], Any] = lambda answer: answer,
        plain: bool = False,
    ) -> None:
        self._driver = _SyncDriver(ctx, open_source, close, convert, plain)

    def start(self) -> Self:
        """Run the call until its source is open. A refusal is raised here."""
        if not self._driver.started:
            self._driver.start()
        return self

    def __next__(self, step: Callable[[Any], Any] = next) -> Any:
        driver = self._driver
        ctx = driver.ctx
        while (source := driver.lent) is not None:
            try:
                if ctx.deadline is None:
                    chunk = driver.inside(step, source)
                else:
                    chunk = driver.worker.call(ctx.deadline, driver.inside, step, source)
            except BaseException as error:  # noqa: BLE001 - the onion raises it again
                ending = error
            else:
                if ctx._engine.tree.abort is None:
                    driver.see(chunk)
                    return chunk
                ending = ctx._engine.tree.abort
            driver.resume(ending)
            step = next
        if not driver.started:
            return self.start().__next__(step)
        for chunk in driver.replay():
            return chunk
        returned, driver.returned = driver.returned, None
        raise StopIteration(returned)

    def send(self, value: Any) -> Any:
        return next(self) if value is None else self.__next__(lambda source: source.send(value))

    def throw(self, kind: Any, error: Any = None, traceback: Any = None) -> Any:
        thrown = kind if error is None else error
        if self._driver.lent is None:
            self.close()
            raise thrown
        return self.__next__(lambda source: source.throw(thrown))

    def close(self) -> None:
        self._driver.close()

    def __del__(self) -> None:
        if self._driver.onion is not None:
            abandoned.abandon(self._driver.close)

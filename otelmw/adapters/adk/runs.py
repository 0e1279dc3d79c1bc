"""The agent layer: the events of a runner as one run."""

import sys
from collections.abc import AsyncGenerator, Callable, Generator, Sequence
from contextlib import aclosing, closing
from contextvars import Context, copy_context
from typing import Any

from google.adk.agents import LlmAgent
from google.adk.events import Event
from google.genai import types

from otelmw.adapters.adk import wrapping
from otelmw.adapters.base import CANCELLED, PAUSED, Ending, Plan, RunCall
from otelmw.core.async_stream import AsyncStream

Events = AsyncGenerator[Event, None]


def run_runner(plan: Plan, runner: Any, method: Any, /, *args: Any, **options: Any) -> Events:
    def start() -> Any:
        message = {"new_message": run.ctx.messages} if has_message else {}
        return method(*args, **message, **run.ctx.options)

    is_live, session = method.__name__ == "run_live", options.get("session_id")
    has_message = "new_message" in options or not (is_live or args)
    root, message = runner.agent, options.pop("new_message", None)
    run = Run(plan, runner, root.name, message, options, session_id=session, native=runner)
    run.share_record(root)
    run.check(runner, wrapping.seams)
    return run.events(root, start, options.get("run_config"), is_live)


def run_blocking(plan: Plan, runner: Any, method: Any, /, *args: Any, **options: Any) -> Any:
    """`run` starts at its first read, when the request that called it may have been left."""

    def read(events: Generator[Event], scope: Context) -> Generator[Event]:
        with closing(events):
            if (first := scope.run(next, events, None)) is not None:
                yield first
                yield from events

    events = method(*args, **options)
    return read(events, copy_context()) if isinstance(events, Generator) else events


def as_content(answer: str | types.Content) -> types.Content:
    if isinstance(answer, str):
        return types.Content(role="model", parts=[types.Part(text=answer)])
    return answer


class Run(RunCall):
    _answer: Event | None = None
    _left = _served = False

    def events(self, agent: Any, start: Callable[[], Events], config: Any, is_live: bool) -> Events:
        """`start` returns ADK's events for one attempt."""
        self.agent, self._start = agent, start
        self._waiting: set[str | None] = set()
        if is_live or getattr(config, "support_cfc", False):
            self.refuse_gaps(wrapping.LIVE)
        stream = self.astream(self._read)
        self.ctx.streaming = config is not None and config.streaming_mode.value is not None
        return self._release(stream)

    def as_rewritten(self, contents: list[types.Content]) -> list[types.Content]:
        """A model's messages, with what middleware made of this run's own."""
        return contents

    async def _release(self, stream: AsyncStream) -> Events:
        async with aclosing(stream):
            async for item in stream:
                event = self._as_event(item)
                try:
                    yield event
                except GeneratorExit:
                    if self._is_last(event):  # nothing is cut short, so it is no cancellation
                        self._left = True
                        await anext(stream, None)
                    raise
        result = self.ctx.result if self._served else None
        for item in result if isinstance(result, list) else [result]:
            if item is not None and item is not self._released_answer:
                yield self._as_event(item)

    @property
    def _released_answer(self) -> Event | None:
        return self._answer

    async def _read(self, ctx: object) -> Events:
        with self.attempt():
            async with aclosing(self._start()) as source:
                async for event in source:
                    self._note(event)
                    for each in self._pass_on(event):
                        yield each
                    if self._left:
                        break
            self._finish()

    def _note(self, event: Event) -> None:
        if event.partial:
            return
        self._waiting.update(event.long_running_tool_ids or ())
        if self._waiting:
            self._waiting.difference_update(each.id for each in event.get_function_responses())
        if _is_answer(event):
            self._answer = event

    def _pass_on(self, event: Event) -> list[Event]:
        return [event]

    def _finish(self) -> None:
        ctx = self.ctx
        self._served = not self.holds_stream
        ctx.result = [self._answer] if self._answer else []
        if (signal := ctx.options.get("abort_signal")) is not None and signal.is_set():
            self.ending = CANCELLED
        elif self._waiting:
            self.ending = PAUSED

    def fate(self, call_id: str, history: Sequence[Any]) -> Ending:
        """Of a call that ADK began and did not finish, as when a callback raises."""
        if isinstance(error := sys.exception(), Exception):
            return "failed", type(error).__name__
        return PAUSED if self._waiting else CANCELLED

    def _is_last(self, event: Event) -> bool:
        return event is self._answer and isinstance(self.agent, LlmAgent)

    def _as_event(self, item: Any) -> Event:
        if isinstance(item, Event):
            return item
        invocation = getattr(self.ctx.native, "invocation_id", "")
        branch = getattr(self.ctx.native, "branch", None)
        content = as_content(item)
        return Event(author=self.ctx.name, content=content, invocation_id=invocation, branch=branch)


def _is_answer(event: Event) -> bool:
    return (event.content is not None or event.output is not None) and event.is_final_response()

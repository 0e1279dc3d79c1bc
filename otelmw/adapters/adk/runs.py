"""The agent layer: the events of a runner, or of one agent under it, as one run."""

from __future__ import annotations

import copy
import sys
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from contextvars import ContextVar
from typing import Any

from google.adk.agents import LlmAgent
from google.adk.agents.run_config import RunConfig
from google.adk.events import Event
from google.genai import types

from otelmw.adapters.binding import Binding
from otelmw.adapters.bypassed import CANCELLED, PAUSED, Ending, Requested
from otelmw.adapters.coverage import Seam
from otelmw.core.async_stream import AsyncStream
from otelmw.core.context import AgentContext, Context

Events = AsyncGenerator[Event, None]

#: The innermost guarded run. Every hook passes straight through where there is none.
RUN: ContextVar[Run | None] = ContextVar("otelmw.adk.run", default=None)
#: In the state of a tool call under which guarded agents run.
RUNS_AGENTS = object()


def as_content(answer: str | types.Content) -> types.Content:
    if isinstance(answer, str):
        return types.Content(role="model", parts=[types.Part(text=answer)])
    return answer


class Run:
    """A runner's run. `start` returns ADK's events for one attempt."""

    def __init__(
        self, ctx: AgentContext, binding: Binding, agent: Any, start: Callable[[], Events]
    ) -> None:
        self.ctx, self.binding, self.agent = ctx, binding, agent
        self._start = start
        self._waiting: set[str | None] = set()
        self._answer: Event | None = None
        self._left = self._served = False

    def events(self, config: RunConfig | None) -> Events:
        stream = AsyncStream(self.ctx, self._open)
        self.ctx.streaming = config is not None and config.streaming_mode.value is not None
        return self._release(stream)

    def refuse_if_named(self, ctx: Context, seam: Seam) -> None:
        """For a gap that the runs around or inside make up for, unless `only=` singles it out."""
        middleware = self.binding.middleware_for(ctx)
        if any(m.name_patterns and seam.concerns(m) and not seam.suits(m) for m in middleware):
            self.binding.refuse_gaps(ctx, [seam])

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

    def _open(self, ctx: AgentContext) -> Events:
        return self._read(self._start())

    async def _read(self, source: Events) -> Events:
        RUN.set(self)  # a stream is read in a context of its own
        try:
            async with aclosing(source):
                async for event in source:
                    self._note(event)
                    for each in self._pass_on(event):
                        yield each
                    if self._left:
                        break
            self._finish()
        finally:
            Requested.of(self.ctx).settle(self._fate)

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
        self._served = not ctx.chain.holds_stream
        ctx.result = [self._answer] if self._answer else []
        if (signal := ctx.options.get("abort_signal")) is not None and signal.is_set():
            ctx.mark("cancelled")
        elif self._waiting:
            ctx.mark("paused")

    def _fate(self, call_id: str) -> Ending:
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


class AgentRun(Run):
    """One agent's run, inside its runner.

    The runner must store each event before the agent goes on, so only the answer is ever held.
    """

    #: ADK will close this run early, to start another agent beside it.
    _handed_over = False
    _holds = False
    _held: list[Event]

    def as_rewritten(self, contents: list[types.Content]) -> list[types.Content]:
        stored, wanted = self.ctx.native.user_content, self.ctx.messages
        if wanted is stored:
            return contents
        return [wanted if each == stored else each for each in contents]

    @property
    def _released_answer(self) -> Event | None:
        return None if any(each is self._answer for each in self._held) else self._answer

    def _open(self, ctx: AgentContext) -> Events:
        self._held = []
        if ctx.chain.holds_stream:
            self._holds = isinstance(self.agent, LlmAgent)
            ctx.chain = copy.copy(ctx.chain)
            ctx.chain.holds_stream = False
        return super()._open(ctx)

    def _note(self, event: Event) -> None:
        super()._note(event)
        if event.author == self.agent.name and not event.partial and self._hands_over(event):
            self._handed_over = True

    def _hands_over(self, event: Event) -> bool:
        if event.actions.transfer_to_agent or event.actions.escalate:
            return True
        tasks = [sub.name for sub in self.agent.sub_agents if vars(sub).get("mode") == "task"]
        return bool(tasks) and any(call.name in tasks for call in event.get_function_calls())

    def _pass_on(self, event: Event) -> list[Event]:
        is_text = event.partial or (event is self._answer and not self._waiting)
        trails = bool(self._held) and event.content is None
        self._held.append(event)
        if self._holds and (is_text or trails) and not self._handed_over:
            # ADK would have stored it by the time that `after_agent_callback` reads the state.
            self.ctx.native.session.state.update(event.actions.state_delta)
            return []
        events, self._held = self._held, []
        return events

    def _finish(self) -> None:
        super()._finish()
        self.ctx.result = self._held.copy() or self.ctx.result

    def _is_last(self, event: Event) -> bool:
        return super()._is_last(event) or (self._handed_over and event.author == self.agent.name)


def _is_answer(event: Event) -> bool:
    return (event.content is not None or event.output is not None) and event.is_final_response()

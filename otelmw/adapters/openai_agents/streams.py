"""A streamed run under agent middleware.

Like the SDK's own, it starts at once and lasts however its events are read.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

import agents as sdk
from agents.run_config import DEFAULT_MAX_TURNS

from otelmw.adapters.base import CANCELLED, Plan, any_middleware
from otelmw.adapters.openai_agents import answers
from otelmw.adapters.openai_agents.observed import ObservedRun
from otelmw.adapters.openai_agents.runs import Run

# `run_streamed` takes these by position too.
_OPTIONS = (
    *("context", "max_turns", "hooks", "run_config", "previous_response_id"),
    *("auto_previous_response_id", "conversation_id", "session"),
)
_TURN_ENDS = frozenset({"tool_output", "handoff_occured"})


def start(plan: Plan, runner: type, method: Any, /, *args: Any, **options: Any) -> Any:
    options.update(zip(_OPTIONS[: len(args[2:])], args[2:], strict=True))
    if not any_middleware(plan, "agent"):
        run = ObservedRun(plan, runner, method, args[:2], options.copy())
        if not run.is_refused:  # a refusal always comes from `stream_events`
            return run.handle()
    return StreamedRun(plan, runner, method, args[:2], options).handle()


class StreamedRun(Run):
    _held: list[Any] | None = None
    _made: object = None
    _cancelled: str | None = None
    _is_read = False

    def handle(self) -> sdk.RunResultStreaming:
        """The SDK's run begins only once middleware has admitted it, but its caller cannot wait."""
        self.ctx.streaming, self._handle = True, _Handle(self)
        if self.state is None:
            self.ctx.options["context"] = self._handle.context_wrapper
        #: Ends with None.
        self._events: asyncio.Queue[Any] = asyncio.Queue()
        self._taken = asyncio.Event()
        self.task = asyncio.get_running_loop().create_task(self._finish())
        self.task.add_done_callback(self._done)
        return self._handle

    async def _finish(self) -> None:
        output = None
        try:
            output = await self.acall(self.output)
        finally:
            self._handle.final_output = output
        events = self._held or []
        if self.result is None or (self._held is not None and output is not self._made):
            events = self._announce(output)
        for event in events:
            self._events.put_nowait(event)

    def _done(self, task: object) -> None:
        self._handle.is_complete = True
        self._events.put_nowait(None)
        del self._handle  # or the two would keep each other, and the run's agents, alive

    async def send(self) -> Any:
        self.forbid_repeats()  # one result cannot stand for two attempts
        if self.holds_stream:
            self.hold()
        self.result = result = self.start()
        self._handle.__dict__ = vars(result)
        if self._cancelled is not None:
            result.cancel(self._cancelled)
        try:
            async with aclosing(result.stream_events()) as events:
                await self._forward(events)
        finally:
            await asyncio.wait([result.run_loop_task])
        self._made = result.final_output
        self.ending = CANCELLED if self._cancelled is not None and self._made is None else None
        return self._made

    async def _forward(self, events: AsyncIterator[Any]) -> None:
        try:
            async for event in events:
                if self._held is not None:
                    self._held.append(event)
                    continue
                self._events.put_nowait(event)
                # The SDK lets a consumer see a turn's items, and cancel, before the next turn.
                if self._is_read and getattr(event, "name", None) in _TURN_ENDS:
                    self._taken.clear()
                    await self._taken.wait()
        except asyncio.CancelledError:
            self.result.cancel()
            raise

    def hold(self) -> None:
        self._held = self._held or []

    def _announce(self, output: object) -> list[Any]:
        """The events of an output that middleware made."""
        item = sdk.MessageOutputItem(self._handle.current_agent, answers.message(output))
        if self.result is None:
            self._handle.new_items.append(item)
        raw = map(sdk.RawResponsesStreamEvent, answers.events(output))
        return [*raw, sdk.RunItemStreamEvent("message_output_created", item)]

    async def read(self) -> AsyncIterator[Any]:
        self._is_read = True
        reader: Any = asyncio.current_task()
        reader.add_done_callback(self._stop_waiting)
        try:
            while not (self.task.done() and self._events.empty()):
                if self._events.empty():
                    self._taken.set()
                if (event := await self._events.get()) is None or self._cancelled == "immediate":
                    break
                yield event
        except asyncio.CancelledError:
            self.cancel("immediate")
            raise
        except GeneratorExit:
            await self._ended()
            raise
        finally:
            reader.remove_done_callback(self._stop_waiting)
        await self._ended()
        if not self.task.cancelled():
            self.task.result()

    async def _ended(self) -> None:
        self._stop_waiting()
        try:
            await asyncio.gather(asyncio.shield(self.task), return_exceptions=True)
        except asyncio.CancelledError:
            self.cancel("immediate")
            raise

    def _stop_waiting(self, reader: object = None) -> None:
        self._is_read = False
        self._taken.set()

    def cancel(self, mode: str) -> None:
        if self._cancelled == "immediate":
            return
        self._cancelled = mode
        if self.result is not None:
            self.result.cancel(mode)
        if mode == "immediate":
            self._stop_waiting()
            if self.result is None:
                self.task.cancel()


class _Handle(sdk.RunResultStreaming):
    """Shares its fields with the SDK's result, once there is one."""

    __slots__ = ("_run",)

    def __init__(self, run: StreamedRun) -> None:
        self._run = run
        super().__init__(
            **answers.unstarted(run.given, run.ctx.options.get("context")),
            current_agent=run.agent,
            current_turn=0,
            max_turns=run.ctx.options.get("max_turns", DEFAULT_MAX_TURNS),
            _current_agent_output_schema=None,
            trace=None,
        )

    @property
    def run_loop_task(self) -> asyncio.Task[Any] | None:
        return getattr(self._run, "task", None)

    @run_loop_task.setter
    def run_loop_task(self, task: object) -> None:
        """The dataclass sets its default."""

    def stream_events(self) -> AsyncIterator[sdk.StreamEvent]:
        return self._run.read()

    def to_state(self) -> sdk.RunState[Any]:
        if self._run.result is None and self.final_output is None:
            # A resumed run skips its input guardrails, and these have not run.
            if self._run.state is None:
                raise sdk.UserError("The run has not started, so it cannot be resumed.")
            return self._run.state
        return super().to_state()

    def cancel(self, mode: str = "immediate") -> None:
        self._run.cancel(mode)
        self.is_complete |= mode == "immediate"

"""Follows which agent acts in a run. A handoff target's part is a run nested in the first."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

from agents import Agent
from agents.run_internal.agent_tool_configuration import _current_run
from opentelemetry import trace

from otelmw.adapters.binding import Binding
from otelmw.adapters.bypassed import NOT_APPROVED, STOPPED, Ending, Fate, Requested, answered
from otelmw.adapters.model_calls import open_run
from otelmw.adapters.tool_calls import ErrorForm, acall_tool
from otelmw.core import onion
from otelmw.core.context import AgentContext, ToolContext
from otelmw.core.request import CURRENT
from otelmw.core.signals import Abort, Pause
from otelmw.tools.result import ToolResult

_ALREADY_INSIDE = nullcontext()


class Run:
    """One attempt at a run, as its model and tool hooks find it."""

    def __init__(
        self,
        binding: Binding,
        ctx: AgentContext,
        agent: Agent[Any],
        guard_agent: Callable[[Any], object],
        hold: Callable[[], None],
    ) -> None:
        self.binding, self.root, self.guard_agent = binding, ctx, guard_agent
        self.first_agent = self.agent = self.next_agent = agent
        #: Keeps a streamed run's events from its consumer until the run has ended.
        self._hold = hold
        self.part: Part | None = None
        self.replies = 0
        #: A tool's signal, which the SDK would swallow. It is raised before the next model call.
        self.signal: Abort | Pause | None = None
        #: (ID, name, arguments) of the calls in the last reply that have not reached a tool.
        self.asked: list[tuple[str, str, object]] = []
        #: Calls that get no answer from a tool: handoffs, and those that waited for approval.
        self.handoffs: set[str] = set()
        self.resumed: set[str] = set()

    @property
    def ctx(self) -> AgentContext:
        return self.root if self.part is None else self.part.ctx

    def inside(self) -> AbstractContextManager[None]:
        """Calls that are made inside belong to the agent that acts."""
        return _ALREADY_INSIDE if self.part is None else self.part.inside()

    def expect(self, call_id: str, name: str, arguments: object, known: Collection[str]) -> None:
        self.asked.append((call_id, name, arguments))
        Requested.of(self.ctx).add(call_id, name, arguments, known)

    def find_call(self, name: str, arguments: str) -> str | None:
        """The ID of a call, for a tool that has asked the SDK for a context without one."""
        for call in self.asked:
            if call[1:] == (name, arguments):
                self.asked.remove(call)
                return call[0]
        return None

    async def call_tool(self, ctx: ToolContext, operation: Any, error_form: ErrorForm) -> Any:
        """Call it `inside`. What a tool's body does with hooked objects is not this run's."""
        Requested.of(self.ctx).take(ctx.call_id)
        token = RUN.set(None)
        try:
            return await acall_tool(ctx, operation, error_form)
        except (Abort, Pause) as signal:
            self.signal = self.signal or signal
            return error_form(ToolResult.of(ctx).content)
        finally:
            RUN.reset(token)

    def settle(self, fate: Fate) -> None:
        self.asked = []
        with self.inside():
            Requested.of(self.ctx).settle(fate)

    def answered_by_host(self, call_id: str) -> Ending:
        """The fate of a call that the run has moved on from, though no tool ran."""
        if call_id in self.handoffs:
            return answered(is_error=False)
        return NOT_APPROVED if call_id in self.resumed else STOPPED

    async def begin_model_call(self, messages: list[Any]) -> None:
        self.settle(self.answered_by_host)
        if self.signal is not None:
            raise self.signal
        if (agent := self.next_agent) is not self.agent:
            await self.end_part(None)
            ctx = open_run(self.root.plan, agent, agent.name, list(messages), native=agent)
            ctx.streaming = self.root.streaming
            self.agent, self.part = agent, Part(ctx)
            await self.part.begin()
            if ctx.chain.holds_stream:
                self._hold()

    async def end_part(self, output: object, error: BaseException | None = None) -> Any:
        """`output`, as the middleware of the handoff target that made it has left it."""
        part, self.part = self.part, None
        return output if part is None else await part.end(output, error)


class Part:
    """Runs in a task of its own, since it starts in one call of the SDK and ends in another."""

    def __init__(self, ctx: AgentContext) -> None:
        self.ctx = ctx
        self._given = list(ctx.messages)
        loop = asyncio.get_running_loop()
        self._admitted: asyncio.Future[None] = loop.create_future()
        self._over: asyncio.Future[Any] = loop.create_future()
        self._task = loop.create_task(onion.acall(ctx, self._last))

    async def begin(self) -> None:
        await asyncio.wait([self._admitted, self._task], return_when=asyncio.FIRST_COMPLETED)

    async def _last(self, ctx: AgentContext) -> Any:
        ctx.released = True  # a handoff cannot be made again
        self._admitted.set_result(None)
        return await self._over

    def answer(self) -> Any:
        """What middleware has answered in the agent's place, if anything. A refusal is raised."""
        return self._task.result() if self._task.done() else None

    def edited(self, messages: list[Any]) -> list[Any]:
        """`messages`, with middleware's changes to those that the agent took over."""
        taken = len(self._given)
        if messages[:taken] != self._given:
            return messages
        return [*self.ctx.messages, *messages[taken:]]

    @contextmanager
    def inside(self) -> Iterator[None]:
        token = CURRENT.set(self.ctx)
        span = self.ctx.span or trace.get_current_span()
        try:
            with trace.use_span(span, record_exception=False, set_status_on_exception=False):
                yield
        finally:
            CURRENT.reset(token)

    async def end(self, output: object, error: BaseException | None) -> Any:
        if error is not None and not isinstance(error, Exception):
            self._task.cancel()
        elif self._over.done() or self._task.done():
            pass  # its own middleware has ended it
        elif error is None:
            self._over.set_result(output)
        else:
            self._over.set_exception(error)
        if error is None:
            return await self._task
        await asyncio.gather(self._task, return_exceptions=True)  # the run raises `error` itself
        return None


RUN: ContextVar[Run | None] = ContextVar("otelmw_openai_agents_run", default=None)


def active_run(subject: object) -> Run | None:
    """None also in a plain run that a guardrail or a hook starts, which may share our objects."""
    run = RUN.get()
    if run is None or (hosts_run := _current_run.get()) is None:
        return None
    return run if id(run.first_agent) in hosts_run.resolutions else None

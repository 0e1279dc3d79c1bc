"""The agent layer, for agents, swarms and graphs. Their blocking forms call the async ones."""

from __future__ import annotations

import functools
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing
from typing import Any

from strands import Agent
from strands.agent import AgentResult
from strands.multiagent import MultiAgentBase, MultiAgentResult, Status
from strands.multiagent.base import NodeResult
from strands.telemetry import EventLoopMetrics
from strands.types.exceptions import EventLoopException

from otelmw.adapters.base import CANCELLED, PAUSED, AgentContext, Ending, Plan, RunCall
from otelmw.adapters.strands import wrapping
from otelmw.adapters.strands.handles import sealed, unsealed
from otelmw.core.async_stream import AsyncStream
from otelmw.core.signals import Pause

# By an agent's stop reason, or the status of a swarm or graph.
_ENDINGS: dict[object, Ending] = {
    "cancelled": CANCELLED,
    "checkpoint": PAUSED,
    "interrupt": PAUSED,
    Status.FAILED: ("failed", "not_completed"),
    Status.INTERRUPTED: PAUSED,
}


async def invoke(plan: Plan, member: Any, method: Any, /, *args: Any, **options: Any) -> Any:
    run = Run(plan, member, method, args, options)
    return run.as_result(await run.invoke())


def stream(plan: Plan, member: Any, method: Any, /, *args: Any, **options: Any) -> Any:
    return Run(plan, member, method, args, options).events()


async def structured_output(
    plan: Plan, agent: Agent, method: Any, /, output_model: Any, prompt: Any = None
) -> Any:
    output = await Run(plan, agent, functools.partial(method, output_model), (prompt,), {}).invoke()
    return output_model.model_validate_json(output) if isinstance(output, str) else output


class Run(RunCall):
    carrier = EventLoopException
    #: The error of the latest model call, if middleware may have repeated that already.
    spent: BaseException | None = None
    _is_sealed = False

    def __init__(self, plan: Plan, member: Any, method: Any, args: Any, options: Any) -> None:
        self._is_team = isinstance(member, MultiAgentBase)
        self._method, self._rest = method, args[1:]
        #: The calls of the latest batch that ended in an error before their tools' turn.
        self.stopped: dict[str, Ending] = {}
        prompt = args[0] if args else options.pop("task" if self._is_team else "prompt", None)
        name, session = wrapping.name_of(member), getattr(member, "session_id", None)
        super().__init__(plan, member, name, prompt, options, session_id=session, native=member)
        self.made_tools = {} if self._is_team else member.tool_registry.dynamic_tools
        self.check(member, wrapping.seams)

    @classmethod
    def of(cls, agent: object) -> Run | None:
        """The current call, if that is a run of `agent`."""
        return run if (run := cls.current()) and run.subject is agent else None

    def unpack(self, carried: Any) -> object:
        return carried.original_exception

    def fate(self, call_id: str, history: Sequence[Any]) -> Ending | None:
        return self.stopped.pop(call_id, self.ending)

    async def invoke(self) -> Any:
        try:
            result = await self.acall(self._attempt)
        except Pause as pause:
            self.pass_up(pause)
            raise
        return unsealed(result) if self._is_sealed else result

    def events(self) -> AsyncGenerator[Any, None]:
        return self._deliver(self.astream(self._read))

    def _send(self, ctx: AgentContext) -> Any:
        self._is_sealed = self.holds_stream or self.plan.captures
        return self._method(ctx.messages, *self._rest, **ctx.options)

    async def _attempt(self, ctx: AgentContext) -> Any:
        with self.attempt():
            self._note(result := await self._send(ctx))
        return sealed(result) if self._is_sealed else result

    async def _read(self, ctx: AgentContext) -> AsyncIterator[Any]:
        with self.attempt():
            async with aclosing(self._send(ctx)) as events:
                async for event in events:
                    shown = sealed(event) if self._is_sealed else event
                    if _is_result(event):
                        self._note(event["result"])
                        ctx.result = shown["result"]
                    yield shown

    async def _deliver(self, events: AsyncStream) -> AsyncGenerator[Any, None]:
        results = []
        try:
            async for shown in events:
                event = unsealed(shown) if self._is_sealed else shown
                if not isinstance(event, dict):  # a middleware's answer
                    results.append({"result": self.as_result(event)})
                    yield {"data": event if isinstance(event, str) else str(event)}
                # The run ends before its result is given, as many readers leave at that. A graph,
                # though, must see a cancelled agent before that agent resets itself.
                elif _is_result(event) and self.ending != CANCELLED:
                    results.append(event)
                else:
                    yield event
        except Pause as pause:
            self.pass_up(pause)
            raise
        finally:
            await events.aclose()
        for event in results:
            yield event

    def _note(self, result: Any) -> None:
        if isinstance(result, AgentResult):
            self.ending = _ENDINGS.get(result.stop_reason)
        elif isinstance(result, MultiAgentResult):
            self.ending = _ENDINGS.get(result.status)

    def as_result(self, answer: Any) -> Any:
        """A middleware may answer with text."""
        if not isinstance(answer, str):
            return answer
        message: Any = {"role": "assistant", "content": [{"text": answer}]}
        result = AgentResult("end_turn", message, EventLoopMetrics(), {})
        if not self._is_team:
            return result
        node = NodeResult(result, status=Status.COMPLETED)
        return MultiAgentResult(Status.COMPLETED, {self.ctx.name: node})


def _is_result(event: dict[str, Any]) -> bool:
    return isinstance(event.get("result"), AgentResult | MultiAgentResult)

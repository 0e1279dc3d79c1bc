"""The agent layer, for agents, swarms and graphs. Their blocking forms call the async ones."""

from __future__ import annotations

import functools
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, contextmanager
from typing import Any

from strands import Agent
from strands.agent import AgentResult
from strands.multiagent import MultiAgentBase, MultiAgentResult, Status
from strands.multiagent.base import NodeResult
from strands.telemetry import EventLoopMetrics
from strands.types.exceptions import EventLoopException

from otelmw.adapters.binding import Binding
from otelmw.adapters.bypassed import CANCELLED, PAUSED, Ending
from otelmw.adapters.hooks import intercept
from otelmw.adapters.model_calls import open_run
from otelmw.adapters.strands import bypassed, models, structure
from otelmw.adapters.strands.handles import sealed, unsealed
from otelmw.adapters.strands.scope import binding_of, call_of, pass_up, raise_swallowed
from otelmw.core import onion
from otelmw.core.async_stream import AsyncStream
from otelmw.core.context import AgentContext
from otelmw.core.signals import Pause, Signal

# By an agent's stop reason, or the status of a swarm or graph.
_ENDINGS: dict[object, Ending] = {
    "cancelled": CANCELLED,
    "checkpoint": PAUSED,
    "interrupt": PAUSED,
    Status.FAILED: ("failed", "not_completed"),
    Status.INTERRUPTED: PAUSED,
}


def hook(member: object) -> None:
    intercept(member, "invoke_async", _invoke)
    intercept(member, "stream_async", _stream)
    if isinstance(member, Agent):
        intercept(member, "structured_output_async", _structured)


def _binding_for(member: object) -> Binding | None:
    """None if the run is not ours, or is one form of it calling another."""
    return None if call_of(member) else binding_of(member)


async def _invoke(member: Any, method: Any, /, *args: Any, **options: Any) -> Any:
    if (binding := _binding_for(member)) is None:
        return await method(*args, **options)
    run = _Run(binding, member, method, args, options)
    return run.as_result(await run.invoke())


def _stream(member: Any, method: Any, /, *args: Any, **options: Any) -> Any:
    if (binding := _binding_for(member)) is None:
        return method(*args, **options)
    return _Run(binding, member, method, args, options).stream()


async def _structured(agent: Agent, method: Any, output_model: Any, prompt: Any = None) -> Any:
    if (binding := binding_of(agent)) is None:
        return await method(output_model, prompt)
    run = _Run(binding, agent, functools.partial(method, output_model), (prompt,), {})
    output = await run.invoke()
    return output_model.model_validate_json(output) if isinstance(output, str) else output


class _Run:
    def __init__(
        self, binding: Binding, member: Any, method: Any, args: Any, options: dict[str, Any]
    ) -> None:
        self._is_team = isinstance(member, MultiAgentBase)
        self._method, self._rest = method, args[1:]
        prompt = args[0] if args else options.pop("task" if self._is_team else "prompt", None)
        self.ctx = open_run(
            binding.plan,
            member,
            structure.name_of(member),
            prompt,
            options,
            session_id=getattr(member, "session_id", None),
            native=member,
        )
        self.ctx.state[Binding] = binding
        self._is_sealed = False
        self._ending: Ending | None = None
        if isinstance(member, Agent):  # the application may have assigned others
            models.guard(member.model)
            models.guard(member.aux_model)

    async def invoke(self) -> Any:
        try:
            result = await onion.acall(self.ctx, self._attempt)
        except Pause as pause:
            pass_up(self.ctx, pause)
            raise
        return unsealed(result) if self._is_sealed else result

    def stream(self) -> AsyncGenerator[Any, None]:
        return self._deliver(AsyncStream(self.ctx, self._read))

    async def _attempt(self, ctx: AgentContext) -> Any:
        with self._attempting():
            result = await self._method(ctx.messages, *self._rest, **ctx.options)
            self._note(result)
        return sealed(result) if self._is_sealed else result

    async def _read(self, ctx: AgentContext) -> AsyncIterator[Any]:
        with self._attempting():
            async with aclosing(self._method(ctx.messages, *self._rest, **ctx.options)) as events:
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
                elif _is_result(event) and self._ending != CANCELLED:
                    results.append(event)
                else:
                    yield event
        except Pause as pause:
            pass_up(self.ctx, pause)
            raise
        finally:
            await events.aclose()
        for event in results:
            yield event

    @contextmanager
    def _attempting(self) -> Iterator[None]:
        ctx = self.ctx
        self._is_sealed, self._ending = ctx.chain.holds_stream or ctx.captures, None
        try:
            yield
        except EventLoopException as error:
            if isinstance(signal := error.original_exception, Signal):
                raise signal from signal.__cause__
            raise
        finally:
            bypassed.settle(ctx, self._ending)
        raise_swallowed(ctx)
        if self._ending is not None:
            ctx.mark(*self._ending)

    def _note(self, result: Any) -> None:
        if isinstance(result, AgentResult):
            self._ending = _ENDINGS.get(result.stop_reason)
        elif isinstance(result, MultiAgentResult):
            self._ending = _ENDINGS.get(result.status)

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

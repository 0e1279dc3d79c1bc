"""The agent layer. A run's `messages` are its input, and its `result` is its final output."""

from __future__ import annotations

import functools
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import agents as sdk

from otelmw.adapters.binding import Binding
from otelmw.adapters.bypassed import CANCELLED, PAUSED, Ending
from otelmw.adapters.coverage import out_of_reach
from otelmw.adapters.model_calls import open_run
from otelmw.adapters.openai_agents import answers, executors, models, structure
from otelmw.adapters.openai_agents.acting import RUN, Run
from otelmw.core import onion
from otelmw.core.context import AgentContext

_LATE_MODEL = out_of_reach("a model was set in the middle of a turn", ["model"])


class RunCall:
    """One run, between its context and the SDK. Subclasses start it in the SDK's ways."""

    streaming = False

    def __init__(
        self,
        binding: Binding,
        guard_agent: Callable[[Any], object],
        starting_agent: sdk.Agent[Any],
        given: Any,
        options: dict[str, Any],
    ) -> None:
        self._binding, self._guard_agent = binding, guard_agent
        self.starting_agent, self.given, self.options = starting_agent, given, options
        self.state = state = given if isinstance(given, sdk.RunState) else None
        self.agent = (state and state._current_agent) or starting_agent
        #: The SDK's result, once there is one.
        self.result: Any = None

    async def send(self, ctx: AgentContext) -> Any:
        """Make one attempt, and return its final output."""
        raise NotImplementedError

    def hold(self) -> None:
        """Only a stream has anything to hold back."""

    def ending(self) -> Ending | None:
        """How an attempt ended that raised nothing, unless it was `ok`."""
        result = self.result
        return PAUSED if result and (result.interruptions or _is_parked(result)) else None

    async def run(self) -> Any:
        agent, binding, options = self.agent, self._binding, self.options
        session = getattr(options.get("session"), "session_id", options.get("conversation_id"))
        # A resumed run has no new input, and its state is not middleware's to edit.
        messages = self.given if self.state is None else []
        self.ctx = ctx = open_run(
            binding.plan, agent, agent.name, messages, options, session_id=session, native=agent
        )
        ctx.streaming = self.streaming
        for member in structure.members(agent):
            for name in structure.guarded_names(member.tools):
                _declare(ctx.plan.observer, member.name, name)
            if gaps := structure.gaps(member.tools, member.name):
                binding.refuse_gaps(ctx, gaps)
        return await onion.acall(ctx, self._attempt)

    async def _attempt(self, ctx: AgentContext) -> Any:
        run = Run(self._binding, ctx, self.agent, self._guard_agent, self.hold)
        self._guard_agent(self.agent)
        if self.state is not None:
            _resume(run, self.state)
            run.replies = len(self.state._model_responses)
        token = RUN.set(run)
        try:
            output = await self.send(ctx)
            if run.signal is not None:
                raise run.signal
        except BaseException as error:
            run.settle(functools.partial(_cut_short, run, error))
            await run.end_part(None, error)
            raise
        finally:
            RUN.reset(token)
        if len(getattr(self.result, "raw_responses", ())) > run.replies:
            self._binding.refuse_gaps(ctx, _LATE_MODEL)
        ending = self.ending()
        waiting = {item.call_id for item in getattr(self.result, "interruptions", ())}
        run.settle(functools.partial(_left_over, run, ending, waiting))
        if ending is not None:
            ctx.mark(*ending)
            run.ctx.mark(*ending)
        return await run.end_part(output)


class PlainRun(RunCall):
    async def finish(self, host: Callable[..., Awaitable[sdk.RunResult]]) -> sdk.RunResult:
        self._host = host
        output = await self.run()
        result: sdk.RunResult | None = self.result
        if result is None:
            fields = answers.unstarted(self.given, self.options.get("context"))
            result = sdk.RunResult(**fields, _last_agent=self.agent)
            result.new_items.append(sdk.MessageOutputItem(self.agent, answers.message(output)))
        result.final_output = output
        return result

    async def send(self, ctx: AgentContext) -> Any:
        async with guarded_options(ctx.options) as options:
            given = self.state or ctx.messages
            self.result = await self._host(self.starting_agent, given, **options)
        return self.result.final_output


@asynccontextmanager
async def guarded_options(options: dict[str, Any]) -> AsyncIterator[dict[str, Any]]:
    """The SDK would make a model provider for a run that has none. Ours is hooked first."""
    config, own = options.get("run_config"), None
    if config is None:
        config = sdk.RunConfig(model_provider=(own := sdk.MultiProvider()))
    elif isinstance(config, dict) and "model_provider" not in config:
        config = {**config, "model_provider": (own := sdk.MultiProvider())}
    guard_config(config)
    try:
        yield {**options, "run_config": config}
    finally:
        if own is not None:
            await own.aclose()


def guard_config(config: Any) -> None:
    fields = config if isinstance(config, dict) else vars(config)
    models.guard(fields.get("model"))
    models.guard_provider(fields["model_provider"])


@functools.lru_cache(maxsize=4096)
def _declare(observer: Any, agent: str, tool: str) -> None:
    observer.declare(agent, tool)


def _is_parked(result: object) -> bool:
    return getattr(result, "checkpoint_reason", None) is not None


def _resume(run: Run, state: sdk.RunState[Any]) -> None:
    """A call that a person has turned down never reaches its tool, and is recorded all the same."""
    executors.guard_waiting(state)
    for item in state.get_interruptions():
        if item.agent is run.agent and item.call_id and (name := item.qualified_name):
            call = item.raw_item
            fields = call if isinstance(call, dict) else vars(call)
            if fields.get("type") in models.CALLS:
                run.resumed.add(item.call_id)
                run.expect(item.call_id, name, fields.get("arguments"), [name])


def _left_over(run: Run, ending: Ending | None, waiting: set[str], call_id: str) -> Ending | None:
    if call_id in waiting:
        return PAUSED
    return ending if ending == CANCELLED else run.answered_by_host(call_id)


def _cut_short(run: Run, error: BaseException, call_id: str) -> Ending | None:
    is_answered = sdk.ToolInputGuardrailTripwireTriggered | sdk.MaxTurnsExceeded
    return run.answered_by_host(call_id) if isinstance(error, is_answered) else None

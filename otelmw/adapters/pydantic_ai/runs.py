"""The agent layer: around `run` where that is hooked, and otherwise inside the host's run hook."""

from __future__ import annotations

import asyncio
import copy
import functools
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from dataclasses import replace
from time import monotonic
from typing import Any

from pydantic_ai import (
    Agent,
    AgentRunResult,
    DeferredToolRequests,
    ModelMessage,
    RunContext,
    ToolReturnPart,
    UserPromptNode,
)

from otelmw.adapters.binding import Binding
from otelmw.adapters.bypassed import NOT_APPROVED, PAUSED, Ending, Requested, answered
from otelmw.adapters.coverage import Seam
from otelmw.adapters.model_calls import open_run
from otelmw.adapters.pydantic_ai import structure
from otelmw.adapters.scope import current_run
from otelmw.core import onion
from otelmw.core.context import AgentContext, ModelContext
from otelmw.core.middleware import ABILITIES
from otelmw.core.request import current

Handler = Callable[[], Awaitable[AgentRunResult[Any]]]

#: The agent whose `run_stream` is starting.
STREAMED: ContextVar[object] = ContextVar("otelmw.pydantic_ai.streamed", default=None)

_PROMPT = object()
_ENDINGS: dict[str, Ending] = {
    "success": answered(is_error=False),
    "denied": NOT_APPROVED,
    "failed": answered(is_error=True),
    "retried": ("invalid", "bad_arguments"),
}


async def run(
    binding: Binding, agent: Agent[Any, Any], prompt: object, options: dict[str, Any]
) -> AgentRunResult[Any]:
    """From out here, middleware can also repeat or interrupt the run."""

    def start() -> Awaitable[AgentRunResult[Any]]:
        ctx.state[binding, id(agent)] = True  # for `hooked`, which must not open it again
        return type(agent).run(agent, ctx.messages, **{**ctx.options, "infer_name": False})

    session = options.get("conversation_id")
    ctx = open_run(binding.plan, agent, agent.name, prompt, options, session_id=session)
    ctx.streaming = bool(options.get("event_stream_handler") or agent.event_stream_handler)
    return await _respond(ctx, start)


async def hooked(binding: Binding, native: RunContext[Any], handler: Handler) -> Any:
    """A run that the host has begun. `handler` only waits for it, since the caller drives it."""
    outer = current()
    if isinstance(outer, AgentContext) and outer.state.pop((binding, id(native.agent)), False):
        outer.native = native
        return await _attend(binding, outer, handler)

    async def start() -> AgentRunResult[Any]:
        if ctx.messages is not native.prompt and ctx.run is not None:
            ctx.run.state[_PROMPT] = ctx.messages
        native.messages[:] = ctx.options.get("message_history") or ()
        try:
            return await _attend(binding, ctx, handler)
        except asyncio.CancelledError:
            if ctx.deadline is not None and monotonic() >= ctx.deadline:
                native.cancel()
            raise

    agent, history = native.agent, {"message_history": native.messages.copy()}
    name = None if agent is None else agent.name
    ctx = open_run(binding.plan, agent, name, native.prompt, history, native=native)
    ctx.streaming = STREAMED.get() is agent
    if any(
        one.repeats and one.applies_to("agent", ctx.name) for one in binding.middleware_for(ctx)
    ):
        why = "only `run` and `run_sync` of a wrapped agent can be repeated"
        binding.refuse_gaps(ctx, [Seam("agent", ctx.name, ABILITIES - {"repeat"}, why)])
    return await _respond(ctx, start)


async def _respond(ctx: AgentContext, start: Handler) -> AgentRunResult[Any]:
    """Middleware sees and sets the run's output. The caller gets the host's result around it."""
    result: AgentRunResult[Any] | None = None

    async def attempt(ctx: AgentContext) -> Any:
        nonlocal result
        result = await start()
        return result.output

    output = await onion.acall(ctx, attempt)
    if result is None:
        return AgentRunResult(output)
    if output is not result.output:
        result = copy.copy(result)
        result.output = output
    return result


async def _attend(binding: Binding, ctx: AgentContext, handler: Handler) -> AgentRunResult[Any]:
    native = ctx.native
    gaps = [structure.REALTIME] if native.realtime else []
    gaps += structure.capability_gaps(native.capabilities.values())
    if gaps:
        binding.refuse_gaps(ctx, gaps)
        if ctx.latched is not None:
            ctx.executed = False
            raise ctx.latched
    paused = False
    try:
        result = await handler()
        if paused := isinstance(result.output, DeferredToolRequests):
            ctx.mark("paused")
        return result
    finally:
        settle(ctx.run or ctx, native.messages, paused=paused)


def with_prompt(node: Any) -> Any:
    """The run's first step, with the prompt that middleware has put in place of the caller's."""
    if type(node) is UserPromptNode and (run := current_run()) and _PROMPT in run.state:
        return replace(node, user_prompt=run.state.pop(_PROMPT))
    return node


def release_gaps(ctx: ModelContext) -> list[Seam]:
    """A streamed reply reaches the caller before middleware that holds only the run can judge."""
    run = ctx.caller
    if run is None or not run.chain.holds_stream:
        return []
    holders = (one for one in run.chain.members if one.holds_stream_at("agent"))
    if all(one.applies_to("model", ctx.name) and one.holds_stream_at("model") for one in holders):
        return []
    why = "a streamed run can be held back only at its model calls"
    return [Seam("agent", run.name, ABILITIES - {"replace"}, why)]


def settle(run: AgentContext, messages: Sequence[ModelMessage], *, paused: bool = False) -> None:
    """Record the calls that the tool hook has not seen. `messages` hold any results they got."""
    Requested.of(run).settle(functools.partial(_fate, messages, paused))


def _fate(messages: Sequence[ModelMessage], paused: bool, call_id: str) -> Ending | None:
    for part in (part for message in reversed(messages) for part in message.parts):
        if getattr(part, "tool_call_id", None) == call_id:
            if isinstance(part, ToolReturnPart):
                return _ENDINGS.get(part.outcome)
            break  # the call itself, so what comes before it is not its result
    return PAUSED if paused else None

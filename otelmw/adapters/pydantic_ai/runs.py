"""The agent layer: around `run`, and for any other way to run, inside the host's run hook."""

import asyncio
import contextlib
import copy
import inspect
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import replace
from time import monotonic
from typing import Any
from weakref import WeakValueDictionary

from opentelemetry import context
from pydantic_ai import (
    AgentRunResult,
    DeferredToolRequests,
    ModelMessage,
    RunContext,
    ToolReturnPart,
    UserPromptNode,
)

from otelmw.adapters import base
from otelmw.adapters.base import Ending, Plan, RunCall, Seam
from otelmw.adapters.pydantic_ai import wrapping
from otelmw.core.scope import CURRENT, ENCLOSING, placed

Handler = Callable[[], Awaitable[AgentRunResult[Any]]]

#: The agent whose `run_stream` is starting.
_STREAMED: ContextVar[object] = ContextVar("otelmw.pydantic_ai.streamed", default=None)
_RUNS: WeakValueDictionary[object, "Run"] = WeakValueDictionary()
_ENDINGS: dict[str, Ending] = {
    "success": base.answered(is_error=False),
    "denied": base.NOT_APPROVED,
    "failed": base.answered(is_error=True),
    "retried": base.BAD_ARGUMENTS,
}


def run(plan: Plan, agent: Any, method: Any, /, *args: Any, **options: Any) -> Any:
    async def guarded() -> AgentRunResult[Any]:
        _name_after_variable(method.__self__, options)
        prompt = args[0] if args else options.pop("user_prompt", None)
        call = Run(plan, method.__self__, prompt, options, options.get("conversation_id"))
        ctx, handler = call.ctx, method.__self__.event_stream_handler
        ctx.streaming = bool(options.get("event_stream_handler") or handler)
        return await call.respond(lambda: method(ctx.messages, *args[1:], **ctx.options))

    return guarded()


def run_stream(plan: Plan, agent: Any, method: Any, /, *args: Any, **options: Any) -> Any:
    """The host lends a run's context to the block, where other calls would join the run."""

    @asynccontextmanager
    async def guarded() -> AsyncIterator[Any]:
        _name_after_variable(method.__self__, options)
        call, enclosing, trace = CURRENT.get(), ENCLOSING.get(), context.get_current()
        with ExitStack() as outer:
            outer.callback(_STREAMED.reset, _STREAMED.set(method.__self__))
            async with method(*args, **options) as result:
                _STREAMED.set(None)
                with placed(call, enclosing), ExitStack() as undo:
                    undo.callback(context.detach, context.attach(trace))
                    yield result

    return guarded()


def _name_after_variable(agent: Any, options: dict[str, Any]) -> None:
    """As the host does, which would find a frame of ours in place of its caller's."""
    if agent.name is not None or not options.get("infer_name", True):
        return
    for frame, _ in traceback.walk_stack(inspect.currentframe().f_back.f_back):  # type: ignore[union-attr]
        if frame.f_locals.get("self") is not agent and frame.f_globals is not vars(contextlib):
            variables = (*frame.f_locals.items(), *frame.f_globals.items())
            agent.name = next((name for name, value in variables if value is agent), None)
            return


def inside_run(native: RunContext[Any]) -> AbstractContextManager[None]:
    """What is left of a streamed run goes on in its caller's block, which is outside the run."""
    run = _RUNS.get(native.run_id)
    return nullcontext() if run is None or run is Run.enclosing() else run.inside()


async def attend(plan: Plan, native: RunContext[Any], handler: Handler) -> Any:
    """A run that the host has begun. `handler` only waits for it, since the caller drives it."""
    outer = Run.current()
    if outer and outer.subject is native.agent and not outer.has_begun and outer.plan.covers(plan):
        return await outer.attend(native, handler)

    async def start() -> AgentRunResult[Any]:
        if ctx.messages is not native.prompt and (first := Run.enclosing()):
            first.new_prompt = [ctx.messages]
        native.messages[:] = ctx.options.get("message_history") or ()
        try:
            return await call.attend(native, handler)
        except asyncio.CancelledError:
            if ctx.deadline is not None and monotonic() >= ctx.deadline:
                native.cancel()
            raise

    call = Run(plan, native.agent, native.prompt, {"message_history": native.messages.copy()})
    ctx = call.ctx
    ctx.native, ctx.streaming = native, _STREAMED.get() is native.agent
    if any(one.repeats for one in call.applying()):
        why = "only `run` and `run_sync` can be repeated, and not in the native form"
        call.refuse_gaps([Seam("agent", ctx.name, base.ABILITIES - {"repeat"}, why)])
    return await call.respond(start)


class Run(RunCall):
    """Middleware sees and sets the run's output. The caller gets the host's result around it."""

    has_begun = False
    #: The prompt that middleware has put in place of the caller's, until the first step takes it.
    new_prompt: Sequence[Any] = ()

    def __init__(
        self, plan: Plan, agent: Any, prompt: object, options: Any, session: str | None = None
    ) -> None:
        super().__init__(plan, agent, agent and agent.name, prompt, options, session_id=session)
        #: What each guard's toolset lists, and what each of its output functions was sent.
        self.notes: dict[object, Any] = {}
        self.share_record(agent)
        if agent is not None:
            self.check(agent, wrapping.seams)

    async def respond(self, start: Handler) -> AgentRunResult[Any]:
        result: Any = None

        async def attempt(ctx: object) -> Any:
            nonlocal result
            self.has_begun = False
            result = await start()
            return getattr(result, "output", result)  # a subclass's `run` may return anything

        output = await self.acall(attempt)
        if not hasattr(result, "output"):
            return AgentRunResult(output) if result is None else output
        if output is not result.output:
            result = copy.copy(result)
            result.output = output
        return result  # type: ignore[no-any-return]

    async def attend(self, native: RunContext[Any], handler: Handler) -> AgentRunResult[Any]:
        self.has_begun, self.ctx.native = True, native
        if self.ctx.streaming:
            _RUNS[native.run_id] = self
        gaps = [wrapping.REALTIME] if native.realtime else []
        gaps += wrapping.capability_gaps(native.capabilities.values())
        if refusal := self.refuse_gaps(gaps):
            self.ctx.executed = False
            raise refusal
        with self.attempt():
            result = await handler()
            self.ending = base.PAUSED if isinstance(result.output, DeferredToolRequests) else None
        return result

    def with_prompt(self, node: Any) -> Any:
        if type(node) is UserPromptNode and self.new_prompt:
            node, self.new_prompt = replace(node, user_prompt=self.new_prompt[0]), ()
        return node

    def history(self) -> Sequence[ModelMessage]:
        return self.ctx.native.messages  # type: ignore[no-any-return]

    def fate(self, call_id: str, history: Sequence[ModelMessage]) -> Ending | None:
        for part in (part for message in reversed(history) for part in message.parts):
            if getattr(part, "tool_call_id", None) == call_id:
                if isinstance(part, ToolReturnPart):
                    return _ENDINGS.get(part.outcome)
                break  # the call itself, so what comes before it is not its result
        return super().fate(call_id, history)

    def release_gaps(self, model: str) -> list[Seam]:
        """A streamed reply reaches the caller before middleware that holds only the run judges."""
        holders = (one for one in self.applying() if one.holds_stream_at("agent"))
        if not self.holds_stream or all(
            one.applies_to("model", model) and one.holds_stream_at("model") for one in holders
        ):
            return []
        why = "a streamed run can be held back only at its model calls"
        return [Seam("agent", self.ctx.name, base.ABILITIES - {"replace"}, why)]

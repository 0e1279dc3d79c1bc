"""The agent layer. A run's `messages` are its input, and its `result` is its final output."""

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import agents as sdk
from agents.run import AgentRunner

from otelmw.adapters import base
from otelmw.adapters.base import Ending, Plan, RunCall
from otelmw.adapters.openai_agents import answers, wrapping
from otelmw.adapters.openai_agents.parts import Part
from otelmw.core.scope import current, placed

CALLS = frozenset({"function_call", "custom_tool_call"})
_ANSWERS_CALLS = sdk.ToolInputGuardrailTripwireTriggered, sdk.MaxTurnsExceeded


async def run(plan: Plan, runner: type, method: Any, /, *args: Any, **options: Any) -> Any:
    call = Run(plan, runner, method, args, options)
    output = await call.acall(call.output)
    if (result := call.result) is None:
        fields = answers.unstarted(call.given, options.get("context"))
        result = sdk.RunResult(**fields, _last_agent=call.agent)
        result.new_items.append(sdk.MessageOutputItem(call.agent, answers.message(output)))
    if not isinstance(result, sdk.RunResult):  # a subclass's `run` may return anything
        return output
    result.final_output = output
    return result


def run_sync(plan: Plan, runner: Any, method: Any, /, *args: Any, **options: Any) -> Any:
    """The SDK's own way to choose and drive an event loop, around the guarded `run`."""
    if method.__module__ != sdk.Runner.__module__:  # a subclass's, which has its own way
        with placed(current(), plan):
            return method(*args, **options)
    blocking: Any = AgentRunner()
    blocking.run = lambda *_, **defaults: runner.run(*args, **options)
    return blocking.run_sync(None, None)


def run_realtime(plan: Plan, runner: object, method: Any, /, *args: Any, **options: Any) -> Any:
    base.refuse_use(
        plan, "agent", "realtime", base.out_of_reach("a realtime session is one open stream")
    )
    return method(*args, **options)


class Run(RunCall):
    #: The SDK's result, once there is one.
    result: Any = None
    part: Part | None = None

    def __init__(self, plan: Plan, runner: type, method: Any, args: Any, options: Any) -> None:
        given = dict(zip(("starting_agent", "input"), args, strict=False))
        self._first = given.get("starting_agent") or options.pop("starting_agent")
        self._method, self.given = method, given["input"] if args[1:] else options.pop("input")
        self.state = state = self.given if isinstance(self.given, sdk.RunState) else None
        self.agent = agent = (state and state._current_agent) or self._first
        session = getattr(options.get("session"), "session_id", options.get("conversation_id"))
        # A resumed run has no new input, and its state is not middleware's to edit.
        messages = self.given if state is None else []
        super().__init__(
            plan, runner, agent.name, messages, options, session_id=session, native=agent
        )
        self.check(agent, wrapping.seams)

    def start(self) -> Any:
        return self._method(self._first, self.state or self.ctx.messages, **self.ctx.options)

    async def send(self) -> Any:
        """Make one attempt, and return its final output."""
        self.result = await self.start()
        return getattr(self.result, "final_output", self.result)

    def hold(self) -> None:
        """Keep a streamed run's events from its consumer until the run has ended."""

    async def output(self, ctx: object) -> Any:
        self.next_agent = self._acting = self.agent
        #: (ID, name, arguments) of the calls in the last reply that have not reached a tool.
        self._asked: list[tuple[str, str, object]] = []
        #: Calls that get no answer from a tool: handoffs, and those that waited for approval.
        self.handoffs: set[str] = set()
        self._resumed: set[str] = set()
        self._error: BaseException | None = None
        try:
            with self.attempt():
                output = await self._send_noting_its_end()
        except BaseException as error:
            await self._end_part(None, error)
            raise
        if self.part is not None and self.ending is not None:
            self.part.ctx.mark(*self.ending)
        return await self._end_part(output)

    async def _send_noting_its_end(self) -> Any:
        self._expect_waiting()
        try:
            output = await self.send()
        except BaseException as error:
            self._error = error
            raise
        is_parked = getattr(self.result, "checkpoint_reason", None) is not None
        if is_parked or getattr(self.result, "interruptions", None):
            self.ending = base.PAUSED
        return output

    def _expect_waiting(self) -> None:
        """A call that a person has turned down never reaches its tool, and is recorded anyway."""
        for item in self.state.get_interruptions() if self.state else ():
            if item.agent is self.agent and item.call_id and (name := item.qualified_name):
                fields = item.raw_item if isinstance(item.raw_item, dict) else vars(item.raw_item)
                if fields.get("type") in CALLS:
                    self._resumed.add(item.call_id)
                    self.expect(item.call_id, name, fields.get("arguments"), [name])

    def acting(self) -> AbstractContextManager[None]:
        """Calls that are made inside belong to the agent that acts."""
        return nullcontext() if self.part is None else self.part.inside()

    def expect(self, call_id: str, name: str, arguments: object, known: Collection[str]) -> None:
        self._asked.append((call_id, name, arguments))
        super().expect(call_id, name, arguments, known)

    def find_call(self, name: str, arguments: str) -> str | None:
        """The ID of a call, for a tool that has asked the SDK for a context without one."""
        if call := next((each for each in self._asked if each[1:] == (name, arguments)), None):
            self._asked.remove(call)
        return call[0] if call else None

    def settle(self, history: Sequence[Any] = ()) -> None:
        self._asked = []
        with self.acting():
            super().settle()

    def fate(self, call_id: str, history: Sequence[Any]) -> Ending | None:
        if self._error is not None and not isinstance(self._error, _ANSWERS_CALLS):
            return None
        if any(item.call_id == call_id for item in getattr(self.result, "interruptions", ())):
            return base.PAUSED
        if self.ending == base.CANCELLED:
            return base.CANCELLED
        if call_id in self.handoffs:
            return base.answered(is_error=False)
        return base.NOT_APPROVED if call_id in self._resumed else base.STOPPED

    async def begin_model_call(self, messages: list[Any]) -> Any:
        """Start a handoff target's part. Returns what its middleware answers in its place."""
        self.settle()
        self.raise_swallowed()
        agent, before, self._acting = self.next_agent, self._acting, self.next_agent
        # Another library may have put a clone in the first agent's place.
        if agent is not before and (self.handoffs or agent.name != before.name):
            await self._end_part(None)
            self.part = Part(self.plan, agent, messages, self.ctx.streaming)
            await self.part.begin()
            if self.part.holds_stream:
                self.hold()
        return self.part and self.part.answer()

    async def _end_part(self, output: object, error: BaseException | None = None) -> Any:
        """`output`, as the middleware of the handoff target that made it has left it."""
        part, self.part = self.part, None
        return output if part is None else await part.end(output, error)

"""One call, as middleware sees it. docs/middleware.md describes each public name here."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar, overload

from otelmw.core import waiting
from otelmw.core.aborts import Tree
from otelmw.core.engine import EngineState
from otelmw.core.request import REQUEST, Identity, new_correlation_id
from otelmw.core.scope import CURRENT, in_force
from otelmw.core.signals import Layer, Outcome
from otelmw.core.usage import Usage

if TYPE_CHECKING:
    from otelmw.core.middleware import CallNext
    from otelmw.core.plan import Plan

T = TypeVar("T")
Schema = dict[str, Any]
SchemaSource = Schema | Callable[[], Schema | None] | None


class Context:
    """One run, model call or tool call.

    It takes its identity, its parent and the pipelines around it from where it is made.
    """

    layer: Layer
    operation: str
    provider = ""
    native: Any = None
    streaming = False
    call_id: str | None = None

    error: BaseException | None = None
    reason: str | None = None
    #: The middleware that decided the outcome.
    policy: str | None = None
    #: How often middleware has let the operation start.
    attempts = 0
    #: Why `cost` is missing or incomplete: `unknown_model`, `unknown_fee` or `no_usage`.
    unpriced: str | None = None

    def __init__(self, plan: Plan, name: str) -> None:
        self.name = name
        self.result: Any = None
        self.outcome: Outcome | None = None
        self.executed = False
        # Inside a middleware that repeats, these describe one attempt; outside it, all of them.
        self.usage: Usage | None = None
        self.cost: float | None = None

        self._engine = engine = EngineState()
        engine.plan = in_force(plan) or plan
        engine.request = request = REQUEST.get()
        engine.running = engine.ended = engine.is_run = engine.is_light = False
        engine.span = engine.adapter = None
        self.parent = parent = CURRENT.get()
        if parent is None:
            engine.caller, engine.tree = None, Tree()
            #: The name of the innermost run.
            self.agent = ""
            #: On the clock of `time.monotonic`.
            self.deadline: float | None = None
            self.correlation_id: str = request.correlation_id or new_correlation_id()
            self.metadata = {**request.metadata, "correlation_id": self.correlation_id}
            self.session_id: str | None = request.session_id
            return
        above = parent._engine
        engine.caller = parent if above.is_run else above.caller  # type: ignore[assignment]
        engine.tree = above.tree
        self.agent = parent.agent
        self.deadline = parent.deadline
        self.correlation_id = parent.correlation_id
        self.metadata = parent.metadata.copy()
        self.session_id = parent.session_id
        if request is not above.request:
            self.correlation_id = request.correlation_id or parent.correlation_id
            self.metadata.update(request.metadata, correlation_id=self.correlation_id)
            self.session_id = request.session_id or parent.session_id

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r} outcome={self.outcome}>"

    @property
    def identity(self) -> Identity:
        return self._engine.request.identity

    @property
    def values(self) -> Mapping[str, Any]:
        """Trusted inputs from `request_context(values=...)`. They are never logged."""
        return self._engine.request.values

    @property
    def run(self) -> AgentContext | None:
        """The innermost run that this call is, or belongs to."""
        return self if self._engine.is_run else self._engine.caller  # type: ignore[return-value]

    @cached_property
    def state(self) -> dict[object, Any]:
        """Scratch space that lives as long as this call. Use your middleware as the key."""
        return {}

    @property
    def schema(self) -> Schema | None:
        """The JSON Schema of a tool's `arguments`, if it has one."""
        source = self._engine.schema_source
        return source() if callable(source) else source

    def mark(self, outcome: Outcome, reason: str | None = None) -> None:
        """Set the outcome of a call that returns a value, such as an error object."""
        self.outcome, self.reason, self.error = outcome, reason, None

    def would_refuse(self, policy: str, reason: str) -> None:
        """Record a refusal that is not enforced."""
        if (policy, reason) not in self._engine.unenforced:
            self._engine.unenforced += ((policy, reason),)

    def quote(self, usage: Usage | None = None) -> float | None:
        """USD for this tool call, or for `usage` on this model. None if it has no price."""
        return self._engine.plan.pricing.quote(self, usage)

    async def sleep(self, seconds: float) -> None:
        """Wait, by blocking or by awaiting, as the caller does."""
        await waiting.sleep(self, seconds)

    @overload
    async def wait(self, work: Awaitable[T] | Future[T]) -> T: ...
    @overload
    async def wait(self, work: Awaitable[T] | T) -> T: ...
    async def wait(self, work: Any) -> Any:
        """The result of an awaitable or a thread pool's future. Any other value is its own."""
        return await waiting.wait(self, work)

    async def within(self, seconds: float, call_next: CallNext) -> None:
        """Await `call_next()`, or raise `TimedOut` once `seconds` have passed."""
        await waiting.within(self, seconds, call_next)


class AgentContext(Context):
    """An agent run. `usage`, `cost` and the counts total the calls inside it, at any depth."""

    layer: Layer = "agent"
    operation = "invoke_agent"
    model_calls = tool_calls = unpriced_calls = 0

    def __init__(
        self, plan: Plan, name: str, messages: Any = None, options: dict[str, Any] | None = None
    ) -> None:
        Context.__init__(self, plan, name)
        self.agent, self._engine.is_run = name, True
        self.messages, self.options = messages, {} if options is None else options
        self.state = {}  # made now, since parallel calls would race to make it


class ModelContext(Context):
    """A model call. `name` is the model that was asked for."""

    layer: Layer = "model"
    operation = "chat"
    response_id: str | None = None
    response_model: str | None = None
    finish_reasons: tuple[str, ...] = ()

    def __init__(
        self,
        plan: Plan,
        name: str,
        provider: str,
        messages: Any = None,
        options: dict[str, Any] | None = None,
    ) -> None:
        Context.__init__(self, plan, name)
        self.provider = provider
        self.messages, self.options = messages, {} if options is None else options


class ToolContext(Context):
    """A tool call."""

    layer: Layer = "tool"
    operation = "execute_tool"

    def __init__(self, plan: Plan, name: str, arguments: dict[str, Any]) -> None:
        Context.__init__(self, plan, name)
        self.arguments = arguments

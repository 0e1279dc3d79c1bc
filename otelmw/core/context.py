"""The state of one call, as middleware sees it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future
from functools import cached_property
from time import perf_counter
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, overload

from otelmw.core import waiting
from otelmw.core.aborts import Tree
from otelmw.core.request import CURRENT, REQUEST, Identity, new_correlation_id
from otelmw.core.signals import Layer, Outcome
from otelmw.core.usage import Usage

if TYPE_CHECKING:
    from otelmw.core.chain import Chain
    from otelmw.core.middleware import CallNext
    from otelmw.core.plan import Plan

T = TypeVar("T")
Schema = dict[str, Any]


class Context:
    """One run, model call or tool call. It captures identity and its parent when it is made."""

    layer: ClassVar[Layer]
    operation: str

    # Defaults stand on the class, so that a call pays only for the fields it sets.
    #: The run around this call, and the name of the innermost run. A twin is no run of its own.
    caller: AgentContext | None = None
    agent = ""
    is_run = False
    native: Any = None
    provider = ""
    call_id: str | None = None
    #: False for a tool name that the model invented.
    known = True
    session_id: str | None = None
    streaming = False
    is_async = False

    result: Any = None
    error: BaseException | None = None
    outcome: Outcome | None = None
    reason: str | None = None
    policy: str | None = None
    executed = False
    attempts = 0
    #: Inside a middleware that repeats these describe the latest attempt; outside it, all of them.
    usage: Usage | None = None
    cost: float | None = None
    #: Why `cost` is missing or incomplete: `unknown_model` or `no_usage`.
    unpriced: str | None = None
    #: (policy, reason) for each refusal that was not enforced.
    unenforced: tuple[tuple[str, str], ...] = ()

    started = 0.0
    duration = 0.0
    first_chunk: float | None = None
    #: A chunk has reached the caller, so the call cannot be repeated.
    released = False
    deadline: float | None = None

    # Two wrappers around one operation are twins: the outer `expects` the inner's `definition`.
    definition: object = None
    expects: object = None
    twin_of: Context | None = None
    twins: tuple[Context, ...] = ()
    outlived = False

    # The onion's and telemetry's own bookkeeping.
    chain: Chain
    captures = False
    running = False
    ended = False
    latched: BaseException | None = None
    chunks: list[Any] | None = None
    span: Any = None
    span_token: Any = None
    site: Any = None

    def __init__(self, plan: Plan, name: str) -> None:
        self.plan = plan
        self.name = name
        self.request = request = REQUEST.get()
        self.parent = parent = CURRENT.get()
        if parent is None:
            self.tree = Tree()
            self.correlation_id: str = request.correlation_id or new_correlation_id()
            self.metadata = {**request.metadata, "correlation_id": self.correlation_id}
            self.session_id = request.session_id
            return
        self.caller = parent if parent.is_run else parent.caller  # type: ignore[assignment]
        self.agent = parent.agent
        self.tree = parent.tree
        self.correlation_id = parent.correlation_id
        self.metadata = parent.metadata.copy()
        self.session_id = parent.session_id
        if request is not parent.request:
            self.correlation_id = request.correlation_id or parent.correlation_id
            self.metadata.update(request.metadata, correlation_id=self.correlation_id)
            self.session_id = request.session_id or parent.session_id

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r} outcome={self.outcome}>"

    @property
    def identity(self) -> Identity:
        return self.request.identity

    @property
    def values(self) -> Mapping[str, Any]:
        """Trusted inputs from `request_context(values=...)`. They are never logged."""
        return self.request.values

    @property
    def run(self) -> AgentContext | None:
        """The innermost run that this call is, or belongs to."""
        return self if self.is_run else self.caller  # type: ignore[return-value]

    @cached_property
    def state(self) -> dict[object, Any]:
        """Scratch space that lives as long as this call. Use your middleware as the key."""
        return {}

    def continues(self, outer: Context) -> bool:
        """Whether this is the operation that `outer` stands for, seen by a second wrapper."""
        return self.definition is not None and outer.expects is self.definition

    def mark(self, outcome: Outcome, reason: str | None = None) -> None:
        """Set the outcome of a call that returns a value, such as an error object."""
        self.outcome, self.reason, self.error = outcome, reason, None

    def would_refuse(self, policy: str, reason: str) -> None:
        """Record a refusal that is not enforced."""
        if (policy, reason) not in self.unenforced:
            self.unenforced += ((policy, reason),)

    def saw_output(self) -> None:
        """Note the time to the first chunk."""
        if self.first_chunk is None:
            self.first_chunk = perf_counter() - self.started

    def quote(self, usage: Usage | None = None) -> float | None:
        """USD for this tool call, or for `usage` on this model. None if it has no price."""
        return self.plan.pricing.quote(self, usage)

    async def sleep(self, seconds: float) -> None:
        """Blocks or awaits, as the caller does."""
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
    """An agent run. `usage` and `cost` total the calls inside it, sub-agents included."""

    layer = "agent"
    operation = "invoke_agent"
    messages: Any = None
    options: dict[str, Any]

    model_calls = 0
    tool_calls = 0
    unpriced_calls = 0

    def __init__(
        self, plan: Plan, name: str, messages: Any = None, options: dict[str, Any] | None = None
    ) -> None:
        Context.__init__(self, plan, name)
        self.agent, self.is_run = name, True
        self.messages = messages
        self.options = {} if options is None else options
        self.state = {}  # made now, since parallel calls would race to make it


class ModelContext(Context):
    """A model call. `name` is the model that was asked for."""

    layer = "model"
    operation = "chat"
    server: tuple[str, int | None] | None = None

    response_id: str | None = None
    response_model: str | None = None
    finish_reasons: tuple[str, ...] = ()
    #: Reads a streamed reply's usage as its chunks pass.
    reader: Any = None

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
        self.messages = messages
        self.options = {} if options is None else options

    def continues(self, outer: Context) -> bool:
        return isinstance(outer, ModelContext) and outer.operation == self.operation


class ToolContext(Context):
    """A tool call."""

    layer = "tool"
    operation = "execute_tool"
    #: The schema, or a function that builds it when a middleware asks.
    schema_source: Schema | Callable[[], Schema | None] | None = None
    #: USD per call, or a function of this context. None leaves it to `tool_costs`.
    price: float | Callable[[ToolContext], float] | None = None
    #: Tells a failure that is returned as a value.
    is_failure: Callable[[Any], object] | None = None

    def __init__(self, plan: Plan, name: str, arguments: dict[str, Any]) -> None:
        Context.__init__(self, plan, name)
        self.arguments = arguments

    @property
    def schema(self) -> Schema | None:
        """The JSON Schema of `arguments`, if the tool has one."""
        source = self.schema_source
        return source() if callable(source) else source

    def continues(self, outer: Context) -> bool:
        if outer.layer != "tool":
            return False
        # A host hides which function it will call, so there the name has to do.
        return super().continues(outer) or (outer.definition is None and outer.name == self.name)

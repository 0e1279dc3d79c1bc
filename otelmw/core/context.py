"""The state of one call, as middleware sees it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future
from functools import cached_property
from operator import attrgetter
from time import perf_counter
from typing import TYPE_CHECKING, Any, TypeVar, overload

from otelmw.core import waiting
from otelmw.core.aborts import Tree
from otelmw.core.request import CURRENT, REQUEST, Identity, new_correlation_id
from otelmw.core.signals import Layer, Outcome
from otelmw.core.usage import Usage

if TYPE_CHECKING:
    from otelmw.core.chain import Chain
    from otelmw.core.middleware import CallNext
    from otelmw.core.plan import Plan, Probe

T = TypeVar("T")
Schema = dict[str, Any]

_REQUESTED = attrgetter("name", "arguments")


class Context:
    """One run, model call or tool call. It captures identity and its parent when it is made.

    Every context is of this one class, since CPython reads fields three times as fast where it
    meets a single type. The classes below make them, type them and serve `isinstance`.
    """

    # What every call sets has a slot. The rest has its default on the class, and costs nothing.
    __slots__ = (
        *("__dict__", "__weakref__", "plan", "chain", "probe", "request", "parent", "caller"),
        *("tree", "layer", "operation", "name", "agent", "provider", "is_run"),
        *("correlation_id", "session_id", "metadata", "deadline", "given"),
        *("result", "outcome", "executed", "running", "ended"),
        *("usage", "cost", "started", "duration", "span"),
        *("messages", "options", "response_id", "response_model", "finish_reasons"),
        *("arguments", "schema_source", "price", "is_failure"),
    )

    layer: Layer
    operation: str
    native: Any = None
    streaming = False
    is_async = False
    call_id: str | None = None
    #: False for a tool name that the model invented.
    known = True

    error: BaseException | None = None
    reason: str | None = None
    policy: str | None = None
    #: How often middleware has let the operation start.
    attempts = 0
    #: Why `cost` is missing or incomplete: `unknown_model` or `no_usage`.
    unpriced: str | None = None
    #: (policy, reason) for each refusal that was not enforced.
    unenforced: tuple[tuple[str, str], ...] = ()

    started: float
    duration: float
    first_chunk: float | None = None
    #: A chunk has reached the caller, so the call cannot be repeated.
    released = False

    #: A run's count of the calls inside it.
    model_calls = tool_calls = unpriced_calls = 0
    #: A model's host and port, and what reads a streamed reply's usage as its chunks pass.
    server: tuple[str, int | None] | None = None
    reader: Any = None

    # The onion's, telemetry's and the decorators' own bookkeeping.
    chain: Chain
    probe: Probe
    captures = False
    latched: BaseException | None = None
    # Two wrappers around one operation are twins: the outer `expects` the inner's `definition`.
    definition: object = None
    expects: object = None
    twin_of: Context | None = None
    twins: tuple[Context, ...] = ()
    after_twins: tuple[Callable[[], object], ...] = ()
    #: The latest model call inside this one that has a record of its own.
    nested: Context | None = None
    #: A client's call of a remote tool, which a local tool of the same name may only pass on.
    forwards = False
    #: How many streams that began inside this call have not ended.
    open_streams = 0
    chunks: list[Any] | None = None
    given: tuple[tuple[Any, ...], dict[str, Any]]

    def __init__(self, plan: Plan, name: str) -> None:
        self.plan = plan
        self.name = name
        self.provider = ""
        self.result: Any = None
        self.outcome: Outcome | None = None
        self.executed = self.running = self.ended = self.is_run = False
        # Inside a middleware that repeats, these describe one attempt; outside it, all of them.
        self.usage: Usage | None = None
        self.cost: float | None = None
        self.span: Any = None

        self.request = request = REQUEST.get()
        self.parent = parent = CURRENT.get()
        if parent is None:
            #: The run around this call, and the name of the innermost run.
            self.caller: AgentContext | None = None
            self.agent = ""
            self.tree = Tree()
            self.deadline: float | None = None
            self.correlation_id: str = request.correlation_id or new_correlation_id()
            self.metadata = {**request.metadata, "correlation_id": self.correlation_id}
            self.session_id: str | None = request.session_id
            return
        self.caller = parent if parent.is_run else parent.caller  # type: ignore[assignment]
        self.agent = parent.agent
        self.tree = parent.tree
        self.deadline = parent.deadline
        self.correlation_id = parent.correlation_id
        self.metadata = parent.metadata.copy()
        self.session_id = parent.session_id
        if request is not parent.request:
            self.correlation_id = request.correlation_id or parent.correlation_id
            self.metadata.update(request.metadata, correlation_id=self.correlation_id)
            self.session_id = request.session_id or parent.session_id

    @property  # type: ignore[misc]
    def __class__(self) -> type[Context]:
        return _CLASSES[self.layer]

    def __repr__(self) -> str:
        return f"<{self.__class__.__name__} {self.name!r} outcome={self.outcome}>"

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

    @property
    def schema(self) -> Schema | None:
        """The JSON Schema of a tool's `arguments`, if it has one."""
        source = getattr(self, "schema_source", None)
        return source() if callable(source) else source

    def continues(self, outer: Context) -> bool:
        """Whether this is the operation that `outer` stands for, seen by a second wrapper."""
        if self.layer == "model" or self.operation != outer.operation:
            return self.operation == outer.operation
        if self.layer == "tool" and outer.definition is None:
            return outer.name == self.name  # a host hides which function it will call
        if self.forwards and _REQUESTED(outer) == _REQUESTED(self):
            return True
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

    messages: Any
    options: dict[str, Any]

    def __new__(
        cls, plan: Plan, name: str, messages: Any = None, options: dict[str, Any] | None = None
    ) -> AgentContext:
        ctx: Any = Context(plan, name)
        ctx.layer, ctx.operation = "agent", "invoke_agent"
        ctx.agent, ctx.is_run = name, True
        ctx.messages, ctx.options = messages, {} if options is None else options
        ctx.state = {}  # made now, since parallel calls would race to make it
        return ctx  # type: ignore[no-any-return]


class ModelContext(Context):
    """A model call. `name` is the model that was asked for."""

    messages: Any
    options: dict[str, Any]
    response_id: str | None
    response_model: str | None
    finish_reasons: tuple[str, ...]

    def __new__(
        cls,
        plan: Plan,
        name: str,
        provider: str,
        messages: Any = None,
        options: dict[str, Any] | None = None,
    ) -> ModelContext:
        ctx: Any = Context(plan, name)
        ctx.layer, ctx.operation, ctx.provider = "model", "chat", provider
        ctx.messages, ctx.options = messages, {} if options is None else options
        ctx.response_id = ctx.response_model = None
        ctx.finish_reasons = ()
        return ctx  # type: ignore[no-any-return]


class ToolContext(Context):
    """A tool call."""

    arguments: dict[str, Any]
    #: The schema, or a function that builds it when a middleware asks.
    schema_source: Schema | Callable[[], Schema | None] | None
    #: USD per call, or a function of this context. None leaves it to `tool_costs`.
    price: float | Callable[[ToolContext], float] | None
    #: Tells a failure that is returned as a value.
    is_failure: Callable[[Any], object] | None

    def __new__(cls, plan: Plan, name: str, arguments: dict[str, Any]) -> ToolContext:
        ctx: Any = Context(plan, name)
        ctx.layer, ctx.operation, ctx.arguments = "tool", "execute_tool", arguments
        ctx.schema_source = ctx.price = ctx.is_failure = None
        return ctx  # type: ignore[no-any-return]


_CLASSES: dict[Layer, type[Context]] = {
    "agent": AgentContext,
    "model": ModelContext,
    "tool": ToolContext,
}

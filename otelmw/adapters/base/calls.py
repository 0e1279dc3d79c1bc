"""What runs, model calls and tool calls share."""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from operator import attrgetter
from typing import Any, Generic, Self, TypeVar

from opentelemetry import trace

from otelmw.adapters.base import coverage
from otelmw.adapters.base.coverage import Seam, UnguardedError
from otelmw.core import onion
from otelmw.core.async_stream import AsyncStream
from otelmw.core.context import AgentContext, Context, ModelContext, ToolContext
from otelmw.core.middleware import Middleware
from otelmw.core.plan import Plan
from otelmw.core.request import REQUEST
from otelmw.core.scope import CURRENT, ENCLOSING, placed
from otelmw.core.signals import Abort, Denied, Layer, Outcome, Signal
from otelmw.core.sync_stream import Stream

C = TypeVar("C", bound=Context)


def engine_field(path: str) -> Any:
    """A part of the engine's state that a call shows its adapter."""
    return property(
        attrgetter(f"_engine.{path}"), lambda call, value: setattr(call._engine, path, value)
    )


class Call(Generic[C]):
    """One call, between its context and its host. `subject` is the host's object that makes it."""

    #: A pause that the host has swallowed on its way here.
    signal: Signal | None = None
    plan: Plan = engine_field("plan")
    # These hold once the call has started.
    is_running: bool = engine_field("running")
    has_middleware: bool = engine_field("chain.wraps")
    #: Middleware judges the result, so no part of it may be released early.
    holds_stream: bool = engine_field("chain.holds_stream")
    repeats: bool = engine_field("chain.repeats")
    is_released: bool = engine_field("released")
    #: What has ended the root run, if anything has.
    abort: Abort | None = engine_field("tree.abort")

    def __init__(self, ctx: C, subject: object) -> None:
        self.ctx, self.subject, self._engine = ctx, subject, ctx._engine
        self._engine.adapter = self

    @classmethod
    def current(cls) -> Self | None:
        """The innermost call, if it is of this class and the code here is not exempt from it."""
        ctx = CURRENT.get()
        call = None if ctx is None else ctx._engine.adapter
        return call if isinstance(call, cls) and isinstance(ENCLOSING.get(), Plan) else None

    @classmethod
    def of_operation(cls) -> Self | None:
        """The innermost call, or an outer wrapper of the same operation, that is of this class."""
        ctx = CURRENT.get()
        while ctx is not None and not isinstance(ctx._engine.adapter, cls):
            ctx = ctx._engine.outer
        return None if ctx is None else ctx._engine.adapter

    @property
    def middleware(self) -> list[Middleware]:
        """All the middleware, of any layer, that is in force for this call."""
        return [*self.plan.middleware, *self._engine.request.middleware]

    @property
    def is_refused(self) -> bool:
        return self._engine.latched is not None

    @property
    def is_cancelled(self) -> bool:
        task = self._engine.tree.tasks.get(self.ctx)
        return task is not None and task.cancelling() > 0

    def applying(self) -> list[Middleware]:
        """The middleware that will wrap this call."""
        return self.plan.steps_for(self.ctx, self.middleware)

    def saw_output(self) -> None:
        """Note the time to the first chunk."""
        self._engine.saw_output()

    def forbid_repeats(self) -> None:
        """Something of this attempt has reached the caller, by the host's own way."""
        self._engine.released = True

    def refuse_gaps(
        self, seams: Iterable[Seam], middleware: list[Middleware] | None = None
    ) -> Denied | None:
        """Deny the call as `unguarded` if a policy needs one of these, and nobody accepted it."""
        middleware = self.middleware if middleware is None else middleware
        if not (middleware and (gaps := coverage.gaps(self.plan, seams, middleware))):
            return None
        self._engine.latched = refusal = Denied("unguarded", str(UnguardedError(gaps)))
        self.ctx.policy = gaps[0].policies[0]
        return refusal

    def attempt(self) -> AbstractContextManager[None]:
        """Goes around each attempt."""
        return nullcontext()

    def call(self, operation: Callable[[C], Any]) -> Any:
        return onion.call(self.ctx, operation)

    def acall(self, operation: Callable[[C], Awaitable[Any]]) -> Awaitable[Any]:
        return onion.acall(self.ctx, operation)

    def stream(self, open_source: Callable[[C], Any], **options: Any) -> Stream:
        return Stream(self.ctx, open_source, **options)

    def astream(self, open_source: Callable[[C], Any], **options: Any) -> AsyncStream:
        return AsyncStream(self.ctx, open_source, **options)

    def record(self, outcome: Outcome, reason: str | None = None) -> None:
        """Record a call that its host ended before any middleware could see it."""
        onion.record(self.ctx, outcome, reason)

    def accept_or_refuse(self, gap: Seam) -> None:
        """Before a call that is a gap as a whole. If that is accepted, no middleware sees it."""
        self._engine.is_exempt = self.plan.accepts(gap.layer, gap.name)
        if not self._engine.is_exempt:
            self.refuse_gaps([replace(gap, concerns_all=True)], self.applying())

    def end_with(self, error: BaseException, outcome: Outcome, reason: str) -> None:
        """Give an exception that is about to be raised another outcome than it would have."""
        self.ctx.outcome, self.ctx.reason, self.ctx.error = outcome, reason, error

    def runs_in(self, task: Any) -> None:
        """Say which task an abort must cancel, if not the one that started the call."""
        self._engine.tree.tasks[self.ctx] = task

    def pass_up(self, signal: Signal) -> None:
        """Leave a signal with the call around this one, as the host swallows it on the way."""
        if self.ctx.parent is not None and (outer := self.ctx.parent._engine.adapter):
            outer.signal = outer.signal or signal

    def raise_swallowed(self) -> None:
        if signal := self.abort or self.signal:
            raise signal

    @contextmanager
    def inside(self) -> Iterator[None]:
        """Make this the current call, for a host that runs its parts somewhere else."""
        span = self._engine.span or trace.get_current_span()
        quietly = trace.use_span(span, record_exception=False, set_status_on_exception=False)
        with placed(self.ctx, self.plan), quietly:
            yield


def any_middleware(plan: Plan, layer: Layer | None = None) -> bool:
    """Whether any is in force for a call that starts here: of this layer, or of any."""
    every = *plan.middleware, *REQUEST.get().middleware
    return any(layer is None or layer in each.layers for each in every)


def refuse_use(plan: Plan, layer: Layer, name: str, seams: Iterable[Seam]) -> None:
    """Record and raise a refusal if a policy needs what is about to happen out of its reach."""
    if layer == "model":
        ctx: Context = ModelContext(plan, name, "unknown")
    else:
        ctx = AgentContext(plan, name) if layer == "agent" else ToolContext(plan, name, {})
    if Call(ctx, None).refuse_gaps(seams):
        onion.record_refusal(ctx)

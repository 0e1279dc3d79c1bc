"""What the engine notes about one call. Middleware has no need of it."""

from __future__ import annotations

from collections.abc import Callable, Collection
from time import perf_counter
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from otelmw.core.aborts import Tree
    from otelmw.core.chain import Chain
    from otelmw.core.context import AgentContext, Context, SchemaSource, ToolContext
    from otelmw.core.plan import Plan, Probe
    from otelmw.core.reply import Reply
    from otelmw.core.request import Request
    from otelmw.core.rewriting import Rewriter
    from otelmw.core.stream_base import StreamBase


class EngineState:
    """The `_engine` of a context. What few calls set has its default on the class."""

    # Where the call stands.
    plan: Plan
    request: Request
    #: What all calls under one root share.
    tree: Tree
    #: The run around this call.
    caller: AgentContext | None
    #: False for a second wrapper around a run, as for model and tool calls.
    is_run: bool
    #: The adapter's object for this call, until it ends.
    adapter: Any

    # How far it has come.
    chain: Chain
    #: The operation itself is under way, and not the middleware around it.
    running: bool
    ended: bool
    is_async = False
    #: A refusal, pause or abort, which no middleware can turn into a success.
    latched: BaseException | None = None
    #: A chunk has reached the caller, so the call cannot be repeated.
    released = False
    #: The streams that began inside this call and have not ended.
    open_streams: set[StreamBase] | None = None

    # What is called.
    #: The arguments of a decorated function, as its caller gave them.
    given: tuple[tuple[Any, ...], dict[str, Any]] | None = None
    #: A model's host and port.
    server: tuple[str, int | None] | None = None
    #: Made by a model client that was never wrapped, and so may be a library's.
    by_unwrapped_client = False
    #: A gap that was accepted, so it is recorded and no middleware sees it.
    is_exempt = False
    #: A model call's `options["model"]`, when it was last looked at.
    asked: object = None
    #: The provider runs one of its tools, so the request does not show all of its input.
    has_hosted_tools = False
    #: A framework's model call whose client has no hook, so that no wrapper is inside it.
    hides_client = False
    #: The tools by which a model gives its answer as structured output.
    answer_tools: Collection[str] = ()
    #: Each makes a `Rewriter` for one attempt's reply, or None. The innermost is first.
    rewriters: tuple[Callable[[], Rewriter | None], ...] = ()
    #: A model call whose offered tools an adapter's run will guard.
    tools_are_guarded = False
    #: False for a tool name that the model invented.
    known = True
    #: A tool's schema, or a function that builds it when a middleware asks.
    schema_source: SchemaSource = None
    #: A tool's USD per call, or a function of its context. None leaves it to `tool_costs`.
    price: float | Callable[[ToolContext], float] | None = None
    #: Tells a failure that a tool returns as a value.
    is_failure: Callable[[Any], object] | None = None

    # Several wrappers around one operation; see `rewrapped`.
    #: What this wrapper stands around, and the wrapper that it knows to be next inside.
    definition: object = None
    expects: object = None
    #: A client's call of a remote tool, which a local tool of the same name may only pass on.
    forwards = False
    outer: Context | None = None
    inner: tuple[Context, ...] = ()
    after_inner: tuple[Callable[[], object], ...] = ()
    #: The latest model call inside this one that has a record of its own.
    nested: Context | None = None

    # A model call's bill.
    #: What the provider said of the latest attempt.
    reply: Reply | None = None
    #: How many requests of this attempt its client has given up on.
    lost = 0
    #: What budgets hold for the attempt that is under way.
    claims: tuple[Any, ...] = ()
    #: How many requests have no price, or only part of one.
    unpriced = 0

    # Telemetry.
    probe: Probe
    span: Any
    #: The span is one that `telemetry.light` has made.
    is_light: bool
    started: float
    duration: float
    first_chunk: float | None = None
    #: Reads a streamed reply's usage as its chunks pass.
    reader: Any = None
    captures = False
    chunks: list[Any] | None = None
    #: (policy, reason) for each refusal that was not enforced.
    unenforced: tuple[tuple[str, str], ...] = ()

    def saw_output(self) -> None:
        """Note the time to the first chunk."""
        if self.first_chunk is None:
            self.first_chunk = perf_counter() - self.started

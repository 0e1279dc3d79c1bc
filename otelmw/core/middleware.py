"""The middleware contract: `async def process(self, ctx, call_next)`."""

from __future__ import annotations

import inspect
import re
from collections.abc import Awaitable, Callable, Iterator
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar, get_args

from otelmw.core.globs import Globs
from otelmw.core.signals import LAYERS, Layer

if TYPE_CHECKING:
    from otelmw.core.context import AgentContext, ModelContext, ToolContext

CallNext = Callable[[], Awaitable[None]]
Process = Callable[[Any, CallNext], Awaitable[None]]
F = TypeVar("F", bound=Callable[..., Awaitable[None]])

# What a host may let middleware do with a call: see it, stop it before it starts, change its
# input, change its result, run it again, stop it midway.
Ability = Literal["observe", "refuse", "rewrite", "replace", "repeat", "interrupt"]
ABILITIES: frozenset[Ability] = frozenset(get_args(Ability))


class NameOption(NamedTuple):
    """An option of a middleware that holds name patterns."""

    keyword: str
    patterns: tuple[str, ...]
    #: It allows what it names, so a mistake in it lets nothing past.
    grants: bool = False
    #: It names tools' parameters, and not calls.
    names_parameters: bool = False

    def matches(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self.patterns)


class Middleware:
    """Wraps calls of every layer in `layers`. Keep per-call state on the context, not on `self`."""

    layers: frozenset[Layer] = frozenset(LAYERS)
    #: The names of the calls to wrap. None is all of them.
    name_patterns: Globs | None = None
    #: May await `call_next()` more than once.
    repeats = False
    #: Judges or rewrites results, so a stream completes before any chunk is released.
    holds_stream = False
    #: Must see each attempt, so it moves inside any middleware that repeats.
    per_attempt = False
    #: An exception of its own that is not a signal aborts the run.
    fails_closed = False
    #: May change a tool's arguments.
    changes_arguments = True
    #: Has `judge`, which runs again if inner middleware changes a tool's arguments.
    judges_arguments = False
    #: Has `judge`, which runs again on the request that a decorated model function sends.
    judges_prompts = False
    #: Has `judge`, which runs last on a model request, as its client will send it.
    judges_requests = False
    #: Has `clean_text`, for a client's requests that carry text and are no model calls.
    cleans_text = False
    #: What a host must allow for this middleware to bind.
    needs: frozenset[Ability] = ABILITIES
    #: False if it has no need to see the tools that a model's provider runs.
    concerns_hosted_tools = True

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # A subclass of both `ToolMiddleware` and `ModelMiddleware` must not skip one layer.
        inherited = {frozenset(getattr(base, "layers", LAYERS)) for base in cls.__bases__}
        if "layers" not in vars(cls) and len(narrow := inherited - {Middleware.layers}) > 1:
            cls.layers = frozenset().union(*narrow)

    @property
    def policy_name(self) -> str:
        """What telemetry calls this middleware."""
        return type(self).__name__

    def applies_to(self, layer: Layer, name: str) -> bool:
        """Whether to wrap calls of this name. The answer is cached."""
        return layer in self.layers and (self.name_patterns is None or name in self.name_patterns)

    def names(self, name: str) -> bool:
        """Whether its own patterns single out this name, which a bare `*` does not."""
        patterns = () if self.name_patterns is None else self.name_patterns.patterns
        return any(fnmatchcase(name, each) for each in patterns if each.strip("*"))

    def name_options(self) -> Iterator[NameOption]:
        """The options that hold names, so that a misspelt one can be reported."""
        if self.name_patterns is not None:
            yield NameOption("only", self.name_patterns.patterns)

    def for_library_call(self, model: str) -> Middleware | None:
        """What it applies to a call other than chat on an unwrapped client, as a vector store's."""
        return self if self.names(model) else None

    def for_other_tools(self) -> Middleware | None:
        """What it applies to the tool calls that it does not wrap."""
        return None

    def for_inner_wrapper(self) -> Middleware | None:
        """What it applies again to a model call, in the client that sends it."""
        return None

    def clean_text(self, ctx: Any) -> None:
        """Rewrite `ctx.messages`, or raise a refusal."""

    def holds_stream_at(self, layer: Layer) -> bool:
        """`holds_stream`, for a middleware in which that differs by layer."""
        return self.holds_stream

    def needs_at(self, layer: Layer) -> frozenset[Ability]:
        """`needs`, for a middleware in which that differs by layer."""
        return self.needs

    async def process(self, ctx: Any, call_next: CallNext) -> None:
        """Wrap one call. Await `call_next()` to let it go on."""
        raise NotImplementedError

    async def judge(self, ctx: Any) -> None:
        """Raise a refusal if the call's input is not acceptable."""


class AgentMiddleware(Middleware):
    """Wraps each agent run."""

    layers = frozenset({"agent"})

    async def process(self, ctx: AgentContext, call_next: CallNext) -> None:
        raise NotImplementedError


class ModelMiddleware(Middleware):
    """Wraps each model call."""

    layers = frozenset({"model"})

    async def process(self, ctx: ModelContext, call_next: CallNext) -> None:
        raise NotImplementedError


class ToolMiddleware(Middleware):
    """Wraps each tool call."""

    layers = frozenset({"tool"})

    async def process(self, ctx: ToolContext, call_next: CallNext) -> None:
        raise NotImplementedError


MiddlewareLike = Middleware | Process


def _marker(layer: Layer) -> Callable[[F], F]:
    def mark(function: F) -> F:
        vars(function)["layers"] = getattr(function, "layers", frozenset()) | {layer}
        return function

    mark.__doc__ = f"Make `async def fn(ctx, call_next)` a middleware of the {layer} layer."
    return mark


agent_middleware = _marker("agent")
model_middleware = _marker("model")
tool_middleware = _marker("tool")


class FunctionMiddleware(Middleware):
    """A function as middleware. `repeats` and `holds_stream` may be set on the function."""

    def __init__(self, function: Process) -> None:
        self.function = function
        self.process = function  # type: ignore[assignment]
        self.layers = getattr(function, "layers", None) or _annotated_layers(function)
        for flag in ("repeats", "holds_stream", "fails_closed"):
            setattr(self, flag, getattr(function, flag, False))

    @property
    def policy_name(self) -> str:
        return _name_of(self.function)


def as_middleware(candidate: MiddlewareLike) -> Middleware:
    """Check a middleware when it is configured, so that it cannot fail to bind later."""
    name = _name_of(candidate)
    if isinstance(candidate, type):
        raise TypeError(f"{name} is a class; pass an instance, as in {name}()")
    if isinstance(candidate, Middleware):
        process: Process = candidate.process
        if getattr(process, "__module__", None) == __name__:
            raise TypeError(f"{name} must define `async def process(self, ctx, call_next)`")
    elif callable(candidate):
        process = candidate
    else:
        raise TypeError(f"expected a middleware or an async function, not {name}")
    if not inspect.iscoroutinefunction(process):
        raise TypeError(f"middleware {name} must be `async def`; it then serves sync callers too")
    try:
        inspect.signature(process).bind(None, None)
    except TypeError:
        raise TypeError(f"middleware {name} must take (ctx, call_next)") from None
    middleware = candidate if isinstance(candidate, Middleware) else FunctionMiddleware(candidate)
    if not middleware.layers or not set(middleware.layers) <= set(LAYERS):
        raise ValueError(
            f"the layer of middleware {name} is unclear: use @agent_middleware, @model_middleware"
            " or @tool_middleware, annotate its context, or set `layers` to some of "
            + ", ".join(LAYERS)
        )
    return middleware


def same_middleware(one: Middleware, other: Middleware) -> bool:
    """Whether two are one, also where each pipeline has wrapped the same function."""
    if isinstance(one, FunctionMiddleware) and isinstance(other, FunctionMiddleware):
        return one.function == other.function
    return one is other


def _annotated_layers(function: Process) -> frozenset[Layer]:
    # Read as text, so that postponed annotations and unions need no evaluation.
    annotation = str(next(iter(inspect.signature(function).parameters.values())).annotation)
    if annotation == "Context" or re.search(r"\botelmw\.(core\.context\.)?Context\b", annotation):
        return frozenset(LAYERS)
    return frozenset(
        layer for layer in LAYERS if re.search(rf"\b{layer.title()}Context\b", annotation)
    )


def _name_of(thing: object) -> str:
    return getattr(thing, "__name__", type(thing).__name__)

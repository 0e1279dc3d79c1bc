"""The facade that joins middleware, cost, telemetry and hosts."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self, TypeVar, overload
from weakref import WeakSet, WeakValueDictionary

from otelmw import decorators, threads
from otelmw.adapters.base import coverage, hosts
from otelmw.adapters.base.control_flow import control_flow
from otelmw.core import offered, patterns, scope
from otelmw.core.locks import shared_lock
from otelmw.core.middleware import Middleware, MiddlewareLike, as_middleware
from otelmw.core.plan import Plan
from otelmw.cost.prices import Price
from otelmw.cost.pricing import Pricing, ToolCost
from otelmw.explain import Explanation, explain
from otelmw.telemetry.audit import Audit, AuditArguments
from otelmw.telemetry.metrics import MAX_NAMES
from otelmw.telemetry.recorder import Recorder
from otelmw.tools.executor import Executor
from otelmw.tools.tool import Tool, name_of

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import TracerProvider
    from prometheus_client import CollectorRegistry

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
#: Names of gaps to accept, such as `tool:web_search`.
Gaps = Iterable[str]


class Pipeline:
    """Middleware, first listed outermost, inside telemetry. With none, it only observes."""

    def __init__(
        self,
        *middleware: MiddlewareLike,
        tracer_provider: TracerProvider | None = None,
        registry: CollectorRegistry | None = None,
        meter_provider: MeterProvider | None = None,
        prices: Mapping[str, Price] | None = None,
        tool_costs: Mapping[str, ToolCost] | None = None,
        capture_content: bool = False,
        audit_arguments: AuditArguments = (),
        max_names: int = MAX_NAMES,
    ) -> None:
        _require("tracer_provider", tracer_provider, "get_tracer")
        _require("registry", registry, "register")
        _require("meter_provider", meter_provider, "get_meter")
        if not isinstance(capture_content, bool):
            raise TypeError(f"capture_content must be True or False, not {capture_content!r}")
        if type(max_names) is not int or max_names < 1:
            raise ValueError(f"max_names must be a whole number above 0, not {max_names!r}")
        checked = [as_middleware(each) for each in middleware]
        pricing, audit = Pricing(prices, tool_costs), Audit(audit_arguments)
        self._recorder = Recorder(audit, meter_provider, max_names)
        self._recorder.connect(tracer_provider, registry)
        self._plan = Plan(self._recorder, pricing, control_flow, capture_content)
        self._plan.own += checked
        self._plan.pipeline = self
        #: What a copy in another process is made of. It reports to that process's telemetry.
        self._settings: dict[str, Any] = {
            "capture_content": capture_content,
            "audit_arguments": audit.arguments,
            "max_names": max_names,
        }
        self._key = os.urandom(16)
        self._decorated: WeakSet[Callable[..., Any]] = WeakSet()
        #: What was wrapped before the first call, which `use` must check again.
        self._adopted: list[tuple[Plan, list[coverage.Seam]]] = []
        threads.install()
        hosts.install()

    def __reduce__(self) -> tuple[Any, ...]:
        """In one process all copies are one pipeline, so that to copy never resets a limit."""
        plan, key = self._plan, (self._key, len(self._plan.own))
        _by_key[key] = self
        return _restored, (key, plan.own, self._settings, plan.pricing, plan.names, plan.tools)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @classmethod
    def from_file(
        cls,
        path: str | os.PathLike[str],
        *,
        functions: Mapping[str, Callable[..., Any]] | None = None,
        **options: Any,
    ) -> Self:
        """Build a pipeline from a TOML policy file, which may name any of `functions`.

        `options` are the constructor's keywords, and win over the file's.
        """
        from otelmw.policies.file import load

        found = load(path, functions)
        return cls(*(policy for policy, _ in found.policies), **found.options | options)

    @property
    def middleware(self) -> tuple[Middleware, ...]:
        return tuple(self._plan.own)

    def use(self, middleware: MiddlewareLike) -> Self:
        """Add a middleware, innermost. Raises after the pipeline's first call."""
        if self._plan.sealed:
            raise RuntimeError("middleware cannot be added after the pipeline's first call")
        self._plan.own.append(as_middleware(middleware))
        try:
            for plan, seams in self._adopted:
                coverage.adopt(plan, seams)
        except (coverage.UnguardedError, patterns.PatternError):
            self._plan.own.pop()
            raise
        return self

    def wrap(self, target: T, *, unguarded: Gaps = (), **options: Any) -> T:
        """Guard an agent, a model client or an MCP server, in place wherever its host allows.

        Raises `UnguardedError` if a policy cannot bind, unless `unguarded` names the gap.
        """
        adapter = hosts.adapter_for(target)
        plan = self._adopt(list(adapter.seams(target)), unguarded)
        wrapped: T = adapter.wrap(target, plan, **options)
        return wrapped

    def native(self, host: str, *, unguarded: Gaps = (), **options: Any) -> Any:
        """This pipeline in a host's own form, such as a middleware list or a capability."""
        adapter = hosts.adapter_named(host)
        if not hasattr(adapter, "native"):
            raise ValueError(f"{host} has no middleware of its own; use wrap()")
        return adapter.native(self._plan.accepting(unguarded), **options)

    def explain(self, target: object) -> Explanation:
        """What is covered in `target`, what is not, and which patterns match nothing.

        `target` is anything that `wrap` takes, or an executor.
        """
        if isinstance(target, Executor):
            return explain(_seams_of(target), self._plan.own)
        return explain(hosts.adapter_for(target).seams(target), self._plan.own)

    @overload
    def agent(self, function: F, /, *, name: str | None = None, unguarded: Gaps = ()) -> F: ...
    @overload
    def agent(self, /, *, name: str | None = None, unguarded: Gaps = ()) -> Callable[[F], F]: ...
    def agent(
        self, function: Any = None, /, *, name: str | None = None, unguarded: Gaps = ()
    ) -> Any:
        """Decorate a function, so that each call is a run. `unguarded` accepts gaps inside it."""

        def target(function: Callable[..., Any]) -> decorators.AgentTarget:
            agent = decorators.AgentTarget(self._plan.accepting(unguarded), function, name)
            self._plan.note_names([("agent", agent.name)])
            return agent

        return self._decorator(function, target)

    @overload
    def model(
        self,
        function: F,
        /,
        *,
        provider: str = ...,
        model: str | None = ...,
        operation: str = ...,
        unguarded: Gaps = (),
    ) -> F: ...
    @overload
    def model(
        self,
        /,
        *,
        provider: str = ...,
        model: str | None = ...,
        operation: str = ...,
        unguarded: Gaps = (),
    ) -> Callable[[F], F]: ...
    def model(
        self,
        function: Any = None,
        /,
        *,
        provider: str = "unknown",
        model: str | None = None,
        operation: str = "chat",
        unguarded: Gaps = (),
    ) -> Any:
        """Decorate a function that calls a model. Without `model`, its own argument names it."""
        plan = self._plan.accepting(unguarded)
        return self._decorator(
            function, lambda fn: decorators.ModelTarget(plan, fn, provider, model, operation)
        )

    @overload
    def tool(
        self,
        function: F,
        /,
        *,
        name: str | None = None,
        cost: ToolCost | None = None,
        failed: Callable[[Any], object] | None = None,
    ) -> F: ...
    @overload
    def tool(
        self,
        /,
        *,
        name: str | None = None,
        cost: ToolCost | None = None,
        failed: Callable[[Any], object] | None = None,
    ) -> Callable[[F], F]: ...
    def tool(
        self,
        function: Any = None,
        /,
        *,
        name: str | None = None,
        cost: ToolCost | None = None,
        failed: Callable[[Any], object] | None = None,
    ) -> Any:
        """Decorate a tool. `cost` is USD per call; `failed` tells a failure that it returns."""

        def target(function: Callable[..., Any]) -> decorators.ToolTarget:
            tool = Tool(function, name, cost, failed)
            # No warning yet, since a pattern may be meant for a tool that is defined next.
            patterns.review(self._plan, frozenset({("tool", tool.name)}), warn=False)
            offered.note_guarded(tool, self._plan, [tool.name, name_of(function)])
            self._recorder.declare("", tool.name)
            if tool.cost is not None:
                self._plan.pricing.declare(tool.name, tool.cost)
            return decorators.ToolTarget(self._plan, tool)

        return self._decorator(function, target)

    def executor(self, *functions: Callable[..., Any]) -> Executor:
        """Run a model's calls to these plain or decorated functions."""
        executor = Executor(self._plan, map(self._as_tool, functions))
        self._adopt(_seams_of(executor), ())
        return executor

    def _adopt(self, seams: list[coverage.Seam], unguarded: Gaps) -> Plan:
        plan = self._plan.accepting(unguarded)
        coverage.adopt(plan, seams)
        if not self._plan.sealed:
            self._adopted.append((plan, seams))
        elif self._adopted:
            self._adopted.clear()
        return plan

    def _as_tool(self, function: Any) -> Tool:
        # Our own wrapper can be skipped, since the executor runs the same pipeline.
        if hasattr(function, "__otelmw__") and function in self._decorated:
            own = function.__otelmw__
            if isinstance(own, Tool):
                return own
        return Tool(function)

    def _decorator(self, function: Any, target: Callable[[Any], Any]) -> Any:
        def decorate(function: Any) -> Any:
            if isinstance(function, staticmethod | classmethod):
                return type(function)(decorate(function.__func__))
            wrapper = decorators.guarded(target(function))
            self._decorated.add(wrapper)
            return wrapper

        if isinstance(function, str):
            raise TypeError(f"pass {function!r} by keyword, as in name={function!r}")
        return decorate if function is None else decorate(function)


_by_key: WeakValueDictionary[object, Pipeline] = WeakValueDictionary()
#: Those from other processes are kept, or their limits would start again with each task.
_received: deque[Pipeline] = deque(maxlen=1024)


def _restored(
    key: tuple[bytes, int],
    middleware: list[Middleware],
    settings: dict[str, Any],
    pricing: Pricing,
    names: set[tuple[str, str]],
    tools: set[str],
) -> Pipeline:
    with shared_lock:
        if (pipeline := _by_key.get(key)) is None:
            pipeline = _by_key[key] = Pipeline(*middleware, **settings)
            pipeline._key, pipeline._plan.pricing = key[0], pricing
            _received.append(pipeline)
    pipeline._plan.note_names(names)
    pipeline._plan.tools |= tools
    return pipeline


def instrument(pipeline: Pipeline, *, unguarded: Gaps = ()) -> None:
    """Put the whole process under `pipeline`, inside any that it is under already."""
    if not isinstance(pipeline, Pipeline):
        raise TypeError(f"expected a Pipeline, not {type(pipeline).__name__}")
    scope.guard_process(pipeline._plan.accepting(unguarded))


def uninstrument() -> None:
    """Undo every `instrument`. What was wrapped stays wrapped, and runs in flight stay guarded."""
    scope.guard_process(None)


def _seams_of(executor: Executor) -> list[coverage.Seam]:
    return [
        coverage.Seam("tool", tool.name, schema=tool.schema) for tool in executor._tools.values()
    ]


def _require(name: str, value: object, method: str) -> None:
    if value is not None and not hasattr(value, method):
        raise TypeError(f"{name} must have {method}(), and {type(value).__name__} does not")

"""A Python function as a tool."""

from __future__ import annotations

import inspect
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from otelmw.core import loops, onion
from otelmw.core.context import Schema, ToolContext
from otelmw.core.plan import Plan
from otelmw.core.signals import Invalid
from otelmw.core.waiting import block_on
from otelmw.cost.pricing import ToolCost, checked_cost
from otelmw.tools.calls import requested_call
from otelmw.tools.parameters import Parameters

if TYPE_CHECKING:
    from otelmw.tools.schema import Typing

_FINAL_TYPES = frozenset({str, dict, list, int, float, bool, type(None)})


class Tool:
    def __init__(
        self,
        function: Callable[..., Any],
        name: str | None = None,
        cost: ToolCost | None = None,
        failed: Callable[[Any], object] | None = None,
    ) -> None:
        if failed is not None and not callable(failed):
            raise TypeError("failed must be a function that takes the tool's return value")
        self.parameters = Parameters(function)
        self.function = function
        # A decorated function keeps its name and cost under a second wrapper.
        self.inner = inner = getattr(function, "__otelmw__", None)
        self.name = checked_name(name, getattr(inner, "name", None) or name_of(function))
        self.cost = getattr(inner, "cost", None) if cost is None else checked_cost("cost", cost)
        self.failed = failed
        self._is_async = inspect.iscoroutinefunction(function)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_typing"}

    @cached_property
    def _typing(self) -> Typing:
        from otelmw.tools.schema import Typing  # imports pydantic

        return Typing(self.parameters)

    @cached_property
    def _schema(self) -> Schema:
        return self._typing.schema()

    def schema(self) -> Schema:
        return self._schema

    def describe(self, ctx: ToolContext) -> ToolContext:
        ctx._engine.definition, ctx._engine.expects, ctx._engine.schema_source = (
            self,
            self.inner,
            self.schema,
        )
        ctx._engine.price, ctx._engine.is_failure = self.cost, self.failed
        return ctx

    def requested(self, plan: Plan, arguments: object, call_id: str | None) -> ToolContext:
        """The context of a call with a model's arguments, ready for `run`."""
        return self.describe(requested_call(plan, self.name, arguments, call_id=call_id))

    def run(self, ctx: ToolContext, is_async: bool) -> Coroutine[Any, Any, Any]:
        """Call any kind of function for either kind of caller. A generator gives a list."""
        ctx._engine.is_async = is_async
        return onion.run(ctx, self._call_async if is_async else self._call_sync, is_async)

    def _call_sync(self, ctx: ToolContext) -> Any:
        value = self._call(ctx)
        return block_on(_finished(value)) if _is_pending(value) else value

    async def _call_async(self, ctx: ToolContext) -> Any:
        if self._is_async:
            return await _finished(self._call(ctx))
        return await _finished(await loops.running().to_thread(self._blocking, ctx))

    def _blocking(self, ctx: ToolContext) -> Any:
        try:
            return self._call(ctx)
        except StopIteration as stop:  # a future cannot carry it, and would never complete
            raise RuntimeError("the tool raised StopIteration") from stop

    def _call(self, ctx: ToolContext) -> Any:
        try:
            self._check_names(ctx.arguments)
            arguments = self._typing.convert(ctx.arguments)
        except Invalid:
            ctx.executed = False
            raise
        value = self.parameters.call(arguments)
        is_generator = type(value) not in _FINAL_TYPES and isinstance(value, Generator)
        return list(value) if is_generator else value

    def _check_names(self, arguments: dict[str, Any]) -> None:
        named = self.parameters.named
        missing = [name for name in self.parameters.required if name not in arguments]
        unexpected = (
            () if self.parameters.takes_any else arguments.keys() - {*named, self.parameters.rest}
        )
        if missing or unexpected:
            problems = [f"Missing parameter {name!r}." for name in missing]
            problems += sorted(f"Unexpected parameter {str(name)[:64]!r}." for name in unexpected)
            takes = f"{self.name} takes: {', '.join(named) or 'nothing'}."
            raise Invalid("bad_arguments", " ".join([*problems[:10], takes]))


def name_of(function: object) -> str:
    return getattr(getattr(function, "func", function), "__name__", type(function).__name__)


def checked_name(name: object, default: str) -> str:
    if name is None:
        return default
    if not isinstance(name, str) or not name:
        raise TypeError(f"a name must be a string that is not empty, not {name!r}")
    return name


def _is_pending(value: Any) -> bool:
    if type(value) in _FINAL_TYPES:
        return False
    return inspect.isawaitable(value) or isinstance(value, AsyncGenerator)


async def _finished(value: Any) -> Any:
    if not _is_pending(value):
        return value
    return await value if inspect.isawaitable(value) else [chunk async for chunk in value]

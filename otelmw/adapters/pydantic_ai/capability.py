"""The capability that passes a run, its model calls and its tool calls to the pipeline."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from pydantic import ValidationError
from pydantic_ai import AbstractToolset, Agent, ModelRetry, RunContext, ToolCallPart
from pydantic_ai.capabilities import (
    AbstractCapability,
    CapabilityOrdering,
    CombinedCapability,
    Instrumentation,
)
from pydantic_ai.models import Model

from otelmw.adapters.binding import Binding
from otelmw.adapters.bypassed import Requested
from otelmw.adapters.pydantic_ai import models, runs
from otelmw.adapters.pydantic_ai.outputs import OutputFunctions
from otelmw.adapters.pydantic_ai.tools import Tools
from otelmw.adapters.scope import current_run

_ORDERING = CapabilityOrdering(position="outermost", wraps=[Instrumentation])


class Guard(AbstractCapability[Any]):
    """Each hook goes on to `super()`, which in `_Root` is the run's other capabilities."""

    def __init__(self, binding: Binding, reach: Callable[[Agent[Any, Any]], None]) -> None:
        self.binding = binding
        self._guard = self
        self._tools = Tools(binding, reach)
        self._outputs = OutputFunctions(binding)

    @staticmethod
    def enclosing() -> Guard | None:
        """The guard of the nearest run around this call that has one."""
        run = current_run()
        while run is not None and Guard not in run.state:
            run = run.caller
        return None if run is None else run.state[Guard]

    def around(self, root: CombinedCapability[Any]) -> CombinedCapability[Any]:
        """`root`, guarded. To add one more capability to it would slow each of the host's hooks."""
        if any(each is self for each in root.capabilities):
            return root
        guarded = object.__new__(_Root)
        vars(guarded).update(vars(root), **vars(self))
        return guarded

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def get_ordering(self) -> CapabilityOrdering:
        return _ORDERING

    async def wrap_run(self, ctx: RunContext[Any], *, handler: runs.Handler) -> Any:
        inner = super().wrap_run

        def proceed() -> Any:
            if run := current_run():
                run.state.setdefault(Guard, self._guard)
            return inner(ctx, handler=handler)

        return await runs.hooked(self.binding, ctx, proceed)

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        return await super().before_node_run(ctx, node=runs.with_prompt(node))

    def get_wrapper_model(self, model: Model) -> Model:
        return models.guarded(super().get_wrapper_model(model) or model, self.binding)

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any] | None:
        replaced = self._tools.insert_under(toolset)
        return super().get_wrapper_toolset(replaced or toolset) or replaced

    async def before_tool_validate(
        self, ctx: RunContext[Any], *, call: ToolCallPart, args: Any, **rest: Any
    ) -> Any:
        if run := current_run():  # a resumed call was in no reply of this run
            Requested.of(run).add(call.tool_call_id, call.tool_name, args, (call.tool_name,))
        return await super().before_tool_validate(ctx, call=call, args=args, **rest)

    async def on_tool_validate_error(
        self, ctx: RunContext[Any], *, call: ToolCallPart, args: Any, **rest: Any
    ) -> Any:
        try:
            return await super().on_tool_validate_error(ctx, call=call, args=args, **rest)
        except (ValidationError, ModelRetry) as error:
            return await self._tools.rejected(ctx, call, rest["tool_def"], args, error)

    async def wrap_tool_execute(self, ctx: RunContext[Any], *, args: Any, **rest: Any) -> Any:
        inner = partial(super().wrap_tool_execute, ctx, **rest)
        name = rest["call"].tool_name
        return await self._tools.execute(ctx, name, args, lambda args: inner(args=args))

    async def wrap_output_validate(self, ctx: RunContext[Any], *, output: Any, **rest: Any) -> Any:
        inner = partial(super().wrap_output_validate, ctx, **rest)
        about = rest["output_context"]
        return await self._outputs.validate(about, output, lambda output: inner(output=output))

    async def wrap_output_process(self, ctx: RunContext[Any], *, output: Any, **rest: Any) -> Any:
        inner = partial(super().wrap_output_process, ctx, **rest)
        about = rest["output_context"]
        return await self._outputs.process(ctx, about, output, lambda output: inner(output=output))


class _Root(Guard, CombinedCapability[Any]):
    """All the capabilities of a wrapped agent's run, inside the guard."""

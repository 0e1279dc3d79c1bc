"""The capability that passes a run and its tool calls to the pipeline."""

from functools import partial
from typing import Any

from pydantic import ValidationError
from pydantic_ai import AbstractToolset, ModelRetry, RunContext, ToolCallPart
from pydantic_ai.capabilities import (
    AbstractCapability,
    CapabilityOrdering,
    CombinedCapability,
    Instrumentation,
)

from otelmw.adapters.base import Plan
from otelmw.adapters.pydantic_ai import runs
from otelmw.adapters.pydantic_ai.outputs import OutputFunctions
from otelmw.adapters.pydantic_ai.tools import Tools

_ORDERING = CapabilityOrdering(position="outermost", wraps=[Instrumentation])


async def resolve(plan: Plan, agent: object, method: Any, /, *args: Any, **options: Any) -> Any:
    """Guard a run's capabilities. To add one more to them would slow each of the host's hooks."""
    resolved = await method(*args, **options)
    guarded = object.__new__(_Root)
    vars(guarded).update(vars(resolved.run_capability), **vars(Guarding(plan)))
    resolved.run_capability = guarded
    return resolved


class Guarding(AbstractCapability[Any]):
    """Each hook goes on to `super()`, which in `_Root` is the run's other capabilities."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._tools, self._outputs = plan, Tools(plan), OutputFunctions(plan)

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def get_ordering(self) -> CapabilityOrdering:
        return _ORDERING

    async def wrap_run(self, ctx: RunContext[Any], *, handler: runs.Handler) -> Any:
        return await runs.attend(self._plan, ctx, partial(super().wrap_run, ctx, handler=handler))

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        run = runs.Run.enclosing()
        return await super().before_node_run(ctx, node=run.with_prompt(node) if run else node)

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any] | None:
        replaced = self._tools.insert_under(toolset)
        return super().get_wrapper_toolset(replaced or toolset) or replaced

    async def before_tool_validate(
        self, ctx: RunContext[Any], *, call: ToolCallPart, args: Any, **rest: Any
    ) -> Any:
        with runs.inside_run(ctx):
            if run := runs.Run.enclosing():  # a resumed call was in no reply of this run
                run.expect(call.tool_call_id, call.tool_name, args, (call.tool_name,))
            return await super().before_tool_validate(ctx, call=call, args=args, **rest)

    async def on_tool_validate_error(
        self, ctx: RunContext[Any], *, call: ToolCallPart, args: Any, **rest: Any
    ) -> Any:
        try:
            return await super().on_tool_validate_error(ctx, call=call, args=args, **rest)
        except (ValidationError, ModelRetry) as error:
            with runs.inside_run(ctx):
                return await self._tools.rejected(ctx, call, rest["tool_def"], args, error)

    async def wrap_tool_execute(self, ctx: RunContext[Any], *, args: Any, **rest: Any) -> Any:
        inner = partial(super().wrap_tool_execute, ctx, **rest)
        name = rest["call"].tool_name
        with runs.inside_run(ctx):
            return await self._tools.execute(ctx, name, args, lambda args: inner(args=args))

    async def wrap_output_validate(self, ctx: RunContext[Any], *, output: Any, **rest: Any) -> Any:
        inner = partial(super().wrap_output_validate, ctx, **rest)
        about = rest["output_context"]
        with runs.inside_run(ctx):
            return await self._outputs.validate(about, output, lambda output: inner(output=output))

    async def wrap_output_process(self, ctx: RunContext[Any], *, output: Any, **rest: Any) -> Any:
        inner = partial(super().wrap_output_process, ctx, **rest)
        about = rest["output_context"]
        with runs.inside_run(ctx):
            return await self._outputs.process(ctx, about, output, lambda each: inner(output=each))


class _Root(Guarding, CombinedCapability[Any]):
    """All the capabilities of a guarded run, inside the guard."""

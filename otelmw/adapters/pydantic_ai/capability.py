"""The capability that passes a run, its model calls and its tool calls to the pipeline."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pydantic_ai import AbstractToolset, Agent, RunContext, ToolCallPart
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, Instrumentation
from pydantic_ai.models import Model

from otelmw.adapters.binding import Binding
from otelmw.adapters.bypassed import Requested
from otelmw.adapters.pydantic_ai import models, runs
from otelmw.adapters.pydantic_ai.outputs import OutputFunctions
from otelmw.adapters.pydantic_ai.tools import Tools

_ORDERING = CapabilityOrdering(position="outermost", wraps=[Instrumentation])


class Guard(AbstractCapability[Any]):
    """One capability serves all layers, since the host spends time on each that it is given."""

    def __init__(self, binding: Binding, reach: Callable[[Agent[Any, Any]], None]) -> None:
        self.binding = binding
        self._tools = Tools(binding, reach)
        self._outputs = OutputFunctions(binding)

    @classmethod
    def enclosing(cls) -> Guard | None:
        """The guard of the nearest run around this call that has one."""
        run = runs.current_run()
        while run is not None and cls not in run.state:
            run = run.caller
        return None if run is None else run.state[cls]  # type: ignore[no-any-return]

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def get_ordering(self) -> CapabilityOrdering:
        return _ORDERING

    async def wrap_run(self, ctx: RunContext[Any], *, handler: runs.Handler) -> Any:
        def proceed() -> Any:
            if run := runs.current_run():
                run.state.setdefault(Guard, self)
            return handler()

        return await runs.hooked(self.binding, ctx, proceed)

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        return runs.with_prompt(node)

    def get_wrapper_model(self, model: Model) -> Model:
        return models.guarded(model, self.binding)

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any] | None:
        return self._tools.insert_under(toolset)

    async def before_tool_validate(
        self, ctx: RunContext[Any], *, call: ToolCallPart, args: Any, **_: Any
    ) -> Any:
        if run := runs.current_run():  # a resumed call was in no reply of this run
            Requested.of(run).add(call.tool_call_id, call.tool_name, args, (call.tool_name,))
        return args

    async def on_tool_validate_error(
        self, ctx: RunContext[Any], *, call: ToolCallPart, args: Any, error: Exception, **_: Any
    ) -> Any:
        return self._tools.rejected(call, args, error)

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, args: Any, handler: Any, **_: Any
    ) -> Any:
        return await self._tools.execute(ctx, call.tool_name, args, handler)

    async def wrap_output_validate(
        self, ctx: RunContext[Any], *, output_context: Any, output: Any, handler: Any
    ) -> Any:
        return await self._outputs.validate(output_context, output, handler)

    async def wrap_output_process(
        self, ctx: RunContext[Any], *, output_context: Any, output: Any, handler: Any
    ) -> Any:
        return await self._outputs.process(ctx, output_context, output, handler)

"""Runs a model's tool calls by name, and gives it results that it can act on."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Literal

from otelmw.core import loops, offered, onion
from otelmw.core.context import ToolContext
from otelmw.core.plan import Plan
from otelmw.core.request import bind
from otelmw.core.signals import Abort
from otelmw.tools.calls import unknown_call
from otelmw.tools.result import ToolResult, is_result
from otelmw.tools.tool import Tool

Arguments = str | Mapping[str, Any] | None
MAX_THREADS = 32
_MAX_DECLARED_AGENTS = 64


class Executor:
    """Gives a `ToolResult` for ok, denied, invalid and failed calls.

    Only an abort, a cancellation or a pause is raised.
    """

    def __init__(self, plan: Plan, tools: Iterable[Tool]) -> None:
        self._plan = plan
        self._tools: dict[str, Tool] = {}
        for tool in tools:
            if self._tools.setdefault(tool.name, tool) is not tool:
                raise ValueError(f"two tools are named {tool.name!r}; give one another name")
        self._agents: set[str] = set()
        self._declare("")
        offered.note_guarded(self, plan, self._tools)

    def schemas(
        self, format: Literal["chat", "responses", "anthropic"] = "chat"
    ) -> list[dict[str, Any]]:
        """The `tools=` of a Chat Completions, Responses or Anthropic Messages request."""
        if format not in ("chat", "responses", "anthropic"):
            raise ValueError(f"format must be 'chat', 'responses' or 'anthropic', not {format!r}")
        return [_definition(tool, format) for tool in self._tools.values()]

    def execute(
        self, name: str, arguments: Arguments = None, call_id: str | None = None
    ) -> ToolResult:
        return self._execute(self._context(name, arguments, call_id))

    async def aexecute(
        self, name: str, arguments: Arguments = None, call_id: str | None = None
    ) -> ToolResult:
        """A sync tool runs in a thread, so that it does not block the event loop."""
        return await self._run(self._context(name, arguments, call_id), True)

    def execute_all(self, calls: Iterable[Any] | None) -> list[ToolResult]:
        """Run a reply's calls side by side, and give their results in the same order.

        A call is an OpenAI tool call, an Anthropic `tool_use` block, or `(name, arguments, id)`.
        """
        batch = self._batch(calls)
        if len(batch) < 2:
            return [self._execute(ctx) for ctx in batch]
        pool = ThreadPoolExecutor(min(len(batch), MAX_THREADS), "otelmw-tool")
        futures: list[Future[ToolResult]] = []
        try:
            futures += (pool.submit(bind(self._execute), ctx) for ctx in batch)
            return _results([future.exception() or future.result() for future in futures])
        finally:  # after Ctrl-C, no tool that waits for a thread may start
            pool.shutdown(wait=False, cancel_futures=True)
            for ctx, future in zip(batch, futures, strict=False):
                if future.cancelled():
                    onion.record(ctx, "cancelled")

    async def aexecute_all(self, calls: Iterable[Any] | None) -> list[ToolResult]:
        running = (self._run(ctx, True) for ctx in self._batch(calls))
        return _results(await loops.running().gather(running))

    def _execute(self, ctx: ToolContext) -> ToolResult:
        return onion.finish_sync(self._run(ctx, False))

    async def _run(self, ctx: ToolContext, is_async: bool) -> ToolResult:
        try:
            if ctx._engine.known:
                await self._tools[ctx.name].run(ctx, is_async)
            else:
                onion.record_refusal(ctx)
        except Exception as error:
            if not is_result(ctx, error):
                raise
        return ToolResult.of(ctx)

    def _context(self, name: object, arguments: object, call_id: str | None) -> ToolContext:
        tool = self._tools.get(name) if isinstance(name, str) else None
        if tool is None:
            return unknown_call(self._plan, name, self._tools, call_id=call_id)
        ctx = tool.requested(self._plan, arguments, call_id)
        if ctx.agent not in self._agents and len(self._agents) < _MAX_DECLARED_AGENTS:
            self._declare(ctx.agent)
        return ctx

    def _batch(self, calls: Iterable[Any] | None) -> list[ToolContext]:
        batch = [self._context(*_unpacked(call)) for call in calls or ()]
        for ctx in batch:
            ctx._engine.tree = batch[0]._engine.tree  # one abort stops all, even outside a run
        return batch

    def _declare(self, agent: str) -> None:
        self._agents.add(agent)
        for name in self._tools:
            self._plan.observer.declare(agent, name)


def _definition(tool: Tool, format: str) -> dict[str, Any]:
    about = inspect.getdoc(getattr(tool.function, "func", tool.function)) or ""
    named = {"name": tool.name, "description": about}
    schema = copy.deepcopy(tool.schema())
    if format == "anthropic":
        return {**named, "input_schema": schema}
    if format == "responses":
        return {"type": "function", **named, "parameters": schema, "strict": False}
    return {"type": "function", "function": {**named, "parameters": schema}}


def _unpacked(call: Any) -> tuple[Any, Any, str | None]:
    if isinstance(call, tuple | list):
        name, arguments, call_id = (*call, None, None)[:3]
        return name, arguments, call_id

    def field(holder: Any, *names: str) -> Any:
        found = holder if isinstance(holder, Mapping) else vars(holder)
        return next((found[name] for name in names if found.get(name) is not None), None)

    function = field(call, "function") or call
    return (
        field(function, "name"),
        field(function, "arguments", "input"),
        field(call, "call_id", "id"),
    )


def _results(ends: list[Any]) -> list[ToolResult]:
    errors = [end for end in ends if isinstance(end, BaseException)]
    if errors:
        raise next((error for error in errors if isinstance(error, Abort)), errors[0])
    return ends

"""The form for `create_agent(middleware=...)`. It sees model and tool calls, but no run."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langchain_core.tools import BaseTool
from langgraph.config import get_config

from otelmw.adapters.binding import Binding
from otelmw.adapters.coverage import ANY_NAME, Seam
from otelmw.adapters.langchain import backstop, checkpoints
from otelmw.adapters.langchain.scope import Scope, active_scope
from otelmw.adapters.scope import current_run

_RUN = Seam("agent", ANY_NAME, frozenset(), "create_agent's middleware cannot span a run; use wrap")


class PipelineMiddleware(AgentMiddleware):
    """Only opens a scope. The hooks on the model and the tool are inside all other middleware."""

    def __init__(self, binding: Binding) -> None:
        self._binding = binding

    @property
    def name(self) -> str:
        return f"otelmw_{id(self._binding.plan):x}"  # `create_agent` refuses two of one name

    def wrap_model_call(self, request: Any, handler: Any) -> Any:
        with self._scope(request.model, request.tools, get_config()):
            return handler(_mended(request))

    async def awrap_model_call(self, request: Any, handler: Any) -> Any:
        with self._scope(request.model, request.tools, get_config()):
            return await handler(_mended(request))

    def wrap_tool_call(self, request: Any, handler: Any) -> Any:
        with self._scope(request.tool, (), request.runtime.config):
            return handler(request)

    async def awrap_tool_call(self, request: Any, handler: Any) -> Any:
        with self._scope(request.tool, (), request.runtime.config):
            return await handler(request)

    @contextmanager
    def _scope(self, member: object, tools: Iterable[Any], config: Any) -> Iterator[None]:
        if current_run() is None:
            self._binding.adopt([_RUN])
        backstop.guard(member)
        config["callbacks"].add_handler(backstop.BACKSTOP)  # later middleware may swap `member`
        if (outer := active_scope()) is None:
            scope = Scope(self._binding, set())
        else:
            scope = dataclasses.replace(outer, binding=outer.binding.around(self._binding))
        scope.tools = scope.tools | {tool.name for tool in tools if isinstance(tool, BaseTool)}
        with scope.entered():
            yield


def _mended(request: Any) -> Any:
    """Middleware cannot write to the thread as an abort ends the run, so the next turn makes up."""
    messages = checkpoints.with_every_result(request.messages)
    return (
        request if len(messages) == len(request.messages) else request.override(messages=messages)
    )

"""The form for `create_agent(middleware=...)`. It sees model and tool calls, but no run."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langchain_core.tools import BaseTool

from otelmw.adapters.base import ANY_NAME, Plan, Seam, adopt
from otelmw.adapters.langchain import checkpoints
from otelmw.adapters.langchain_core.requests import NATIVE_TOOLS
from otelmw.core.scope import current, in_force, placed

_RUN = Seam("agent", ANY_NAME, frozenset(), "create_agent's middleware cannot span a run; use wrap")


class PipelineMiddleware(AgentMiddleware):
    """Only puts its plan in force. The hooks on models and tools are inside all middleware."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    @property
    def name(self) -> str:
        return f"otelmw_{id(self._plan):x}"  # `create_agent` refuses two of one name

    def wrap_model_call(self, request: Any, handler: Any) -> Any:
        with self._in_force(request.tools):
            return handler(_mended(request))

    async def awrap_model_call(self, request: Any, handler: Any) -> Any:
        with self._in_force(request.tools):
            return await handler(_mended(request))

    def wrap_tool_call(self, request: Any, handler: Any) -> Any:
        with self._in_force(None):
            return handler(request)

    async def awrap_tool_call(self, request: Any, handler: Any) -> Any:
        with self._in_force(None):
            return await handler(request)

    @contextmanager
    def _in_force(self, tools: Iterable[Any] | None) -> Iterator[None]:
        if (call := current()) is None or call.run is None:
            adopt(self._plan, [_RUN])
        names = {tool.name for tool in tools or () if isinstance(tool, BaseTool)}
        token = NATIVE_TOOLS.set(None if tools is None else names)
        try:
            with placed(call, in_force(self._plan)):
                yield
        finally:
            NATIVE_TOOLS.reset(token)


def _mended(request: Any) -> Any:
    """Middleware cannot write to the thread as an abort ends the run, so the next turn makes up."""
    messages = checkpoints.with_every_result(request.messages)
    return (
        request if len(messages) == len(request.messages) else request.override(messages=messages)
    )

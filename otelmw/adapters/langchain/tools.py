"""The tool layer. It is inside `BaseTool.run`, so callbacks see only what middleware lets out."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, StructuredTool, Tool, ToolException
from langchain_core.tools.base import _get_runnable_config_param
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import ValidationError
from pydantic.v1 import ValidationError as ValidationErrorV1

from otelmw.adapters.langchain import requests
from otelmw.adapters.langchain.hooks import Scope, StandIn, escaping, hook
from otelmw.adapters.tool_calls import acall_tool, call_tool, turned_down
from otelmw.core.context import Schema, ToolContext
from otelmw.core.signals import Recovered
from otelmw.tools.calls import requested_call


def install() -> None:
    hook(BaseTool, "run", _run)
    hook(BaseTool, "arun", _run)
    for kind in (StructuredTool, Tool):
        hook(kind, "ainvoke", _ainvoke)


def _run(scope: Scope, original: Any, tool: BaseTool, /, *args: Any, **kwargs: Any) -> Any:
    return original(_ToolCall(scope, tool, kwargs.get("config")), *args, **kwargs)


def _ainvoke(scope: Scope, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """These send all of a plain function's call to a thread, where middleware could not await."""
    return BaseTool.ainvoke(*args, **kwargs)


class _ToolCall(StandIn):
    """`run` calls the first two methods and then `_run` or `_arun`."""

    def __init__(self, scope: Scope, tool: BaseTool, config: Any) -> None:
        super().__init__(scope, tool)
        self._config = config
        self._arguments: dict[str, Any] = {}

    def _filter_injected_args(self, given: dict[str, Any]) -> dict[str, Any]:
        self._arguments = self.real._filter_injected_args(given)
        return self._arguments

    def _to_args_and_kwargs(self, given: Any, call_id: str | None) -> Any:
        """Parsing waits until middleware has seen the arguments."""
        self._given, self._call_id = given, call_id
        if not isinstance(given, dict):
            self._arguments = dict.fromkeys(list(self.real.args)[:1], given)
        return (), {}

    def _run(self, run_manager=None):  # type: ignore[no-untyped-def]  # `run` would evaluate hints
        ctx = self._open(run_manager)
        with escaping():
            result = call_tool(ctx, self._call, functools.partial(self._refusal, ctx))
        return self._shaped(ctx, result)

    async def _arun(self, run_manager=None):  # type: ignore[no-untyped-def]
        ctx = self._open(run_manager)
        with escaping():
            result = await acall_tool(ctx, self._call, functools.partial(self._refusal, ctx))
        return self._shaped(ctx, result)

    def _open(self, run_manager: Any) -> ToolContext:
        tool, self._manager = self.real, run_manager
        return requested_call(
            self.scope.run.plan,
            tool.name,
            self._arguments,
            call_id=requests.take(self.scope, self._call_id, tool.name, self._arguments),
            schema=functools.partial(_schema, tool),
            function=getattr(tool, "func", None) or getattr(tool, "coroutine", None),
            native=tool,
        )

    def _call(self, ctx: ToolContext) -> Any:
        tool = self.real
        try:
            args, kwargs = tool._to_args_and_kwargs(self._input(ctx.arguments), self._call_id)
        except (ValidationError, ValidationErrorV1, ToolException) as error:
            raise turned_down(ctx, error) from None
        takes_manager, config_name = _wishes(type(tool), ctx.is_async)
        if takes_manager:
            kwargs["run_manager"] = self._manager
        if config_name:
            kwargs[config_name] = self._config
        return (tool._arun if ctx.is_async else tool._run)(*args, **kwargs)

    def _input(self, arguments: dict[str, Any]) -> Any:
        """What the tool was given, with the arguments as middleware left them."""
        if isinstance(self._given, dict):
            injected = {key: v for key, v in self._given.items() if key not in self._arguments}
            return arguments | injected
        return next(iter(arguments.values())) if len(arguments) == 1 else dict(arguments)

    def _refusal(self, ctx: ToolContext, text: str) -> Any:
        if self._call_id is not None:
            return ToolMessage(text, tool_call_id=self._call_id, name=ctx.name, status="error")
        if ctx.call_id is None and ctx.error and not isinstance(ctx.error, Recovered):
            raise ctx.error  # no model asked for it, and code must not take the text for a result
        return text

    def _shaped(self, ctx: ToolContext, result: Any) -> Any:
        """A refusal or a middleware's answer comes without an artifact."""
        is_own = isinstance(result, tuple) or (ctx.executed and not ctx.chain.steps)
        wants_pair = self.real.response_format == "content_and_artifact"
        return (result, None) if wants_pair and (ctx.error or not is_own) else result


@functools.lru_cache(maxsize=1024)
def _wishes(kind: type[BaseTool], is_async: bool) -> tuple[bool, str | None]:
    """Whether a tool's body takes the run manager, and the name under which it takes the config."""
    is_awaited = is_async and kind._arun is not BaseTool._arun
    body: Callable[..., Any] = kind._arun if is_awaited else kind._run
    return "run_manager" in inspect.signature(body).parameters, _get_runnable_config_param(body)


def _schema(tool: Any) -> Schema:
    schema: Any
    if isinstance(tool, Tool) and tool.args_schema is None:  # models are told of one `__arg1`
        schema = convert_to_openai_tool(tool)["function"]["parameters"]
    elif not isinstance(schema := tool.tool_call_schema, dict):
        schema = _json_schema(schema)
    return schema  # type: ignore[no-any-return]


@functools.lru_cache(maxsize=1024)
def _json_schema(model: Any) -> Any:
    return model.model_json_schema() if hasattr(model, "model_json_schema") else model.schema()

"""The tool layer. It is inside `BaseTool.run`, so callbacks see only what middleware lets out."""

from __future__ import annotations

import functools
import inspect
from contextlib import suppress
from typing import Any, get_type_hints

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, StructuredTool, Tool, ToolException
from langchain_core.utils.function_calling import convert_to_openai_tool
from langchain_core.utils.pydantic import get_fields
from pydantic import ValidationError
from pydantic.v1 import ValidationError as ValidationErrorV1

from otelmw.adapters.langchain import hooks, requests
from otelmw.adapters.langchain.results import Returned
from otelmw.adapters.langchain.scope import Scope, active_scope
from otelmw.adapters.tool_calls import acall_tool, call_tool, turned_down
from otelmw.core.context import Schema, ToolContext
from otelmw.core.signals import Recovered
from otelmw.tools.calls import requested_call

# These two send all of a plain function's call to a thread, where middleware could not await.
_THREADED = StructuredTool.ainvoke, Tool.ainvoke


def guard(tool: BaseTool) -> None:
    is_threaded = type(tool).ainvoke in _THREADED
    hooks.install(tool, _HOOKS | {"ainvoke": _ainvoke} if is_threaded else _HOOKS)
    for body in (tool._run, tool._arun):
        # `run` reads these at each call, to know what to pass. Worked out now, they cost little.
        vars(body)["__signature__"] = inspect.signature(body)
        with suppress(NameError, TypeError, AttributeError):  # `run` does without such hints
            body.__annotations__ = get_type_hints(body, include_extras=True)


def _parse(tool: BaseTool, original: Any, given: Any, tool_call_id: str | None) -> Any:
    """Parsing waits for middleware. `run` passes the call on to `_run` as its only argument."""
    if (scope := active_scope()) is None:
        return original(given, tool_call_id)
    return (_ToolCall(scope, tool, original, given, tool_call_id),), {}


def _run(tool: BaseTool, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    if args and isinstance(args[0], _ToolCall):
        return args[0].run(functools.partial(original, **kwargs))
    return original(*args, **kwargs)


def _arun(tool: BaseTool, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    if args and isinstance(args[0], _ToolCall):
        return args[0].arun(functools.partial(original, **kwargs))
    return original(*args, **kwargs)


def _ainvoke(tool: BaseTool, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    if active_scope() is None:
        return original(*args, **kwargs)
    return BaseTool.ainvoke(tool, *args, **kwargs)


_HOOKS: dict[str, hooks.Hook] = {"_to_args_and_kwargs": _parse, "_run": _run, "_arun": _arun}


class _ToolCall:
    def __init__(
        self, scope: Scope, tool: BaseTool, parse: Any, given: Any, call_id: str | None
    ) -> None:
        self._scope, self._parse, self._given, self._call_id = scope, parse, given, call_id
        self._has_artifact = tool.response_format == "content_and_artifact"
        self._returned: Returned | None = None
        if isinstance(given, dict):
            injected = _injected(tool)
            self._arguments = {key: each for key, each in given.items() if key not in injected}
        else:
            self._arguments = dict.fromkeys(list(tool.args)[:1], given)
        self._ctx = requested_call(
            scope.binding.plan,
            tool.name,
            self._arguments,
            call_id=requests.take(scope, call_id, tool.name, self._arguments),
            schema=functools.partial(_schema, tool),
            function=vars(tool).get("func") or vars(tool).get("coroutine"),
            native=tool,
        )

    def run(self, body: functools.partial[Any]) -> Any:
        def attempt(ctx: ToolContext) -> Any:
            return self._content(self._start(body, ctx))

        with self._scope.escaping():
            return self._shaped(call_tool(self._ctx, attempt, self._refusal))

    async def arun(self, body: functools.partial[Any]) -> Any:
        async def attempt(ctx: ToolContext) -> Any:
            return self._content(await self._start(body, ctx))

        with self._scope.escaping():
            return self._shaped(await acall_tool(self._ctx, attempt, self._refusal))

    def _start(self, body: functools.partial[Any], ctx: ToolContext) -> Any:
        self._returned = None
        try:
            args, kwargs = self._parse(self._input(ctx.arguments), self._call_id)
        except (ValidationError, ValidationErrorV1, ToolException) as error:
            raise turned_down(ctx, error) from None
        return body(*args, **kwargs | body.keywords)

    def _input(self, arguments: dict[str, Any]) -> Any:
        """What the tool was given, with the arguments as middleware left them."""
        if isinstance(self._given, dict):
            injected = {key: v for key, v in self._given.items() if key not in self._arguments}
            return arguments | injected
        return next(iter(arguments.values())) if len(arguments) == 1 else dict(arguments)

    def _refusal(self, text: str) -> Any:
        ctx = self._ctx
        if self._call_id is not None:
            return ToolMessage(text, tool_call_id=self._call_id, name=ctx.name, status="error")
        if ctx.call_id is None and ctx.error and not isinstance(ctx.error, Recovered):
            raise ctx.error  # no model asked for it, and code must not take the text for a result
        return text

    def _content(self, value: Any) -> Any:
        self._returned = returned = Returned(value, self._call_id, self._has_artifact)
        if returned.failed:
            self._ctx.mark("failed", "tool_error")
        return returned.content

    def _shaped(self, result: Any) -> Any:
        if self._returned is not None and self._ctx.error is None:
            return self._returned.holding(result)
        return (result, None) if self._has_artifact else result


def _injected(tool: Any) -> frozenset[str]:
    """The parameters that the graph fills in, such as its state, and no model is told of."""
    names: frozenset[str] = tool._injected_args_keys
    if isinstance(tool.args_schema, type):
        return names | _fields_left_out(tool.args_schema, tool.tool_call_schema)
    return names


@functools.lru_cache(maxsize=1024)
def _fields_left_out(whole: Any, part: Any) -> frozenset[str]:
    return frozenset(get_fields(whole).keys() - get_fields(part).keys())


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

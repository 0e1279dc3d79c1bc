"""The tool layer. It is inside `BaseTool.run`, so callbacks see only what middleware lets out."""

import functools
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, Tool, ToolException
from langchain_core.utils.function_calling import convert_to_openai_tool
from langchain_core.utils.pydantic import get_fields
from pydantic import ValidationError
from pydantic.v1 import ValidationError as ValidationErrorV1

from otelmw.adapters.base import Plan, Schema, Seam, ToolCall, ToolContext, carried_by, refuse_use
from otelmw.adapters.base.patching import is_hooked
from otelmw.adapters.langchain_core.requests import GraphRun
from otelmw.adapters.langchain_core.results import Returned
from otelmw.core.signals import Recovered


def parse(plan: Plan, tool: Any, method: Any, /, tool_input: Any, tool_call_id: str | None) -> Any:
    if is_hooked(tool._run) and is_hooked(tool._arun):
        return (_ToolCall(plan, tool, method, tool_input, tool_call_id),), {}
    gap = Seam("tool", tool.name, frozenset(), "something has taken the place of its `_run`")
    refuse_use(plan, "tool", tool.name, [gap])
    return method(tool_input, tool_call_id)


def run(plan: Plan, tool: Any, method: Any, /, *args: Any, **kwargs: Any) -> Any:
    if args and isinstance(args[0], _ToolCall):
        return args[0].run(functools.partial(method, **kwargs))
    return method(*args, **kwargs)


def arun(plan: Plan, tool: Any, method: Any, /, *args: Any, **kwargs: Any) -> Any:
    if args and isinstance(args[0], _ToolCall):
        return args[0].arun(functools.partial(method, **kwargs))
    return method(*args, **kwargs)


def override(plan: Plan, tool: Any, method: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Guard a subclass's own `invoke` or `run`, which may never come to `_run`."""
    if method.__module__.startswith("langchain_core."):
        # Its `ainvoke` sends all of a plain function's call to a thread, where none can await.
        return BaseTool.ainvoke(tool, *args, **kwargs)

    def unparsed(judged: Any, call_id: object) -> Any:
        return (given | {"args": judged} if is_call else judged, *args[1:]), {}

    given = args[0] if args else kwargs.pop("input" if "input" in kwargs else "tool_input")
    is_call = isinstance(given, dict) and given.get("type") == "tool_call"
    call_id = given["id"] if is_call else kwargs.get("tool_call_id")
    call = _ToolCall(plan, tool, unparsed, given["args"] if is_call else given, call_id)
    call.has_artifact = False  # it is inside the message by now
    return (call.arun if method.__name__[0] == "a" else call.run)(
        functools.partial(method, **kwargs)
    )


class _ToolCall(ToolCall):
    _returned: Returned | None = None

    def __init__(self, plan: Plan, tool: Any, parse: Any, given: Any, call_id: str | None) -> None:
        self._parse, self._given, self._call_id = parse, given, call_id
        self.has_artifact = tool.response_format == "content_and_artifact"
        if isinstance(given, dict):
            injected = _injected(tool)
            self._arguments = {key: each for key, each in given.items() if key not in injected}
        else:
            self._arguments = dict.fromkeys(list(tool.args)[:1], given)
        run = GraphRun.current()
        self._carrier = run.carrier if run else None
        call_id = run.take_alike(call_id, tool.name, self._arguments) if run else call_id
        schema = functools.partial(schema_of, tool)
        function = vars(tool).get("func") or vars(tool).get("coroutine")
        super().__init__(plan, tool.name, self._arguments, call_id, schema, function, tool)
        self.subject = tool

    def run(self, body: functools.partial[Any]) -> Any:
        with carried_by(self._carrier):
            return self._shaped(self.call(lambda ctx: self._content(self._start(body))))

    async def arun(self, body: functools.partial[Any]) -> Any:
        async def attempt(ctx: ToolContext) -> Any:
            return self._content(await self._start(body))

        with carried_by(self._carrier):
            return self._shaped(await self.acall(attempt))

    def error_result(self, text: str) -> Any:
        ctx = self.ctx
        if self._call_id is not None:
            return ToolMessage(text, tool_call_id=self._call_id, name=ctx.name, status="error")
        if ctx.call_id is None and ctx.error and not isinstance(ctx.error, Recovered):
            raise ctx.error  # no model asked for it, and code must not take the text for a result
        return text

    def _start(self, body: functools.partial[Any]) -> Any:
        self._returned = None
        try:
            args, kwargs = self._parse(self._input(self.ctx.arguments), self._call_id)
        except (ValidationError, ValidationErrorV1, ToolException) as error:
            raise self.turned_down(error) from None
        return body(*args, **kwargs | body.keywords)

    def _input(self, arguments: dict[str, Any]) -> Any:
        """What the tool was given, with the arguments as middleware left them."""
        if isinstance(self._given, dict):
            injected = {key: v for key, v in self._given.items() if key not in self._arguments}
            return arguments | injected
        return next(iter(arguments.values())) if len(arguments) == 1 else dict(arguments)

    def _content(self, value: Any) -> Any:
        self._returned = returned = Returned(value, self._call_id, self.has_artifact)
        if returned.failed:
            self.mark_failed()
        return returned.content

    def _shaped(self, result: Any) -> Any:
        if self._returned is not None and self.ctx.error is None:
            return self._returned.holding(result)
        return (result, None) if self.has_artifact else result


def _injected(tool: Any) -> frozenset[str]:
    """The parameters that the graph fills in, such as its state, and no model is told of."""
    names: frozenset[str] = tool._injected_args_keys
    if isinstance(tool.args_schema, type):
        return names | _fields_left_out(tool.args_schema, tool.tool_call_schema)
    return names


@functools.lru_cache(maxsize=1024)
def _fields_left_out(whole: Any, part: Any) -> frozenset[str]:
    return frozenset(get_fields(whole).keys() - get_fields(part).keys())


def schema_of(tool: Any) -> Schema:
    schema: Any
    if isinstance(tool, Tool) and tool.args_schema is None:  # models are told of one `__arg1`
        schema = convert_to_openai_tool(tool)["function"]["parameters"]
    elif not isinstance(schema := tool.tool_call_schema, dict):
        schema = _json_schema(schema)
    return schema  # type: ignore[no-any-return]


@functools.lru_cache(maxsize=1024)
def _json_schema(model: Any) -> Any:
    return model.model_json_schema() if hasattr(model, "model_json_schema") else model.schema()

"""An output function runs with a model's arguments, so it is guarded as a tool of its name."""

from collections.abc import Awaitable, Callable
from typing import Any, NoReturn

from pydantic import ValidationError
from pydantic_ai import ModelRetry, RunContext
from pydantic_ai._utils import strip_markdown_fences
from pydantic_ai.output import OutputContext
from pydantic_core import from_json

from otelmw.adapters.base import Plan, ToolCall, ToolContext
from otelmw.adapters.pydantic_ai import wrapping
from otelmw.adapters.pydantic_ai.runs import Run
from otelmw.adapters.pydantic_ai.tools import as_json

Handler = Callable[[Any], Awaitable[Any]]

# Older releases accept only a fence that is closed.
_PARTIAL = {"allow_partial": True} if strip_markdown_fences.__kwdefaults__ else {}


class OutputFunctions:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def validate(self, about: OutputContext, sent: Any, validate: Handler) -> Awaitable[Any]:
        """Keep the model's arguments, and the way to validate any that middleware changes."""
        if about.has_function and (run := Run.enclosing()):
            run.notes[self, _call_id(about)] = sent, validate
        return validate(sent)

    async def process(
        self, native: RunContext[Any], about: OutputContext, validated: Any, process: Handler
    ) -> Any:
        if not about.has_function or about.object_def is None:  # such as a `TextOutput` function
            return await process(validated)

        async def invoke(ctx: ToolContext) -> Any:
            if (text := as_json(ctx.arguments)) == shown:
                return await process(validated)
            try:
                changed = await validate(text.decode())
            except (ValidationError, ModelRetry) as error:
                raise call.turned_down(ModelRetry(str(error))) from None
            return await process(changed)

        sent, validate = Run.enclosing().notes[self, _call_id(about)]  # type: ignore[union-attr]
        name, schema = about.function_name or "output", about.object_def.json_schema
        arguments = _unfenced(sent, partial=native.partial_output)
        call = _OutputCall(self._plan, name, arguments, _call_id(about), schema, native=native)
        if about.function_name is None:
            call.refuse_gaps([wrapping.OUTPUT_UNION])
        shown = as_json(call.ctx.arguments)
        return await call.acall(invoke)


class _OutputCall(ToolCall):
    def error_result(self, text: str) -> NoReturn:
        raise ModelRetry(text)  # whatever it returned would become the run's answer


def _call_id(about: OutputContext) -> str | None:
    return about.tool_call.tool_call_id if about.tool_call else None


def _unfenced(sent: Any, *, partial: bool) -> Any:
    """The host has accepted this text, which may be in a code fence, or cut short in a stream."""
    if not (isinstance(sent, str) and sent):
        return sent
    text = strip_markdown_fences(sent, **_PARTIAL if partial else {})
    return from_json(text, allow_partial="trailing-strings") if partial else text

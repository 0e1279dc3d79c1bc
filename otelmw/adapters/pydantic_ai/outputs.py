"""An output function runs with a model's arguments, so it is guarded as a tool of its name."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, NoReturn

from pydantic import ValidationError
from pydantic_ai import ModelRetry, RunContext
from pydantic_ai._utils import strip_markdown_fences
from pydantic_ai.output import OutputContext
from pydantic_core import from_json

from otelmw.adapters.binding import Binding
from otelmw.adapters.pydantic_ai import structure
from otelmw.adapters.pydantic_ai.tools import as_json
from otelmw.adapters.scope import current_run
from otelmw.adapters.tool_calls import acall_tool, turned_down
from otelmw.core.context import ToolContext
from otelmw.tools.calls import requested_call

Handler = Callable[[Any], Awaitable[Any]]


class OutputFunctions:
    def __init__(self, binding: Binding) -> None:
        self._binding = binding

    def validate(self, about: OutputContext, sent: Any, validate: Handler) -> Awaitable[Any]:
        """Keep the model's arguments, and the way to validate any that middleware changes."""
        if about.has_function and (run := current_run()):
            run.state[self, _call_id(about)] = sent, validate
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
                raise turned_down(ctx, ModelRetry(str(error))) from None
            return await process(changed)

        sent, validate = current_run().state[self, _call_id(about)]  # type: ignore[union-attr]
        ctx = requested_call(
            self._binding.plan,
            about.function_name or "output",
            _unfenced(sent, partial=native.partial_output),
            call_id=_call_id(about),
            schema=about.object_def.json_schema,
            native=native,
        )
        if about.function_name is None:
            self._binding.refuse_gaps(ctx, [structure.OUTPUT_UNION])
        shown = as_json(ctx.arguments)
        return await acall_tool(ctx, invoke, _ask_again)


def _call_id(about: OutputContext) -> str | None:
    return about.tool_call.tool_call_id if about.tool_call else None


def _unfenced(sent: Any, *, partial: bool) -> Any:
    """The host has accepted this text, which may be in a code fence, or cut short in a stream."""
    if not (isinstance(sent, str) and sent):
        return sent
    text = strip_markdown_fences(sent, allow_partial=partial)
    return from_json(text, allow_partial="trailing-strings") if partial else text


def _ask_again(text: str) -> NoReturn:
    """Whatever an output function returned would become the run's answer."""
    raise ModelRetry(text)

"""The context of a tool call that a model asked for, whoever will run it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any

from otelmw.core.context import SchemaSource, ToolContext
from otelmw.core.plan import Plan
from otelmw.core.signals import Invalid
from otelmw.core.text import shown_name

MAX_ARGUMENT_CHARACTERS = 16 * 1024 * 1024

_MAX_LISTED = 20


def requested_call(
    plan: Plan,
    name: str,
    arguments: object,
    call_id: str | None = None,
    schema: SchemaSource = None,
    function: object = None,
) -> ToolContext:
    """`arguments` is JSON text or a mapping. If it is malformed, running the call refuses it.

    `function` is what will be called, where that is known: it may be a decorated tool.
    """
    ctx = ToolContext(plan, name, {})
    ctx.call_id, ctx._engine.schema_source = call_id, schema
    if (decorated := getattr(function, "__otelmw__", None)) is not None:
        ctx._engine.definition = ctx._engine.expects = decorated
        ctx._engine.price = getattr(decorated, "cost", None)
    try:
        ctx.arguments = _parsed(arguments)
    except Invalid as refusal:
        ctx._engine.latched = refusal
    return ctx


def unknown_call(
    plan: Plan, name: object, known: Iterable[str] = (), *, call_id: str | None = None
) -> ToolContext:
    """A call to a tool that does not exist. Running it records and raises `Invalid`."""
    shown = shown_name(name)
    ctx = ToolContext(plan, shown, {})
    ctx.call_id, ctx._engine.known = call_id, False
    names = list(known)
    if len(names) > _MAX_LISTED:
        names = get_close_matches(shown, names, _MAX_LISTED, cutoff=0.5)
    hint = f" Tools include: {', '.join(names)}." if names else ""
    ctx._engine.latched = Invalid("unknown_tool", f"There is no tool named {shown}.{hint}")
    return ctx


def _parsed(arguments: object) -> dict[str, Any]:
    if isinstance(arguments, str | bytes):
        if len(arguments) > MAX_ARGUMENT_CHARACTERS:
            limit = f"{MAX_ARGUMENT_CHARACTERS:,} characters"
            raise Invalid("arguments_too_large", f"The arguments are longer than {limit}.")
        from pydantic_core import from_json

        try:
            arguments = from_json(arguments.strip() or "{}", allow_inf_nan=False)
        except (ValueError, TypeError) as error:  # TypeError: a lone surrogate
            raise Invalid("bad_arguments", f"The arguments are not valid JSON: {error}.") from None
    if arguments is None:
        return {}
    if not isinstance(arguments, dict | Mapping):
        raise Invalid("bad_arguments", "The arguments must be a JSON object.")
    return dict(arguments)

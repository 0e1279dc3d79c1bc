"""Opt-in capture of prompts, arguments, results and exception messages, redacted and capped."""

from __future__ import annotations

import functools
import json
import math
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from opentelemetry.util import types

from otelmw.core.context import Context, ToolContext
from otelmw.core.text import exportable

if TYPE_CHECKING:
    from otelmw.pii import Redactor

MAX_CHARACTERS = 8192
_CUT = "[truncated]"
_MAX_DEPTH = 16
_DELTA_KEYS = ("choices", "contentBlockDelta", "delta", "content", "text")
# For messages that have a type in place of a role.
_ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool"}
_ROLES |= {"function_call": "assistant", "function_call_output": "tool"}


def capture(ctx: Context) -> None:
    if not ctx._engine.span.is_recording():
        return
    # The pipeline's own redactors too, since a call may be refused before it reaches them.
    own = (getattr(member, "redactor", None) for member in ctx._engine.plan.middleware)
    redactors: list[Redactor] = [*filter(None, own), _default_redactor()]

    def mask(value: Any) -> Any:
        return functools.reduce(lambda seen, redactor: redactor.redact(seen), redactors, value)

    result = ctx.result
    if ctx.streaming and isinstance(
        chunks := ctx._engine.chunks if result is None else result, list
    ):
        result = functools.reduce(lambda seen, each: each.chunks(seen), redactors, _plain(chunks))
        result = _joined(result)
    if isinstance(ctx, ToolContext):
        content = {"gen_ai.tool.call.arguments": ctx.arguments, "gen_ai.tool.call.result": result}
    else:
        content = {
            "gen_ai.input.messages": _messages(getattr(ctx, "messages", None), "user"),
            "gen_ai.output.messages": _messages(result, "assistant"),
        }
    shown = {key: excerpt(value, mask) for key, value in content.items() if value is not None}
    ctx._engine.span.set_attributes({key: _as_attribute(value) for key, value in shown.items()})
    if isinstance(error := ctx.error, Exception):
        message = excerpt(str(error), mask)
        details = {"exception.type": type(error).__name__, "exception.message": message}
        ctx._engine.span.add_event("exception", details)


def _as_attribute(value: Any) -> Any:
    """JSON text, as the conventions ask, where OpenTelemetry is too old for nested values."""
    if types.AttributeValue == types.AnyValue or not isinstance(value, dict | list):
        return value
    return json.dumps(value, ensure_ascii=False)


def excerpt(
    value: Any, mask: Callable[[Any], Any] = lambda value: value, limit: int = MAX_CHARACTERS
) -> Any:
    """`value` as plain data of about `limit` characters. It is masked before it is cut."""
    left = limit

    def cut(item: Any, depth: int) -> Any:
        nonlocal left
        left -= 4
        if isinstance(item, dict | list) and depth >= _MAX_DEPTH:
            return _CUT
        if isinstance(item, dict):
            return {cut(k, depth) or "_": cut(v, depth + 1) for k, v in item.items() if left > 0}
        if isinstance(item, list):
            kept = [cut(each, depth + 1) for each in item if left > 0]
            return kept if len(kept) == len(item) else [*kept, _CUT]
        if item is None or (isinstance(item, int | float) and abs(item) < 2**63):
            return item
        text, room = str(item), max(left, 64)
        left -= len(text)
        return exportable(text, room) + (_CUT if len(text) > room else "")

    return cut(mask(_plain(value)), 0)


def _plain(value: Any, depth: int = 0) -> Any:
    """A copy made of JSON's types. Iterators are not read, as that would use them up."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if depth >= _MAX_DEPTH:
        return _CUT
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain(item, depth + 1) for item in value]
    if isinstance(value, Mapping):
        return {str(key): _plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, bytes | Iterator) or callable(value):
        return f"<{type(value).__name__}>"
    if hasattr(value, "__dataclass_fields__") or hasattr(type(value), "model_fields"):
        names = getattr(value, "__dataclass_fields__", None) or vars(value)
        found = {name: getattr(value, name, None) for name in names if not name.startswith("_")}
        return _plain({name: item for name, item in found.items() if item is not None}, depth)
    return _plain(value.to_dict(), depth + 1) if hasattr(value, "to_dict") else str(value)


def _joined(chunks: list[Any]) -> Any:
    """A stream's text if it has any, since its chunks are mostly framing."""
    return "".join(map(_delta_text, chunks)) or chunks


def _delta_text(chunk: Any) -> str:
    if isinstance(chunk, list):
        return "".join(map(_delta_text, chunk))
    if isinstance(chunk, dict):
        keys = ("choices", "delta") if "type" in chunk else _DELTA_KEYS
        inner = next((chunk[key] for key in keys if key in chunk), None)
        return _delta_text(chunk.get("text") if chunk.get("type") == "text_delta" else inner)
    return chunk if isinstance(chunk, str) else ""


def _messages(value: Any, role: str) -> list[Any] | None:
    """The conventions' form: a list of `{role, parts}`."""
    value = _plain(value)
    if value is None:
        return None
    if isinstance(value, dict) and isinstance(value.get("choices"), list):
        value = [each.get("message", each) for each in value["choices"] if isinstance(each, dict)]
    elif isinstance(value, dict):
        message = value.get("message") if isinstance(value.get("message"), dict) else value
        value = value.get("output") or value.get("messages") or message
    return [_message(item, role) for item in (value if isinstance(value, list) else [value])]


def _message(item: Any, role: str) -> dict[str, Any]:
    parts = item
    if isinstance(item, dict):
        role = item.get("role") or _ROLES.get(str(item.get("type")), role)
        parts = next((item[key] for key in ("parts", "content", "contents") if key in item), item)
    listed = [] if parts is None else parts if isinstance(parts, list) else [parts]
    if isinstance(item, dict) and parts is not item:
        listed = [*listed, *(item.get("tool_calls") or ())]
    typed = [
        each if isinstance(each, dict) else {"type": "text", "content": each} for each in listed
    ]
    return {"role": role, "parts": typed}


@functools.cache
def _default_redactor() -> Redactor:
    from otelmw.pii import Redactor

    return Redactor()

"""Shows middleware a tool's result as one value, and turns what it leaves back into a result.

A result usually says the same thing twice, as text and as structured content. Middleware gets
that one value, and both forms are made again from it. Any other result is shown whole.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mcp_types import CallToolResult, ContentBlock, InputRequiredResult, TextContent
from pydantic_core import to_jsonable_python

from otelmw.adapters.base import Schema, ToolCall, as_text

_BOOKKEEPING = ("fastmcp", "io.modelcontextprotocol/")
_MISFIT = "The tool succeeded, but a policy changed its result, which no longer fits its schema."


@dataclass(frozen=True)
class Form:
    """A host's results. Each has `content`, `structured_content`, `meta` and `is_error`."""

    #: Turns a result of the protocol into the host's own.
    adopt: Callable[[Any], Any] = lambda result: result
    finished: tuple[type, ...] = (CallToolResult,)
    input_required: tuple[type, ...] = (InputRequiredResult,)
    #: Whether a client will yet check the result against the tool's output schema.
    is_checked: bool = True

    def error(self, text: str) -> Any:
        return self.adopt(CallToolResult(content=[TextContent(text=text)], is_error=True))


class Exchange:
    """The result of one call, on its way from the host through middleware and back."""

    def __init__(self, call: ToolCall, form: Form, schema: Schema | None) -> None:
        self._call, self._ctx, self._form, self._schema = call, call.ctx, form, schema
        self._given: Any = None

    def show(self, result: Any) -> Any:
        """What middleware gets as `ctx.result`."""
        self._given = result
        if isinstance(result, self._form.input_required):
            self._ctx.mark("paused")
            return None  # it holds a sealed state, which a mask or a cut would break
        return _value(result) if isinstance(result, self._form.finished) else result

    def answer(self) -> Any:
        """The host's own result, unless middleware has changed it."""
        ctx, form, given = self._ctx, self._form, self._given
        value = ctx.result
        is_kept = value is given or ctx.outcome == "paused" or not self._call.has_middleware
        if given is not None and is_kept:
            return given
        if isinstance(value, form.input_required):
            return form.adopt(value)
        if isinstance(value, form.finished):
            return self._fitting(value)
        if not isinstance(given, form.finished):
            is_foreign = given is not None and type(value) is type(given)
            return value if is_foreign else self._fitting(self._made(value, None))
        return given if value == _value(given) else self._fitting(self._made(value, given))

    def _made(self, value: Any, given: Any) -> CallToolResult:
        meta = given and _only_bookkeeping(given.meta)
        blocks = _blocks(value, one_each=given is not None and len(given.content) > 1)
        if given is not None and given.is_error and self._ctx.outcome != "ok":
            return CallToolResult(content=blocks, is_error=True, _meta=meta)
        data = to_jsonable_python(value, serialize_unknown=True, bytes_mode="base64")
        was_wrapped = given is not None and _is_wrapped(given)
        structured: Any = {"result": data}
        if self._schema is None and not was_wrapped:
            was_text = given is not None and given.structured_content is None
            structured = data if isinstance(data, dict) and not was_text else None
        elif not was_wrapped and self._fits(data):
            structured = data
        return CallToolResult(content=blocks, structured_content=structured, _meta=meta)

    def _fitting(self, result: Any) -> Any:
        """Clients raise on a result that breaks its schema, and only an error may go without."""
        if result.is_error or self._fits(result.structured_content):
            return self._form.adopt(result)
        is_error = self._form.is_checked
        note = [TextContent(text=_MISFIT)] if is_error else []
        return self._form.adopt(CallToolResult(content=note + result.content, is_error=is_error))

    def _fits(self, data: Any) -> bool:
        if self._schema is None:
            return True
        from jsonschema.validators import validator_for  # type: ignore[import-untyped]
        from referencing import Registry

        # An empty registry, so that a schema's references are never fetched.
        return bool(validator_for(self._schema)(self._schema, registry=Registry()).is_valid(data))


def _value(result: Any) -> Any:
    """The value that both forms stand for, or else `result`. The two share nothing mutable."""
    if result.is_error or (result.meta and _only_bookkeeping(result.meta) != result.meta):
        return result
    if not all(map(_is_bare_text, result.content)):
        return result
    texts = [block.text for block in result.content]
    structured = result.structured_content
    if structured is None:
        values = [_parsed(text) if text.startswith(("{", "[")) else text for text in texts]
        return values[0] if len(values) == 1 else values or None
    meanings = [structured["result"], structured] if _has_wrapper(structured) else [structured]
    for meaning in meanings:
        if found := _read_as(texts, meaning):
            return found[0]
    return result


def _is_wrapped(result: Any) -> bool:
    structured = result.structured_content
    if not _has_wrapper(structured):
        return False
    texts = [block.text for block in result.content if _is_bare_text(block)]
    return not _read_as(texts, structured)


def _has_wrapper(structured: object) -> bool:
    return isinstance(structured, dict) and structured.keys() == {"result"}


def _read_as(texts: list[str], value: Any) -> list[Any]:
    """A list of one copy of `value` if the texts say just that, and else an empty list."""
    if value is None and not texts:
        return [None]
    if len(texts) == 1 and (whole := _read(texts[0], value)) == value:
        return [whole]
    if isinstance(value, list) and len(value) == len(texts):  # a block for each item
        items = list(map(_read, texts, value))
        return [items] if items == value else []
    return []


def _read(text: str, value: Any) -> Any:
    return text if text == value else _parsed(text)


def _parsed(text: str) -> Any:
    try:
        return _JSON.decode(text)
    except (ValueError, RecursionError):
        return text


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a repeated key would hide its first value from middleware")
    return found


_JSON = json.JSONDecoder(object_pairs_hook=_without_repeats)


def _is_bare_text(block: object) -> bool:
    return isinstance(block, TextContent) and block.annotations is None and not block.meta


def _only_bookkeeping(meta: dict[str, Any] | None) -> dict[str, Any] | None:
    return {key: item for key, item in (meta or {}).items() if key.startswith(_BOOKKEEPING)} or None


def _blocks(value: Any, *, one_each: bool) -> list[ContentBlock]:
    if value is None:
        return []
    is_split = isinstance(value, list) and (
        one_each or any(isinstance(item, ContentBlock) for item in value)
    )
    return [
        item if isinstance(item, ContentBlock) else TextContent(text=as_text(item))
        for item in (value if is_split else [value])
    ]

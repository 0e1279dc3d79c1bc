"""Separates what a tool tells the model from the artifact or state update that comes with it."""

import dataclasses
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.messages.tool import ToolOutputMixin
from langchain_core.tools.base import TOOL_MESSAGE_BLOCK_TYPES

from otelmw.adapters.base import as_text


class Returned:
    """`content` is for middleware. The rest must reach the graph, and must not reach the model."""

    def __init__(self, value: Any, call_id: str | None, has_artifact: bool) -> None:
        self._value = value
        self._is_pair = has_artifact and isinstance(value, tuple) and len(value) == 2
        self.content = value[0] if self._is_pair else value
        self._message = next((m for m in _messages(value) if m.tool_call_id == call_id), None)
        if self._message is not None:
            self.content = self._message.content
        self.failed = self._message is not None and self._message.status == "error"

    def holding(self, content: Any) -> Any:
        """The tool's value, with `content` in place of its own."""
        if content is self.content:
            return self._value
        if self._is_pair:
            return content, self._value[1]
        if self._message is None or isinstance(content, ToolOutputMixin):
            return content
        message = self._message.model_copy(update={"content": _as_content(content)})
        return _swapped(self._value, self._message, message)


def _is_command(value: object) -> bool:
    """Known by its form, since LangGraph may not be installed."""
    return isinstance(value, ToolOutputMixin) and dataclasses.is_dataclass(value)


def _as_content(value: Any) -> Any:
    kinds = (
        (isinstance(each, dict) and each.get("type") for each in value)
        if type(value) is list
        else [None]
    )
    return value if all(kind in TOOL_MESSAGE_BLOCK_TYPES for kind in kinds) else as_text(value)


def _messages(value: Any) -> list[ToolMessage]:
    """Those in a message, a command, or a list of them."""
    if isinstance(value, ToolMessage):
        return [value]
    if _is_command(value):
        update = value.update
        parts = update.values() if isinstance(update, dict) else [update]
        listed = (each for part in parts for each in (part if isinstance(part, list) else [part]))
        return [each for each in listed if isinstance(each, ToolMessage)]
    if isinstance(value, list) and value and isinstance(value[0], ToolOutputMixin):
        return [message for each in value for message in _messages(each)]
    return []


def _swapped(value: Any, old: ToolMessage, new: ToolMessage) -> Any:
    if _is_command(value):
        return dataclasses.replace(value, update=_swapped(value.update, old, new))
    if type(value) is dict:
        return {key: _swapped(each, old, new) for key, each in value.items()}
    if type(value) is list:
        return [_swapped(each, old, new) for each in value]
    return new if value is old else value

"""Follows the tool calls in a reply, until a tool runs or the graph goes on without it."""

from collections.abc import Sequence, Set
from contextvars import ContextVar
from typing import Any

from langchain_core.messages import ToolMessage

from otelmw.adapters.base import Ending, RunCall, answered

#: Under the native form, which sees no run: the names of the tools that the graph runs itself.
NATIVE_TOOLS: ContextVar[Set[str] | None] = ContextVar("otelmw.langchain.tools", default=None)


class GraphRun(RunCall):
    #: The names of the tools that the graph is known to run itself.
    tools: Set[str]
    #: The tool calls in the latest reply.
    asked: Sequence[Any] = ()
    #: The IDs of the calls in those of its replies that name a tool which it lacks.
    with_unknown: frozenset[str] = frozenset()

    def expect_all(self, calls: list[Any], known: Set[str]) -> None:
        self.asked = calls
        if any(call["name"] not in self.tools for call in calls):
            self.with_unknown |= {call["id"] for call in calls}
        for call in calls:
            self.expect(call["id"] or "", call["name"], call["args"], known)

    def take_alike(self, call_id: str | None, name: str, arguments: object) -> str | None:
        """The ID of a tool call. A hand-written node may pass a model's arguments without it."""
        alike = (each for each in self.asked if (each["name"], each["args"]) == (name, arguments))
        if call_id is None and (call := next(alike, None)) is not None:
            call_id, self.asked = call["id"], [each for each in self.asked if each is not call]
        self.take(call_id)
        return call_id

    def fate(self, call_id: str, history: Sequence[Any]) -> Ending | None:
        if not any(call["id"] == call_id and call["name"] in self.tools for call in self.asked):
            return None  # structured output, which only looks like a tool call
        for message in reversed(history):
            if isinstance(message, ToolMessage) and message.tool_call_id == call_id:
                return answered(is_error=message.status == "error")
        return super().fate(call_id, history)

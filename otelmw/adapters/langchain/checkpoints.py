"""Answers the tool calls that a stopped run leaves in its thread, as providers insist on that."""

from __future__ import annotations

from collections.abc import Iterator
from time import monotonic
from typing import Any

from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.constants import END

from otelmw.core.context import AgentContext

_STOPPED = (
    "Error: the run was stopped before this call returned. "
    "The tool may have had its effect; check before calling it again."
)


def thread_id(graph: Any, config: Any) -> str | None:
    for source in (config, graph.config):
        if source and (found := source.get("configurable", source).get("thread_id")) is not None:
            return str(found)
    return None


def is_cut_short(run: AgentContext) -> bool:
    """Whether an abort or a timeout has stopped a graph that keeps checkpoints."""
    timed_out = run.deadline is not None and monotonic() >= run.deadline
    stopped = run.tree.abort is not None or timed_out
    return stopped and isinstance(run.native.checkpointer, BaseCheckpointSaver)


def mend(graph: Any, config: Any) -> None:
    if thread := _thread(graph, config):
        for update in _updates(graph.get_state(thread)):
            graph.update_state(thread, *update)


async def amend(graph: Any, config: Any) -> None:
    if thread := _thread(graph, config):
        for update in _updates(await graph.aget_state(thread)):
            await graph.aupdate_state(thread, *update)


def _thread(graph: Any, config: Any) -> dict[str, Any] | None:
    """The latest checkpoint, whichever one the run began from."""
    found = thread_id(graph, config)
    return None if found is None else {"configurable": {"thread_id": found}}


def _updates(state: Any) -> Iterator[tuple[Any, str]]:
    """(values, as_node) of each update that is needed."""
    if not state.tasks or not isinstance(state.values, dict):
        return
    yield None, END  # keeps the results of the tasks that finished, and drops the rest
    found = {key: _missing(value) for key, value in state.values.items() if isinstance(value, list)}
    if missing := {key: results for key, results in found.items() if results}:
        yield missing, state.tasks[0].name


def with_every_result(messages: list[Any]) -> list[Any]:
    """The messages, with an error result for each tool call that has none."""
    mended: list[Any] = []
    for message in messages:
        if not isinstance(message, ToolMessage):
            mended += _missing(mended)
        mended.append(message)
    return mended


def _missing(messages: list[Any]) -> list[ToolMessage]:
    """The results that the last reply still waits for."""
    answered = set()
    for message in reversed(messages):
        if isinstance(message, ToolMessage):
            answered.add(message.tool_call_id)
        elif isinstance(message, AIMessage):
            return [
                ToolMessage(_STOPPED, tool_call_id=call["id"], name=call["name"], status="error")
                for call in message.tool_calls
                if call["id"] not in answered
            ]
        else:
            break
    return []

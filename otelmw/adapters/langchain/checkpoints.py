"""Answers the tool calls that a stopped run leaves in its thread, as providers insist on that."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables.config import merge_configs, var_child_runnable_config
from langgraph.constants import END

# Where a subgraph with `checkpointer=True` keeps its state, in its parent's store.
_INHERITED = ("thread_id", "checkpoint_ns", "__pregel_checkpointer")
_STOPPED = (
    "Error: the run was stopped before this call returned. "
    "The tool may have had its effect; check before calling it again."
)


def thread_id(graph: Any, config: Any) -> str | None:
    for source in (config, graph.config):
        if source and (found := source.get("configurable", source).get("thread_id")) is not None:
            return str(found)
    return None


def close_open_calls(graph: Any, config: Any) -> None:
    with _apart(graph, config) as thread:
        for update in _updates(thread, thread and graph.get_state(thread)):
            graph.update_state(thread, *update)


async def aclose_open_calls(graph: Any, config: Any) -> None:
    with _apart(graph, config) as thread:
        for update in _updates(thread, thread and await graph.aget_state(thread)):
            await graph.aupdate_state(thread, *update)


@contextmanager
def _apart(graph: Any, config: Any) -> Iterator[dict[str, Any] | None]:
    """The address of the latest checkpoint, with no stopped run around it to inherit from."""
    merged = merge_configs(var_child_runnable_config.get(), graph.config, config)
    given = merged.get("configurable", {})
    keys = _INHERITED if graph.checkpointer is True else ("thread_id",)
    address = {key: given[key] for key in keys if key in given}
    token = var_child_runnable_config.set(None)
    try:
        yield {"configurable": address} if len(address) == len(keys) else None
    finally:
        var_child_runnable_config.reset(token)


def _updates(thread: Any, state: Any) -> Iterator[tuple[Any, str]]:
    """(values, as_node) of each update that is needed."""
    if not state or not state.tasks or not isinstance(state.values, dict):
        return
    if "checkpoint_ns" in thread["configurable"]:  # older releases resolve it only to read
        thread["configurable"]["checkpoint_ns"] = state.config["configurable"]["checkpoint_ns"]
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

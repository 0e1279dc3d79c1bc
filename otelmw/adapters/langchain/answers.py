"""Gives the text with which a middleware answers a call the form that the caller expects."""

from typing import Any
from uuid import uuid4

from langchain_core.messages import AIMessage, AIMessageChunk
from langgraph.types import GraphOutput

from otelmw.adapters.base import AgentContext


def as_output(run: AgentContext, answer: Any) -> Any:
    if not isinstance(answer, str) or "messages" not in run.native.channels:
        return answer
    state = {"messages": [AIMessage(answer)]}
    return GraphOutput(value=state) if run.options.get("version") == "v2" else state


def as_graph_chunk(run: AgentContext, answer: Any) -> Any:
    if not isinstance(answer, str):
        return answer
    state = {"messages": [AIMessage(answer)]}
    forms = {
        "messages": (_token(answer), {"langgraph_node": run.name}),
        "updates": {run.name: state},
        "values": state,
    }
    wanted = run.options.get("stream_mode") or run.native.stream_mode
    modes = [wanted] if isinstance(wanted, str) else wanted
    mode = next((each for each in forms if each in modes), modes[0])
    data = forms.get(mode, answer)
    if run.options.get("version") == "v2":
        return {"type": mode, "ns": (), "data": data, "interrupts": ()}
    labels: list[object] = [()] if run.options.get("subgraphs") else []
    labels += [] if isinstance(wanted, str) else [mode]
    return (*labels, data) if labels else data


def as_event(run: AgentContext, answer: Any) -> Any:
    if not isinstance(answer, str):
        return answer
    return {
        "event": "on_chat_model_stream",
        "data": {"chunk": _token(answer)},
        "name": run.name,
        "run_id": str(uuid4()),
        "parent_ids": [],
        "tags": [],
        "metadata": {},
    }


def _token(text: str) -> AIMessageChunk:
    return AIMessageChunk(content=text, chunk_position="last")

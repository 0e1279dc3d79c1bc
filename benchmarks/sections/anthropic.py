"""The `anthropic` client, beside its built-in tracing."""

import json
from collections.abc import Callable, Iterator
from typing import Any

import anthropic

from benchmarks.clients import Library
from benchmarks.export import PEERS
from benchmarks.harness import (
    Case,
    Comparison,
    Repeat,
    peer,
)
from benchmarks.workload import MESSAGES

_MODEL = "claude-haiku-4-5"
_REPLY = {
    "id": "msg_1",
    "type": "message",
    "role": "assistant",
    "model": _MODEL,
    "content": [{"type": "text", "text": "Done."}],
    "stop_reason": "end_turn",
    "usage": {"input_tokens": 100, "output_tokens": 20},
}


def _event(kind: str, **fields: Any) -> str:
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"


def _events(chunks: int) -> list[str]:
    return [
        _event("message_start", message={**_REPLY, "content": [], "stop_reason": None}),
        _event("content_block_start", index=0, content_block={"type": "text", "text": ""}),
        _event("content_block_delta", index=0, delta={"type": "text_delta", "text": "a"}) * chunks,
        _event("content_block_stop", index=0),
        _event("message_delta", delta={"stop_reason": "end_turn"}, usage={"output_tokens": 20}),
        _event("message_stop"),
    ]


def _create(client: Any, stream: bool) -> Any:
    return client.messages.create(model=_MODEL, max_tokens=100, messages=MESSAGES, stream=stream)


def _built_in(work: Callable[..., Repeat]) -> Case:
    return peer(work(open_telemetry={"tracer_provider": PEERS}), 1)


def comparisons(peers: bool) -> Iterator[Comparison]:
    clients = anthropic.Anthropic, anthropic.AsyncAnthropic
    library = Library("anthropic", clients, _create, _REPLY, _events, {"open_telemetry": False})
    return library.comparisons({"built-in": _built_in})

"""The `openai` client, beside opentelemetry-instrumentation-openai-v2."""

import json
from collections.abc import Iterator
from typing import Any

import openai
from openai.resources.chat import AsyncCompletions, Completions

from benchmarks.clients import Library, Peer
from benchmarks.harness import (
    Comparison,
    peer,
)
from benchmarks.hosts import instrumented
from benchmarks.workload import MESSAGES, REPLY


def _events(chunks: int) -> Iterator[str]:
    text: dict[str, Any] = {"choices": [{"index": 0, "delta": {"content": "a"}}]}
    stop: dict[str, Any] = {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}
    usage = {"choices": [], "usage": REPLY["usage"]}
    for part in [text] * chunks + [stop, usage]:
        yield f"data: {json.dumps({'id': REPLY['id'], 'model': REPLY['model'], **part})}\n\n"
    yield "data: [DONE]\n\n"


def _create(client: Any, stream: bool) -> Any:
    return client.chat.completions.create(model="gpt-4o", messages=MESSAGES, stream=stream)


def _peer() -> Peer:
    from opentelemetry.instrumentation.openai_v2 import OpenAIInstrumentor

    methods = (Completions, "create"), (AsyncCompletions, "create")
    setting = instrumented(OpenAIInstrumentor(), methods)
    return lambda work: peer(work(), 1, setting)


OPENAI = Library("openai", (openai.OpenAI, openai.AsyncOpenAI), _create, REPLY, _events, {})


def comparisons(peers: bool) -> Iterator[Comparison]:
    return OPENAI.comparisons({"openai-v2": _peer()} if peers else {})

"""W inside Strands, beside its built-in tracing."""

from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

from strands import Agent, tool
from strands.agent.conversation_manager import NullConversationManager
from strands.models import Model
from strands.telemetry import EventLoopMetrics, tracer

import otelmw
from benchmarks.growth import Script, growth_in
from benchmarks.harness import (
    Case,
    Comparison,
    awaited,
    bare,
    peer,
)
from benchmarks.hosts import compare, floor_call
from benchmarks.workload import SPANS

_OWN_SPANS = 11  # it also traces each turn of its loop


def _events(script: Script) -> Iterator[dict[str, Any]]:
    yield {"messageStart": {"role": "assistant"}}
    for call_id in (calls := script.next_calls()):
        call = {"name": "get_invoice", "toolUseId": call_id}
        yield {"contentBlockStart": {"start": {"toolUse": call}}}
        yield {"contentBlockDelta": {"delta": {"toolUse": {"input": script.arguments_text}}}}
        yield {"contentBlockStop": {}}
    if not calls:
        yield {"contentBlockDelta": {"delta": {"text": "Done."}}}
        yield {"contentBlockStop": {}}
    yield {"messageStop": {"stopReason": "tool_use" if calls else "end_turn"}}
    usage = {"inputTokens": 100, "outputTokens": 20, "totalTokens": 120}
    yield {"metadata": {"usage": usage, "metrics": {"latencyMs": 1}}}


class _Model(Model):
    def __init__(self, script: Script) -> None:
        self.script, self.config = script, {"model_id": "gpt-4o"}

    def get_config(self) -> dict[str, str]:
        return self.config

    def update_config(self, **config: Any) -> None: ...

    def structured_output(self, *args: Any, **options: Any) -> Any: ...

    async def stream(self, *args: Any, **options: Any) -> AsyncIterator[Any]:
        floor_call("model")
        events = list(_events(self.script))
        for event in events:
            yield event


def _untraced() -> AbstractContextManager[object]:
    """What STRANDS_OTEL_DISABLED does, though Strands reads that only once."""
    return patch.object(tracer.get_tracer(), "tracer", tracer._PassthroughTracer())


def _case(script: Script, wrapped: bool) -> Case:
    agent = Agent(
        _Model(script),
        name="finance",
        tools=[tool(each) for each in script.tools],
        callback_handler=None,
        conversation_manager=NullConversationManager(),
    )
    if wrapped:
        otelmw.Pipeline().wrap(agent)
    question, *earlier = script.messages

    async def run() -> None:
        agent.messages = [{"role": "user", "content": [{"text": text}]} for text in earlier]
        agent.event_loop_metrics = EventLoopMetrics()
        floor_call("run")
        await agent.invoke_async(question)

    return Case(awaited(run), SPANS) if wrapped else bare(awaited(run), _untraced)


def comparisons(peers: bool) -> Iterator[Comparison]:
    plain = _case(Script(), False)
    built_in = peer(plain.repeat, _OWN_SPANS)
    yield compare("Strands", plain, _case(Script(), True), {"built-in": built_in})
    yield from growth_in("Strands", _case)

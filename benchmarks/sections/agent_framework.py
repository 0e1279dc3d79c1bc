"""W inside Microsoft Agent Framework, beside its built-in instrumentation."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import agent_framework as af
from agent_framework.observability import OBSERVABILITY_SETTINGS, ChatTelemetryLayer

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


class _Replies(af.BaseChatClient[Any]):
    OTEL_PROVIDER_NAME = "openai"
    model = "gpt-4o"
    script: Script

    async def _inner_get_response(self, **request: Any) -> Any:
        arguments = self.script.arguments_text
        floor_call("model")
        calls = [
            af.Content.from_function_call(call_id, "get_invoice", arguments=arguments)
            for call_id in self.script.next_calls()
        ]
        return af.ChatResponse(
            messages=af.Message("assistant", calls or ["Done."]),
            model="gpt-4o-2024-08-06",
            response_id="chatcmpl-1",
            finish_reason="stop",
            usage_details={"input_token_count": 100, "output_token_count": 20},
        )


class _Model(
    af.FunctionInvocationLayer[Any], af.ChatMiddlewareLayer[Any], ChatTelemetryLayer[Any], _Replies
):
    pass


@contextmanager
def _untraced() -> Iterator[None]:
    OBSERVABILITY_SETTINGS.enable_instrumentation = False
    yield
    OBSERVABILITY_SETTINGS.enable_instrumentation = True


def _case(script: Script, wrapped: bool) -> Case:
    model = _Model()
    model.script = script
    agent = af.Agent(model, name="finance", tools=script.tools)
    if wrapped:
        otelmw.Pipeline().wrap(agent)

    async def run() -> None:
        floor_call("run")
        await agent.run(script.messages)

    return Case(awaited(run), SPANS) if wrapped else bare(awaited(run), _untraced)


def comparisons(peers: bool) -> Iterator[Comparison]:
    plain = _case(Script(), False)
    built_in = peer(plain.repeat, SPANS)
    ours = _case(Script(), True)
    yield compare("Agent Framework", plain, ours, {"built-in": built_in})
    title = "Agent Framework, its own tracing off"
    yield compare(title, plain, replace(ours, setting=_untraced), {"built-in": built_in})
    yield from growth_in("Agent Framework", _case)

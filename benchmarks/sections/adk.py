"""W inside Google's ADK, beside its built-in tracing."""

from collections.abc import AsyncGenerator, Iterator
from typing import Any

from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm
from google.adk.models.llm_response import LlmResponse
from google.adk.runners import InMemoryRunner
from google.genai import types

from benchmarks.growth import Script, growth_in
from benchmarks.harness import Case, awaited
from benchmarks.hosts import SINK, compare, floor_span, install_provider, no_provider
from benchmarks.tables import Comparison
from benchmarks.workload import SPANS

_OWN_SPANS = 11  # it also traces the runner and each group of tool calls


class _Model(BaseLlm):
    script: Any

    async def generate_content_async(
        self, llm_request: Any, stream: bool = False
    ) -> AsyncGenerator[LlmResponse, None]:
        call = {"name": "get_invoice", "args": self.script.arguments}
        with floor_span("chat"):
            calls: list[Any] = [{"function_call": call} for _ in self.script.next_calls()]
            content = {"role": "model", "parts": calls or [{"text": "Done."}]}
            usage = {"prompt_token_count": 100, "candidates_token_count": 20}
        yield LlmResponse.model_validate({"content": content, "usage_metadata": usage})


def _case(script: Script, wrapped: bool) -> Case:
    model = _Model(model="gpt-4o", script=script)
    runner: Any = InMemoryRunner(LlmAgent(name="finance", model=model, tools=[*script.tools]))
    runner.auto_create_session = True
    if wrapped:
        runner = SINK.pipeline().wrap(runner)
    message = types.Content(role="user", parts=[types.Part(text=text) for text in script.messages])

    async def run() -> None:
        runner.session_service.sessions.clear()
        with floor_span("invoke_agent"):
            async for _ in runner.run_async(user_id="u1", session_id="s1", new_message=message):
                pass

    return Case(awaited(run), SINK, SPANS) if wrapped else Case(awaited(run), SINK, 0, no_provider)


def comparisons(peers: bool) -> Iterator[Comparison]:
    install_provider()
    bare = _case(Script(), False)
    built_in = Case(bare.repeat, SINK, _OWN_SPANS)
    yield compare(bare, {"ADK": _case(Script(), True)}, {"built-in": built_in})
    yield from growth_in("ADK", _case)

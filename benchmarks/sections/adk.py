"""W inside Google's ADK, beside its built-in tracing."""

from collections.abc import AsyncGenerator, Iterator
from typing import Any

from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm
from google.adk.models.llm_response import LlmResponse
from google.adk.runners import InMemoryRunner
from google.genai import types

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

_OWN_SPANS = 11  # it also traces the runner and each group of tool calls


class _Model(BaseLlm):
    script: Any

    async def generate_content_async(
        self, llm_request: Any, stream: bool = False
    ) -> AsyncGenerator[LlmResponse, None]:
        call = {"name": "get_invoice", "args": self.script.arguments}
        floor_call("model")
        calls: list[Any] = [{"function_call": call} for _ in self.script.next_calls()]
        content = {"role": "model", "parts": calls or [{"text": "Done."}]}
        usage = {"prompt_token_count": 100, "candidates_token_count": 20}
        yield LlmResponse.model_validate({"content": content, "usage_metadata": usage})


def _case(script: Script, wrapped: bool) -> Case:
    model = _Model(model="gpt-4o", script=script)
    runner: Any = InMemoryRunner(LlmAgent(name="finance", model=model, tools=[*script.tools]))
    runner.auto_create_session = True
    if wrapped:
        runner = otelmw.Pipeline().wrap(runner)
    message = types.Content(role="user", parts=[types.Part(text=text) for text in script.messages])

    async def run() -> None:
        runner.session_service.sessions.clear()
        floor_call("run")
        async for _ in runner.run_async(user_id="u1", session_id="s1", new_message=message):
            pass

    return Case(awaited(run), SPANS) if wrapped else bare(awaited(run))


def comparisons(peers: bool) -> Iterator[Comparison]:
    plain = _case(Script(), False)
    yield compare("ADK", plain, _case(Script(), True), {"built-in": peer(plain.repeat, _OWN_SPANS)})
    yield from growth_in("ADK", _case)

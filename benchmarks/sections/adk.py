"""W inside Google's ADK, beside its built-in tracing."""

from collections.abc import AsyncGenerator, Iterator
from typing import Any

from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner
from google.genai import types

from benchmarks.harness import Case, Repeat, awaited
from benchmarks.hosts import SINK, compare, floor_span, install_provider, no_provider
from benchmarks.tables import Comparison
from benchmarks.workload import QUESTION, SPANS

_OWN_SPANS = 11


class _Model(BaseLlm):
    async def generate_content_async(
        self, llm_request: Any, stream: bool = False
    ) -> AsyncGenerator[LlmResponse, None]:
        with floor_span("chat"):
            call = {"name": "get_invoice", "args": {"invoice_id": "17"}}
            is_last = len(llm_request.contents) >= 5
            parts = [{"text": "Done."}] if is_last else [{"function_call": call}] * 2
            usage = {"prompt_token_count": 100, "candidates_token_count": 20}
            reply = {"content": {"role": "model", "parts": parts}, "usage_metadata": usage}
        yield LlmResponse.model_validate(reply)


async def get_invoice(invoice_id: str) -> str:
    with floor_span("execute_tool"):
        return "paid"


def _work(wrapped: bool) -> Repeat:
    agent = LlmAgent(name="finance", model=_Model(model="gpt-4o"), tools=[get_invoice])
    runner: Any = InMemoryRunner(agent)
    runner.auto_create_session = True
    if wrapped:
        runner = SINK.pipeline().wrap(runner)
    message = types.Content(role="user", parts=[types.Part(text=QUESTION)])

    async def run() -> None:
        runner.session_service.sessions.clear()
        with floor_span("invoke_agent"):
            async for _ in runner.run_async(user_id="u1", session_id="s1", new_message=message):
                pass

    return awaited(run)


def comparisons(peers: bool) -> Iterator[Comparison]:
    install_provider()
    yield compare(
        Case(_work(False), SINK, 0, no_provider),
        {"ADK": Case(_work(True), SINK, SPANS)},
        {"built-in": Case(_work(False), SINK, _OWN_SPANS)},
    )

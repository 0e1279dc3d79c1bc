"""W inside LangChain, beside opentelemetry-instrumentation-langchain."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from langchain.agents import create_agent
from langchain_core.callbacks import BaseCallbackManager
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import StructuredTool
from langgraph.pregel import Pregel

from benchmarks.harness import Case, awaited, repeated
from benchmarks.hosts import SINK, Setting, compare, floor_span, instrumented
from benchmarks.tables import Comparison
from benchmarks.workload import QUESTION, SPANS

_PEER_SPANS = 16  # it also traces each step of the graph


class _Model(BaseChatModel):
    model: str = "gpt-4o"
    _llm_type = "scripted"

    def bind_tools(self, *tools: Any, **options: Any) -> Any:
        return self

    def _get_ls_params(self, *args: Any, **options: Any) -> Any:
        return {**super()._get_ls_params(*args, **options), "ls_provider": "openai"}

    def _generate(self, messages: list[Any], *args: Any, **options: Any) -> ChatResult:
        turn, call = len(messages) // 3, {"name": "get_invoice", "args": {"invoice_id": "17"}}
        with floor_span("chat"):
            calls = [{**call, "id": f"c{turn}{n}"} for n in range(2 if turn < 2 else 0)]
            usage = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120}
            message = AIMessage("Done.", tool_calls=calls, usage_metadata=usage)
            return ChatResult(generations=[ChatGeneration(message=message)])

    async def _agenerate(self, messages: list[Any], *args: Any, **options: Any) -> ChatResult:
        return self._generate(messages)


def get_invoice(invoice_id: str) -> None:
    with floor_span("execute_tool"):
        pass


async def _get_invoice_async(invoice_id: str) -> None:
    get_invoice(invoice_id)


def _case(is_async: bool, wrapped: bool = False) -> Case:
    tool = StructuredTool.from_function(get_invoice, _get_invoice_async, description="An invoice.")
    agent: Any = create_agent(_Model(), [tool], name="finance")
    if wrapped:
        agent = SINK.pipeline().wrap(agent)

    def run() -> None:
        with floor_span("invoke_agent"):
            agent.invoke({"messages": [QUESTION]})

    async def run_async() -> None:
        with floor_span("invoke_agent"):
            await agent.ainvoke({"messages": [QUESTION]})

    return Case(awaited(run_async) if is_async else repeated(run), SINK, SPANS * wrapped)


def _instrumented() -> Setting:
    from opentelemetry.instrumentation.langchain import LangchainInstrumentor

    methods = (BaseCallbackManager, "__init__"), (Pregel, "stream"), (Pregel, "astream")
    return instrumented(LangchainInstrumentor(), methods)


def comparisons(peers: bool) -> Iterator[Comparison]:
    settings = {"OpenLLMetry": _instrumented()} if peers else {}
    for is_async, mode in ((False, "sync"), (True, "async")):
        bare = _case(is_async)
        yield compare(
            bare,
            {f"LangChain, {mode}": _case(is_async, wrapped=True)},
            {name: replace(bare, spans=_PEER_SPANS, setting=on) for name, on in settings.items()},
        )

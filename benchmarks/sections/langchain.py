"""W inside LangChain, beside opentelemetry-instrumentation-langchain."""

from collections.abc import Iterator
from typing import Any

from langchain.agents import create_agent
from langchain_core.callbacks import BaseCallbackManager
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import StructuredTool
from langgraph.pregel import Pregel

import otelmw
from benchmarks.growth import Script, growth_in
from benchmarks.harness import (
    Case,
    Comparison,
    Setting,
    awaited,
    bare,
    peer,
    repeated,
)
from benchmarks.hosts import compare, floor_call, instrumented
from benchmarks.workload import SPANS

_PEER_SPANS = 16  # it also traces each step of the graph


class _Model(BaseChatModel):
    model: str = "gpt-4o"
    script: Script
    _llm_type = "scripted"

    def bind_tools(self, *tools: Any, **options: Any) -> Any:
        return self

    def _get_ls_params(self, *args: Any, **options: Any) -> Any:
        return {**super()._get_ls_params(*args, **options), "ls_provider": "openai"}

    def _generate(self, *args: Any, **options: Any) -> ChatResult:
        call = {"name": "get_invoice", "args": self.script.arguments}
        floor_call("model")
        calls = [{**call, "id": each} for each in self.script.next_calls()]
        usage = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120}
        message = AIMessage("Done.", tool_calls=calls, usage_metadata=usage)
        return ChatResult(generations=[ChatGeneration(message=message)])

    async def _agenerate(self, *args: Any, **options: Any) -> ChatResult:
        return self._generate()


def _blocking(**arguments: Any) -> str:
    floor_call("tool")
    return "paid"


def _case(script: Script, wrapped: bool, is_async: bool = True) -> Case:
    tools = [StructuredTool.from_function(coroutine=each) for each in script.tools]
    tools[0].func = _blocking
    agent: Any = create_agent(_Model(script=script), tools, name="finance")
    if wrapped:
        agent = otelmw.Pipeline().wrap(agent)

    def run() -> None:
        floor_call("run")
        agent.invoke({"messages": script.messages})

    async def run_async() -> None:
        floor_call("run")
        await agent.ainvoke({"messages": script.messages})

    repeat = awaited(run_async) if is_async else repeated(run)
    return Case(repeat, SPANS) if wrapped else bare(repeat)


def _instrumented() -> Setting:
    from opentelemetry.instrumentation.langchain import LangchainInstrumentor

    methods = (BaseCallbackManager, "__init__"), (Pregel, "stream"), (Pregel, "astream")
    return instrumented(LangchainInstrumentor(), methods)


def comparisons(peers: bool) -> Iterator[Comparison]:
    settings = {"OpenLLMetry": _instrumented()} if peers else {}
    for is_async, mode in ((False, "sync"), (True, "async")):
        plain, ours = (_case(Script(), wrapped, is_async) for wrapped in (False, True))
        theirs = {name: peer(plain.repeat, _PEER_SPANS, on) for name, on in settings.items()}
        yield compare(f"LangChain, {mode}", plain, ours, theirs)
    yield from growth_in("LangChain", _case)

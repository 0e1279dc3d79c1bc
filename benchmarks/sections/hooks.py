"""What a hook adds to a call that no pipeline guards.

Each case is a host's real hook on a real object, around a method that does nothing: the host's own
work would drown a microsecond. These are the hooks that do most to look for an object's pipeline.
"""

from collections.abc import Iterator
from statistics import median
from types import SimpleNamespace
from typing import Any

import otelmw
from benchmarks.harness import (
    Case,
    Comparison,
    Timings,
    added,
    bare,
    repeated,
)
from benchmarks.tables import Row, figure, row, verdict
from otelmw.adapters.base.patching import Hook, hooks_on

_TARGET_MICROSECONDS = 2


def _entries() -> dict[str, tuple[Any, str, tuple[Any, ...]]]:
    """(object, method, arguments) by title."""
    from concurrent.futures import ThreadPoolExecutor

    import agent_framework
    import agents
    import openai
    import pydantic_ai
    import strands
    from agent_framework.openai import OpenAIChatCompletionClient
    from google.adk.agents import LlmAgent
    from google.adk.runners import InMemoryRunner
    from langgraph.graph import START, MessagesState, StateGraph
    from mcp.server.mcpserver import MCPServer
    from strands.hooks import HookRegistry
    from strands.models.openai import OpenAIModel

    clerk = LlmAgent(name="clerk")
    runner = InMemoryRunner(LlmAgent(name="finance", sub_agents=[clerk]))
    graph = StateGraph(MessagesState).add_node("think", _nothing).add_edge(START, "think").compile()
    chat = OpenAIChatCompletionClient("gpt-4o", api_key="unused")
    event = SimpleNamespace(agent=strands.Agent(OpenAIModel(model_id="gpt-4o")))
    return {
        "ADK runner": (runner, "run_async", ()),
        "ADK sub-agent": (clerk, "run_async", ()),
        "Agent Framework": (agent_framework.Agent(chat), "run", ()),
        "LangGraph": (graph, "invoke", ()),
        "MCP server": (MCPServer("books"), "call_tool", ()),
        "`openai`": (openai.OpenAI(api_key="unused"), "request", ()),
        "OpenAI Agents SDK": (agents.Runner, "run", ()),
        "Pydantic AI": (pydantic_ai.Agent(), "run", ()),
        "Strands": (HookRegistry(), "invoke_callbacks_async", (event,)),
        "`ThreadPoolExecutor`": (ThreadPoolExecutor(), "submit", ()),
    }


def _nothing(*args: object) -> None: ...


def _case(method: Any, owner: object, arguments: tuple[Any, ...]) -> Case:
    return bare(repeated(lambda: method.__get__(owner)(*arguments)))


def comparisons(peers: bool) -> Iterator[Comparison]:
    cases = {"bare": _case(_nothing, otelmw.Pipeline(), ())}
    for title, (owner, name, arguments) in _entries().items():
        real = next(hooks_on(owner if isinstance(owner, type) else type(owner), name))
        cases[title] = _case(Hook(_nothing, real._self_wrapper), owner, arguments)
    yield Comparison(cases, _rows, seconds=4, turn_seconds=0.02)


def _rows(timings: Timings) -> Iterator[Row]:
    for name in list(timings)[1:]:
        cost = median(added(timings, name))
        yield row("Idle hooks", name, figure(cost), verdict(cost <= _TARGET_MICROSECONDS))

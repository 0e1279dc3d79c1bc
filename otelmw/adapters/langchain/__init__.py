"""LangChain and LangGraph: compiled graphs, guarded in place."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

from otelmw.adapters.binding import Binding
from otelmw.adapters.coverage import Seam
from otelmw.adapters.langchain import backstop, requests, runs, structure


def supports(target: object) -> bool:
    return isinstance(target, Pregel)


def seams(target: Any) -> Iterator[Seam]:
    found = (seam for each in structure.members(target) for seam in structure.seams(*each))
    return iter(dict.fromkeys(found))


def wrap(target: Any, binding: Binding) -> Any:
    binding.claim(target)
    for member, _ in structure.members(target):
        if isinstance(member, Pregel):
            runs.guard(member)
        elif isinstance(member, ToolNode):
            requests.watch(member)
        else:
            backstop.guard(member)
    return target


def native(binding: Binding) -> list[Any]:
    """For `create_agent(middleware=...)`."""
    from otelmw.adapters.langchain.middleware import PipelineMiddleware

    return [PipelineMiddleware(binding)]

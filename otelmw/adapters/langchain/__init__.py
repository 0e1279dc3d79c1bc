"""LangChain and LangGraph: compiled graphs, guarded in place."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

from langgraph.pregel import Pregel

from otelmw.adapters.binding import Binding
from otelmw.adapters.coverage import Seam
from otelmw.adapters.langchain import middleware, models, runs, structure, tools


def supports(target: object) -> bool:
    return isinstance(target, Pregel)


def seams(target: Any) -> Iterator[Seam]:
    return iter(dict.fromkeys(structure.seams(target)))


def wrap(target: Any, binding: Binding) -> Any:
    _install()
    binding.claim(target)
    return target


def native(binding: Binding) -> list[Any]:
    """For `create_agent(middleware=...)`."""
    _install()
    return [middleware.marking(binding)]


@functools.cache
def _install() -> None:
    for layer in (runs, models, tools):
        layer.install()

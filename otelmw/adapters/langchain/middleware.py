"""The form for `create_agent(middleware=...)`. It only marks the graph, which is then wrapped.

Middleware hooks cannot span a run, and LangChain adds thread hops around each of them.
"""

from typing import Annotated, Any, NotRequired, TypedDict
from uuid import uuid4

from langgraph.channels import UntrackedValue

from otelmw.adapters.binding import Binding


class Mark(UntrackedValue[None]):
    """A private state channel that nothing writes to."""

    binding: Binding


def marking(binding: Binding) -> Any:
    from langchain.agents.middleware.types import AgentMiddleware, PrivateStateAttr

    mark, name = Mark(type(None)), f"otelmw_{uuid4().hex}"
    mark.binding = binding
    fields = {name: NotRequired[Annotated[None, mark, PrivateStateAttr]]}
    state = TypedDict("MarkedState", fields)  # type: ignore[misc]
    return type("Pipeline", (AgentMiddleware,), {"name": name, "state_schema": state})()


def marks(graph: Any) -> list[Binding]:
    """The bindings that a graph's middleware has left on it, outermost first."""
    return [each.binding for each in graph.channels.values() if isinstance(each, Mark)]

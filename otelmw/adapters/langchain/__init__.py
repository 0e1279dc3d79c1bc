"""LangGraph's compiled graphs, which is what `create_agent` returns.

`invoke` reads the graph's own `stream`, and the event streams read `astream`, so whichever the
caller uses is the run. Nodes run in tasks or a thread pool, and their models and tools are hooked
by `langchain_core`. Error handlers and retry policies let only a `GraphBubbleUp` through, which
carries our signals. A callback tells the run of an interrupt, and stops nodes after an abort.
"""

from otelmw.adapters.base import EntryPoint

_GRAPH = "langgraph.pregel.main:Pregel"
ENTRY_POINTS = (
    EntryPoint(f"{_GRAPH}.invoke", ".runs:invoke", "agent"),
    EntryPoint(f"{_GRAPH}.ainvoke", ".runs:ainvoke", "agent"),
    EntryPoint(f"{_GRAPH}.stream", ".runs:stream", "agent", is_inner=True),
    EntryPoint(f"{_GRAPH}.astream", ".runs:astream", "agent", is_inner=True),
    EntryPoint(f"{_GRAPH}.astream_events", ".runs:astream_events", "agent"),
    EntryPoint(f"{_GRAPH}.copy", ".wrapping:copied"),
    EntryPoint("langgraph.prebuilt.tool_node:ToolNode._validate_tool_call", ".runs:note_unknown"),
)
PRIVATE_NAMES = {
    "_validate_tool_call": "where a tool node turns down a name that it does not know",
    "_get_ls_params": "a model's name",
    "__pregel_checkpointer": "where a subgraph keeps its state",
}
TWIN_SPANS = ()

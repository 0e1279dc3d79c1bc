"""LangChain's chat models and tools, in a graph or outside any.

Every way to call a chat model ends in `_generate_with_cache`, which sends any tokens to callbacks,
or in `_stream`, which its caller reads. Every way to call a tool ends in `run`, which parses the
input with `_to_args_and_kwargs` and hands the result to `_run`. The hook on the first puts off the
parsing and passes the call on in its place, and the hook on the second runs that call. So both
layers are inside LangChain's middleware, and callbacks see only what ours lets out.
"""

from typing import Any
from weakref import WeakValueDictionary

from otelmw.adapters.base import EntryPoint

#: Each tool that exists, since a model is shown only its description.
TOOLS: WeakValueDictionary[int, Any] = WeakValueDictionary()


def _note_tool(tool: Any, initialise: Any, /, *args: Any, **fields: Any) -> None:
    initialise(*args, **fields)
    TOOLS[id(tool)] = tool


_MODEL = "langchain_core.language_models.chat_models:BaseChatModel"
_LLM = "langchain_core.language_models.llms:BaseLLM"
_TOOL = "langchain_core.tools.base:BaseTool"
ENTRY_POINTS = (
    EntryPoint(f"{_MODEL}._generate_with_cache", ".models:generate", "model", is_inner=True),
    EntryPoint(f"{_MODEL}._agenerate_with_cache", ".models:agenerate", "model", is_inner=True),
    EntryPoint(f"{_MODEL}._stream", ".models:stream", "model", is_inner=True),
    EntryPoint(f"{_MODEL}._astream", ".models:astream", "model", is_inner=True),
    EntryPoint(f"{_MODEL}._iter_v2_events", ".models:events", "model", True, "class"),
    EntryPoint(f"{_MODEL}._aiter_v2_events", ".models:events", "model", True, "class"),
    *(
        EntryPoint(f"{_LLM}.{name}", ".models:complete", "model", hooked_on="class")
        for name in ("generate", "agenerate", "stream", "astream")
    ),
    EntryPoint(f"{_TOOL}.__init__", _note_tool, hooked_on="class"),
    EntryPoint(f"{_TOOL}._to_args_and_kwargs", ".tools:parse", "tool"),
    EntryPoint(f"{_TOOL}._run", ".tools:run"),
    EntryPoint(f"{_TOOL}._arun", ".tools:arun"),
    *(
        EntryPoint(f"{_TOOL}.{name}", ".tools:override", "tool", hooked_on="subclasses")
        for name in ("invoke", "ainvoke", "run", "arun")
    ),
)
PRIVATE_NAMES = {
    "_generate_with_cache _agenerate_with_cache": "the one step of each whole reply",
    "_stream _astream _run _arun": "the methods that each model and tool implements",
    "_iter_v2_events _aiter_v2_events _raise_if_finish_event_incomplete": "guard event streams",
    "_get_ls_params _should_stream": "name a call, and tell how it is sent",
    "_to_args_and_kwargs _injected_args_keys": "show middleware the model's own arguments",
}
TWIN_SPANS = ()

"""Hands each agent, client and server that a program makes to `wrap`, as soon as it is made."""

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from wrapt import register_post_import_hook

Wrap = Callable[[Any], Any]


def _instances(module: ModuleType, name: str, wrap: Wrap) -> None:
    """After the outermost `__init__`, since a subclass goes on after its base's has returned."""
    base = getattr(module, name)
    construct_subclass = vars(base).get("__init_subclass__")

    def hook(kind: Any) -> None:
        initialise = kind.__init__

        @functools.wraps(initialise)
        def initialise_and_wrap(self: Any, *args: Any, **kwargs: Any) -> None:
            initialise(self, *args, **kwargs)
            if type(self) is kind:
                wrap(self)

        kind.__init__ = initialise_and_wrap
        for subclass in type.__subclasses__(kind):
            hook(subclass)

    def hook_subclass(kind: Any, /, **options: Any) -> None:
        if construct_subclass is None:
            super(base, kind).__init_subclass__(**options)
        else:
            construct_subclass.__func__(kind, **options)
        hook(kind)

    hook(base)
    base.__init_subclass__ = classmethod(hook_subclass)


def _results(module: ModuleType, name: str, wrap: Wrap) -> None:
    kind, method = name.split(".")
    make = getattr(getattr(module, kind), method)

    @functools.wraps(make)
    def make_and_wrap(*args: Any, **kwargs: Any) -> Any:
        return wrap(make(*args, **kwargs))

    setattr(getattr(module, kind), method, make_and_wrap)


def _replaced(module: ModuleType, name: str, wrap: Wrap) -> None:
    original = getattr(module, name)
    wrapped = wrap(original)
    for holder in (module, sys.modules[original.__module__]):
        setattr(holder, name, wrapped)


_MAKERS = (
    ("openai", "OpenAI", _instances),
    ("openai", "AsyncOpenAI", _instances),
    ("anthropic._base_client", "SyncAPIClient", _instances),
    ("anthropic._base_client", "AsyncAPIClient", _instances),
    ("agent_framework", "Agent", _instances),
    ("agent_framework", "WorkflowBuilder.build", _results),
    ("langgraph.graph.state", "StateGraph.compile", _results),
    ("langgraph.func", "entrypoint.__call__", _results),
    ("pydantic_ai", "Agent", _instances),
    ("agents", "Runner", _replaced),
    ("google.adk.runners", "Runner", _instances),
    ("strands", "Agent", _instances),
    ("strands.multiagent.base", "MultiAgentBase", _instances),
    ("fastmcp.server.server", "FastMCP", _instances),
    ("fastmcp.client.client", "Client", _instances),
    ("mcp.client.client", "Client", _instances),
    ("mcp.server.mcpserver", "MCPServer", _instances),
    ("mcp.client.session", "ClientSession", _instances),
)


def wrap_everything(wrap: Wrap, on_failure: Callable[[Exception], None]) -> None:
    """Hook each host when, and only if, the program imports it."""
    for module, name, hook in _MAKERS:

        def on_import(loaded: ModuleType, name: str = name, hook: Any = hook) -> None:
            # A program's own package may be called `agents`, and is none of our business.
            if hook is _replaced and not hasattr(loaded, "RunConfig"):
                return
            try:
                hook(loaded, name, wrap)
            except AttributeError as error:  # a version of the host that we do not know
                on_failure(error)

        register_post_import_hook(on_import, module)

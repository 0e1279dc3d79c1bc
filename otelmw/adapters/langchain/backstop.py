"""A callback in each guarded run, for the models and tools that `wrap` could not find."""

from __future__ import annotations

import inspect
from typing import Any

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.language_models import BaseChatModel
from langchain_core.tools import BaseTool
from langgraph.callbacks import GraphCallbackHandler

from otelmw.adapters.coverage import Seam
from otelmw.adapters.langchain import hooks, models, structure, tools
from otelmw.adapters.langchain.scope import Escape, active_scope
from otelmw.adapters.model_calls import open_model_call
from otelmw.core import onion
from otelmw.core.context import Context
from otelmw.core.request import CURRENT
from otelmw.tools.calls import requested_call

_UNSEEN = "it was announced by something other than a chat model or a tool"
_MAX_FRAMES = 12


def guard(member: object) -> None:
    if hooks.is_hooked(member):
        return
    if isinstance(member, BaseChatModel):
        models.guard(member)
    elif isinstance(member, BaseTool):
        tools.guard(member)


class _Backstop(GraphCallbackHandler):
    """Hooks a model or tool as it announces a call, which is in time for that very call."""

    raise_error = run_inline = True

    def on_chat_model_start(self, *args: Any, metadata: Any = None, **kwargs: Any) -> None:
        if active_scope() is not None and not _guard_announcer(BaseChatModel):
            self.on_llm_start(metadata=metadata)

    def on_llm_start(self, *args: Any, metadata: Any = None, **kwargs: Any) -> None:
        if scope := active_scope():
            name, provider = map((metadata or {}).get, ("ls_model_name", "ls_provider"))
            ctx = open_model_call(scope.binding.plan, name, provider, None, {})
            _refuse_if_gap(scope.binding, ctx, structure.plain_model(ctx.name))

    def on_tool_start(self, serialized: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        if (scope := active_scope()) and not _guard_announcer(BaseTool):
            ctx = requested_call(scope.binding.plan, serialized.get("name", "unknown"), None)
            _refuse_if_gap(scope.binding, ctx, Seam("tool", ctx.name, frozenset(), _UNSEEN))

    @property
    def ignore_chain(self) -> bool:
        return (ctx := CURRENT.get()) is None or ctx.tree.abort is None

    def on_chain_start(self, *args: Any, **kwargs: Any) -> None:
        """No node starts after an abort, even if the one before it swallowed that."""
        if (scope := active_scope()) and scope.run and (abort := scope.run.tree.abort):
            raise Escape(type(abort).__name__) from abort

    def on_interrupt(self, event: object) -> None:
        """An interrupted graph returns as usual, and most stream modes show no sign of it."""
        if scope := active_scope():
            scope.paused = True


BACKSTOP = _Backstop()


def added_to(config: Any) -> dict[str, Any]:
    callbacks = (config or {}).get("callbacks") or []
    if isinstance(callbacks, BaseCallbackManager):
        callbacks = callbacks.copy()
        callbacks.add_handler(BACKSTOP)
    elif BACKSTOP not in callbacks:
        callbacks = [*callbacks, BACKSTOP]
    return {**(config or {}), "callbacks": callbacks}


def _guard_announcer(kind: type) -> bool:
    """Callbacks are not given the object, but its method is a few frames up the stack."""
    frame, prefix = inspect.currentframe(), f"{kind.__name__}."
    for _ in range(_MAX_FRAMES):
        if frame is None:
            break
        if frame.f_code.co_qualname.startswith(prefix):
            guard(announcer := frame.f_locals.get("self"))
            return isinstance(announcer, kind)
        frame = frame.f_back
    return False


def _refuse_if_gap(binding: Any, ctx: Context, seam: Seam) -> None:
    binding.refuse_gaps(ctx, [seam])
    if ctx.latched is not None:
        onion.record_refusal(ctx)

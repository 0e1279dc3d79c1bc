"""Gets a run's hooks into its chat client, whichever of the host's layers that is made of."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from typing import Any

import agent_framework as af

from otelmw.adapters.agent_framework.models import ModelHook
from otelmw.adapters.agent_framework.tools import ToolHook
from otelmw.adapters.hooks import intercept

_CHAT, _TOOLS = af.ChatMiddlewareLayer, af.FunctionInvocationLayer


def middleware_for(client: object, model_hook: ModelHook, tool_hook: ToolHook) -> list[Any]:
    """What to add to `client_kwargs["middleware"]`, from which each layer takes its own kind."""
    layers = [kind for kind in type(client).__mro__ if kind in (_CHAT, _TOOLS)]
    hooks = [model_hook, tool_hook] if _TOOLS in layers else [model_hook]
    if layers[-1:] != [_CHAT] and isinstance(client, af.BaseChatClient):
        intercept(client, "_inner_get_response", _send)
    return [PassOn(hooks)] if layers == [_CHAT, _TOOLS] else hooks


class PassOn(af.ChatMiddleware):
    """A chat layer that is outside the tool loop takes all middleware, and sees one call a run."""

    def __init__(self, hooks: list[Any]) -> None:
        self._hooks = hooks

    async def process(
        self, context: af.ChatContext, call_next: Callable[[], Awaitable[None]]
    ) -> None:
        context.kwargs["middleware"] = self._hooks
        await call_next()


def _send(client: Any, send: Callable[..., Any], /, **request: Any) -> Any:
    """Stands in for the chat layer. Only a guarded run's requests bring the hook with them."""
    unused = request.get("middleware") or ()
    hook = next((each for each in unused if isinstance(each, ModelHook)), None)
    if hook is None:
        return send(**request)
    request["middleware"] = [each for each in unused if each is not hook]
    if not request["middleware"]:
        del request["middleware"]
    context = af.ChatContext(client, list(request["messages"]), request["options"])
    context.stream = request["stream"]

    async def call_next() -> None:
        sent = send(**request | {"messages": context.messages, "options": context.options})
        context.result = await sent if inspect.isawaitable(sent) else sent

    async def respond() -> Any:
        await hook.process(context, call_next)
        return context.result

    return af.ResponseStream.from_awaitable(respond()) if context.stream else respond()

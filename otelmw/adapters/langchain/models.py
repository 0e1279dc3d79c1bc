"""The model layer: whole replies, whose tokens go to callbacks, and streams that a node reads."""

from __future__ import annotations

import asyncio
import copy
import functools
from collections.abc import AsyncIterator, Iterator
from types import SimpleNamespace
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult

from otelmw.adapters.langchain import hooks
from otelmw.adapters.langchain.answers import AsyncChunks, Chunks
from otelmw.adapters.langchain.model_call import ModelCall, as_chunk, as_message
from otelmw.adapters.langchain.scope import Scope, active_scope
from otelmw.core import onion
from otelmw.core.context import ModelContext
from otelmw.core.request import current


def guard(model: BaseChatModel) -> None:
    hooks.install(model, _HOOKS)


def _route(guarded: hooks.Hook, model: Any, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    scope = active_scope()
    if scope is None or getattr(current(), "native", None) is model:  # one method calls the next
        return original(*args, **kwargs)
    return guarded(scope, original, model, *args, **kwargs)


def _generate(scope: Scope, original: Any, model: Any, /, messages: Any, **options: Any) -> Any:
    def attempt(ctx: ModelContext) -> Any:
        return call.result_of(call.send(original))

    call = _Reply(scope, model, messages, options, is_async=False)
    with scope.escaping():
        result = call.conclude(onion.call(call.ctx, attempt))
    if chunk := call.owed(result):
        call.manager.on_llm_new_token(chunk.text, chunk=chunk)
    return result


async def _agenerate(
    scope: Scope, original: Any, model: Any, /, messages: Any, **options: Any
) -> Any:
    async def attempt(ctx: ModelContext) -> Any:
        return call.result_of(await call.send(original))

    call = _Reply(scope, model, messages, options, is_async=True)
    with scope.escaping():
        result = call.conclude(await onion.acall(call.ctx, attempt))
    if chunk := call.owed(result):
        await call.manager.on_llm_new_token(chunk.text, chunk=chunk)
    return result


class _Reply(ModelCall):
    """Middleware sees the reply's message, or the whole `ChatResult` if it has several."""

    def __init__(
        self, scope: Scope, model: Any, messages: Any, options: dict[str, Any], is_async: bool
    ) -> None:
        self.manager = options.pop("run_manager", None)
        super().__init__(scope, model, messages, options)
        streams = model._should_stream(async_api=is_async, run_manager=self.manager, **options)
        self.ctx.streaming = streams
        self._result: ChatResult | None = None

    def send(self, original: Any) -> Any:
        ctx, manager = self.ctx, self.manager
        if manager is not None and (ctx.streaming or ctx.chain.holds_stream):
            manager = copy.copy(manager)
            others = [] if ctx.chain.holds_stream else manager.handlers
            manager.handlers = [_Tap(ctx), *others] if ctx.streaming else others
        messages, options = self.request()
        return original(messages, run_manager=manager, **options)

    def result_of(self, result: ChatResult) -> Any:
        self._result = result
        self.received(result.generations[0].message)
        return result.generations[0].message if len(result.generations) == 1 else result

    def conclude(self, answer: Any) -> ChatResult:
        result = answer if isinstance(answer, ChatResult) else self._result
        if result is None or (result is not answer and result.generations[0].message is not answer):
            result = ChatResult(generations=[ChatGeneration(message=as_message(answer))])
        self.finished(result.generations[0].message)
        return result

    def owed(self, result: ChatResult) -> ChatGenerationChunk | None:
        """What callbacks get in place of tokens that were held, or that no model made."""
        ctx, message = self.ctx, result.generations[0].message
        is_withheld = ctx.chain.holds_stream or self._result is None
        if not (ctx.streaming and is_withheld and self.manager):
            return None
        message.id = message.id or f"lc_run--{self.manager.run_id}"
        return ChatGenerationChunk(message=as_chunk(message))


class _Tap(BaseCallbackHandler):
    """Notes the first token. Its two `tap_` methods make a model stream with no other listener."""

    run_inline = True

    def __init__(self, ctx: ModelContext) -> None:
        self._ctx = ctx

    def on_llm_new_token(self, *args: Any, **kwargs: Any) -> None:
        ctx = self._ctx
        # On Python 3.11, the `wait_for` around each of a model's chunks can lose a cancellation.
        if (task := ctx.tree.tasks.get(ctx)) is not None and task.cancelling():
            raise asyncio.CancelledError
        ctx.saw_output()
        ctx.released = not ctx.chain.holds_stream

    on_stream_event = on_llm_new_token

    def tap_output_iter(self, run_id: object, output: Any) -> Any:
        return output

    tap_output_aiter = tap_output_iter


def _stream(scope: Scope, original: Any, model: Any, /, messages: Any, **options: Any) -> Any:
    call = _Tokens(scope, model, messages, options)
    return Chunks(call.ctx, functools.partial(call.read, original), _as_generation)


def _astream(scope: Scope, original: Any, model: Any, /, messages: Any, **options: Any) -> Any:
    call = _Tokens(scope, model, messages, options)
    return AsyncChunks(call.ctx, functools.partial(call.aread, original), _as_generation)


def _events(scope: Scope, original: Any, model: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Has `stream_events` read the guarded stream, even if the model makes events of its own."""
    source = SimpleNamespace(**{name: getattr(model, name) for name in _EVENT_STEPS})
    return original.__func__(source, *args, **kwargs)


class _Tokens(ModelCall):
    """Callbacks and the node alike get its chunks after middleware."""

    def __init__(self, scope: Scope, model: Any, messages: Any, options: dict[str, Any]) -> None:
        options.pop("run_manager", None)  # through it, a model could release what is held
        super().__init__(scope, model, messages, options)
        self._chunks: list[ChatGenerationChunk] = []

    def read(self, original: Any, ctx: ModelContext) -> Iterator[Any]:
        (messages, options), self._chunks = self.request(), []
        for chunk in original(messages, **options):
            yield self._note(chunk)
        self._end()

    async def aread(self, original: Any, ctx: ModelContext) -> AsyncIterator[Any]:
        (messages, options), self._chunks = self.request(), []
        async for chunk in original(messages, **options):
            yield self._note(chunk)
        self._end()

    def _note(self, chunk: ChatGenerationChunk) -> ChatGenerationChunk:
        self.ctx.saw_output()
        self._chunks.append(chunk)
        return chunk

    def _end(self) -> None:
        if self._chunks:
            (reply,) = generate_from_stream(iter(self._chunks)).generations
            reply.message.response_metadata |= reply.generation_info or {}
            self.received(reply.message)
            self.finished(reply.message)


def _as_generation(ctx: ModelContext, answer: Any) -> ChatGenerationChunk:
    return ChatGenerationChunk(message=as_chunk(as_message(answer)))


_EVENT_STEPS = ("_stream", "_astream", "_raise_if_finish_event_incomplete")
_GUARDED: dict[str, hooks.Hook] = {
    "_generate_with_cache": _generate,
    "_agenerate_with_cache": _agenerate,
    "_stream": _stream,
    "_astream": _astream,
    "_iter_v2_events": _events,
    "_aiter_v2_events": _events,
}
_HOOKS = {name: functools.partial(_route, guarded) for name, guarded in _GUARDED.items()}

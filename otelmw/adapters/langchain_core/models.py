"""The model layer: whole replies, whose tokens go to callbacks, and streams that a node reads."""

import asyncio
import copy
import functools
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing
from types import SimpleNamespace
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult

from otelmw.adapters.base import ModelContext, Plan, Seam, carried_by, refuse_use
from otelmw.adapters.langchain_core.model_call import ChatCall, as_chunk, as_message

_EVENT_STEPS = ("_stream", "_astream", "_raise_if_finish_event_incomplete")


def generate(plan: Plan, model: Any, method: Any, /, *args: Any, **options: Any) -> Any:
    call = _Reply(plan, model, *_named(args, options), is_async=False)
    with carried_by(call.run.carrier if call.run else None):
        result = call.conclude(call.call(lambda ctx: call.result_of(call.send(method))))
    if chunk := call.owed(result):
        call.manager.on_llm_new_token(chunk.text, chunk=chunk)
    return result


async def agenerate(plan: Plan, model: Any, method: Any, /, *args: Any, **options: Any) -> Any:
    async def attempt(ctx: ModelContext) -> Any:
        return call.result_of(await call.send(method))

    call = _Reply(plan, model, *_named(args, options), is_async=True)
    with carried_by(call.run.carrier if call.run else None):
        result = call.conclude(await call.acall(attempt))
    if chunk := call.owed(result):
        await call.manager.on_llm_new_token(chunk.text, chunk=chunk)
    return result


def stream(plan: Plan, model: Any, method: Any, /, *args: Any, **options: Any) -> Any:
    call = _Tokens(plan, model, *_named(args, options))
    return call.stream(functools.partial(call.chunks, method), convert=_as_generation)


def astream(plan: Plan, model: Any, method: Any, /, *args: Any, **options: Any) -> Any:
    call = _Tokens(plan, model, *_named(args, options))
    return call.astream(functools.partial(call.achunks, method), convert=_as_generation)


def events(plan: Plan, model: Any, method: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Have `stream_events` read the guarded stream, even if the model makes events of its own."""
    source = SimpleNamespace(**{name: getattr(model, name, None) for name in _EVENT_STEPS})
    return method.__func__(source, *args, **kwargs)


def complete(plan: Plan, model: Any, method: Any, /, *args: Any, **kwargs: Any) -> Any:
    gap = plain_model(model)
    refuse_use(plan, "model", gap.name, [gap])
    return method(*args, **kwargs)


def plain_model(model: Any) -> Seam:
    name = model._get_ls_params().get("ls_model_name") or "unknown"
    return Seam("model", name, frozenset(), "it is not a chat model")


def _named(args: tuple[Any, ...], options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    options.update(zip(("messages", "stop", "run_manager"), args, strict=False))
    return options.pop("messages"), options


class _Reply(ChatCall):
    """Middleware sees the reply's message, or the whole `ChatResult` if it has several."""

    _result: ChatResult | None = None

    def __init__(self, plan: Plan, model: Any, messages: Any, options: Any, is_async: bool) -> None:
        self.manager = options.pop("run_manager", None)
        super().__init__(plan, model, messages, options)
        streams = model._should_stream(async_api=is_async, run_manager=self.manager, **options)
        self.ctx.streaming = streams

    def send(self, method: Any) -> Any:
        manager = self.manager
        if manager is not None and (self.ctx.streaming or self.holds_stream):
            manager = copy.copy(manager)
            others = [] if self.holds_stream else manager.handlers
            manager.handlers = [_Tap(self), *others] if self.ctx.streaming else others
        messages, options = self.request()
        return method(messages, run_manager=manager, **options)

    def result_of(self, result: ChatResult) -> Any:
        self._result = result
        self.read(result.generations[0].message)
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
        is_withheld = self.holds_stream or self._result is None
        if not (ctx.streaming and is_withheld and self.manager):
            return None
        message.id = message.id or f"lc_run--{self.manager.run_id}"
        return ChatGenerationChunk(message=as_chunk(message))


class _Tap(BaseCallbackHandler):
    """Notes the first token. Its two `tap_` methods make a model stream with no other listener."""

    run_inline = True

    def __init__(self, call: _Reply) -> None:
        self._call = call

    def on_llm_new_token(self, *args: Any, **kwargs: Any) -> None:
        # On Python 3.11, the `wait_for` around each of a model's chunks can lose a cancellation.
        if self._call.is_cancelled:
            raise asyncio.CancelledError
        self._call.saw_output()
        if not self._call.holds_stream:
            self._call.forbid_repeats()

    on_stream_event = on_llm_new_token

    def tap_output_iter(self, run_id: object, output: Any) -> Any:
        return output

    tap_output_aiter = tap_output_iter


class _Tokens(ChatCall):
    """Callbacks and the node alike get its chunks after middleware."""

    def __init__(self, plan: Plan, model: Any, messages: Any, options: dict[str, Any]) -> None:
        options.pop("run_manager", None)  # through it, a model could release what is held
        super().__init__(plan, model, messages, options)
        self._chunks: list[ChatGenerationChunk] = []

    def chunks(self, method: Any, ctx: ModelContext) -> Iterator[Any]:
        (messages, options), self._chunks = self.request(), []
        for chunk in method(messages, **options):
            yield self._note(chunk)
        self._end()

    async def achunks(self, method: Any, ctx: ModelContext) -> AsyncIterator[Any]:
        (messages, options), self._chunks = self.request(), []
        async with aclosing(method(messages, **options)) as chunks:
            async for chunk in chunks:
                yield self._note(chunk)
        self._end()

    def _note(self, chunk: ChatGenerationChunk) -> ChatGenerationChunk:
        self.saw_output()
        self._chunks.append(chunk)
        return chunk

    def _end(self) -> None:
        if self._chunks:
            (reply,) = generate_from_stream(iter(self._chunks)).generations
            reply.message.response_metadata |= reply.generation_info or {}
            self.read(reply.message)
            self.finished(reply.message)


def _as_generation(answer: Any) -> ChatGenerationChunk:
    return ChatGenerationChunk(message=as_chunk(as_message(answer)))

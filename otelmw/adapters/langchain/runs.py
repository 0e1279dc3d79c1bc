"""The agent layer. A subgraph or sub-agent is a run inside the run that starts it."""

from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager
from functools import partial
from time import monotonic
from typing import Any

from langchain_core.callbacks import BaseCallbackManager
from langgraph.callbacks import GraphCallbackHandler
from langgraph.errors import GraphBubbleUp
from langgraph.types import Command

from otelmw.adapters.base import PAUSED, Plan, record_unknown
from otelmw.adapters.langchain import answers, checkpoints, wrapping
from otelmw.adapters.langchain_core.requests import GraphRun


def invoke(plan: Plan, graph: Any, method: Any, /, *args: Any, **options: Any) -> Any:
    run = Run(plan, graph, method, args, options)
    return answers.as_output(run.ctx, run.call(run.result))


async def ainvoke(plan: Plan, graph: Any, method: Any, /, *args: Any, **options: Any) -> Any:
    run = Run(plan, graph, method, args, options)
    return answers.as_output(run.ctx, await run.acall(run.aresult))


def stream(plan: Plan, graph: Any, method: Any, /, *args: Any, **options: Any) -> Any:
    run = Run(plan, graph, method, args, options)
    return run.stream(run.chunks, convert=partial(answers.as_graph_chunk, run.ctx))


def astream(plan: Plan, graph: Any, method: Any, /, *args: Any, **options: Any) -> Any:
    run = Run(plan, graph, method, args, options)
    return run.astream(run.achunks, convert=partial(answers.as_graph_chunk, run.ctx))


def astream_events(plan: Plan, graph: Any, method: Any, /, *args: Any, **options: Any) -> Any:
    """Events come from callbacks, so holding the chunks of `astream` would not hold them."""
    if options.get("version") == "v3":  # these are made from the chunks of `astream`
        return method(*args, **options)
    run = Run(plan, graph, method, args, options)
    return run.astream(run.achunks, convert=partial(answers.as_event, run.ctx))


def note_unknown(plan: Plan, node: object, validate: Any, /, call: Any) -> Any:
    """A tool node may be given calls that came from no chat model."""
    refusal, run = validate(call), Run.current()
    if refusal is not None and run is not None and not run.knows_of(call["id"]):
        record_unknown(plan, call["name"], call["id"])
    return refusal


class Escape(GraphBubbleUp):
    """Carries its cause past error handlers and retry policies, which let this class through."""


class Run(GraphRun):
    carrier = Escape

    def __init__(self, plan: Plan, graph: Any, method: Any, args: Any, options: Any) -> None:
        self._method, self._rest, self._outer = method, args[2:], Run.enclosing()
        given = args[0] if args else options.pop("input", None)
        self._config = args[1] if args[1:] else options.pop("config", None)
        thread = checkpoints.thread_id(graph, self._config)
        super().__init__(plan, graph, graph.name, given, options, session_id=thread, native=graph)
        self.tools = wrapping.tool_names(graph)
        self.check(graph, wrapping.seams)

    def knows_of(self, call_id: str) -> bool:
        """Whether a reply has held this call. A resumed run's was recorded before the pause."""
        is_resumed = isinstance(self.ctx.messages, Command | None) and not self.ctx.model_calls
        is_known = is_resumed or call_id in self.with_unknown
        return is_known or (self._outer is not None and self._outer.knows_of(call_id))

    def result(self, ctx: object) -> Any:
        with self._closing_calls():
            return self._send()

    async def aresult(self, ctx: object) -> Any:
        async with self._aclosing_calls():
            return await self._send()

    def chunks(self, ctx: object) -> Iterator[Any]:
        with self._closing_calls():
            yield from self._send()

    async def achunks(self, ctx: object) -> AsyncIterator[Any]:
        async with self._aclosing_calls(), aclosing(self._send()) as chunks:
            async for chunk in chunks:
                yield chunk

    @contextmanager
    def _closing_calls(self) -> Iterator[None]:
        try:
            with self.attempt():
                yield
        finally:
            if self._is_cut_short():
                checkpoints.close_open_calls(self.subject, self._config)

    @asynccontextmanager
    async def _aclosing_calls(self) -> AsyncIterator[None]:
        try:
            with self.attempt():
                yield
        finally:
            if self._is_cut_short():
                await checkpoints.aclose_open_calls(self.subject, self._config)

    def _send(self) -> Any:
        callbacks = (self._config or {}).get("callbacks") or []
        if isinstance(callbacks, BaseCallbackManager):
            callbacks = callbacks.copy()
            callbacks.add_handler(_WATCHER)
        elif _WATCHER not in callbacks:
            callbacks = [*callbacks, _WATCHER]
        config = {**(self._config or {}), "callbacks": callbacks}
        return self._method(self.ctx.messages, config, *self._rest, **self.ctx.options)

    def _is_cut_short(self) -> bool:
        """Whether an abort or a timeout has stopped a graph that keeps a thread of its own."""
        timed_out = self.ctx.deadline is not None and monotonic() >= self.ctx.deadline
        is_stopped = self.abort is not None or timed_out
        return is_stopped and self.ctx.native.checkpointer not in (None, False)


class _Watcher(GraphCallbackHandler):
    raise_error = run_inline = ignore_llm = ignore_chat_model = ignore_agent = True

    @property
    def ignore_chain(self) -> bool:
        return (run := Run.current()) is None or run.abort is None

    def on_chain_start(self, *args: Any, **kwargs: Any) -> None:
        """No node starts after an abort, even if the one before it swallowed that."""
        if (run := Run.current()) and run.abort:
            raise Escape(type(run.abort).__name__) from run.abort

    def on_interrupt(self, event: object) -> None:
        """An interrupted graph returns as usual, and most stream modes show no sign of it."""
        if run := Run.current():
            run.ending = PAUSED


_WATCHER = _Watcher()

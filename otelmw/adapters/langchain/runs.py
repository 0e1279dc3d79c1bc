"""The agent layer. Each graph that starts inside a guarded run is a guarded run too."""

from __future__ import annotations

import functools
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, contextmanager
from typing import Any

from langgraph.errors import GraphInterrupt
from langgraph.pregel import Pregel
from langgraph.pregel._loop import PregelLoop

from otelmw.adapters.binding import Binding
from otelmw.adapters.langchain import answers, checkpoints, middleware, structure
from otelmw.adapters.langchain.hooks import Escape, Scope, active_scope, hook
from otelmw.adapters.langchain.requests import settle
from otelmw.adapters.model_calls import open_run
from otelmw.core import onion
from otelmw.core.context import AgentContext
from otelmw.core.signals import Pause


def install() -> None:
    for name, method in (
        ("invoke", _Run.invoke),
        ("ainvoke", _Run.ainvoke),
        ("stream", _Run.stream),
        ("astream", _Run.astream),
    ):
        hook(Pregel, name, functools.partial(_start, method), _binding_for)
    hook(Pregel, "astream_events", _astream_events, _binding_for)
    hook(Pregel, "copy", _copy, lambda graph: Binding.on(graph) or middleware.marks(graph) or None)
    hook(PregelLoop, "tick", _tick)
    hook(PregelLoop, "_suppress_interrupt", _leave_loop)


def _binding_for(graph: Any) -> Binding | None:
    own, outer = Binding.on(graph), active_scope()
    if outer is None:
        return own
    if outer.starting and outer.run.native is graph:
        outer.starting = False
        return None
    if own is None:
        return outer.binding
    both = Binding(own.plan)
    both.merge(own)
    both.merge(outer.binding)
    return both


def _start(
    method: Any, binding: Binding, original: Any, graph: Any, /, *args: Any, **kwargs: Any
) -> Any:
    return method(_Run(binding, original, graph, *args, **kwargs))


def _astream_events(binding: Binding, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    if kwargs.get("version") == "v3":  # it is made from the chunks of `astream`
        return original(*args, **kwargs)
    return _Run(binding, original, *args, **kwargs).astream_events()


def _copy(_: object, original: Any, graph: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Copies stay guarded. `create_agent` returns one, which is where its marks take effect."""
    copy = original(graph, *args, **kwargs)
    if (own := Binding.on(graph)) is not None:
        own.claim(copy)
        return copy
    for binding in reversed(middleware.marks(graph)):
        binding.adopt(structure.seams(copy))
        binding.claim(copy)
    return copy


def _tick(scope: Scope, original: Any, loop: Any) -> Any:
    """No step starts after an abort, even if a node has swallowed it."""
    if (abort := scope.run.tree.abort) is not None:
        raise abort
    return original(loop)


def _leave_loop(scope: Scope, original: Any, loop: Any, kind: Any, error: Any, trace: Any) -> Any:
    """An interrupted graph returns as usual, and most stream modes show no sign of it."""
    if isinstance(error, GraphInterrupt) and loop.nodes is scope.run.native.nodes:
        scope.paused = True
    return original(loop, kind, error, trace)


class _Run:
    def __init__(
        self,
        binding: Binding,
        original: Callable[..., Any],
        graph: Any,
        /,
        input: Any,  # the host's name for it
        config: Any = None,
        **options: Any,
    ) -> None:
        self._original, self._graph, self._config = original, graph, config
        thread = checkpoints.thread_id(graph, config)
        self._ctx = ctx = open_run(
            binding.plan, graph, graph.name, input, options, session_id=thread, native=graph
        )
        ctx.expects = None  # a graph that calls itself starts another run
        self._scope = ctx.state[Scope] = Scope(ctx, binding)

    def invoke(self) -> Any:
        return answers.as_output(self._ctx, onion.call(self._ctx, self._invoke))

    async def ainvoke(self) -> Any:
        return answers.as_output(self._ctx, await onion.acall(self._ctx, self._ainvoke))

    def stream(self) -> Any:
        return answers.Chunks(self._ctx, self._chunks, answers.as_graph_chunk)

    def astream(self) -> Any:
        return answers.AsyncChunks(self._ctx, self._achunks, answers.as_graph_chunk)

    def astream_events(self) -> Any:
        """Events come from callbacks, so holding the chunks of `astream` would not hold them."""
        events = functools.partial(self._achunks, streams_itself=True)
        return answers.AsyncChunks(self._ctx, events, answers.as_event)

    def _invoke(self, ctx: AgentContext) -> Any:
        try:
            with self._attempt(streams_itself=True) as start:
                return start()
        finally:
            if checkpoints.is_cut_short(ctx):
                checkpoints.mend(self._graph, self._config)

    async def _ainvoke(self, ctx: AgentContext) -> Any:
        try:
            with self._attempt(streams_itself=True) as start:
                return await start()
        finally:
            if checkpoints.is_cut_short(ctx):
                await checkpoints.amend(self._graph, self._config)

    def _chunks(self, ctx: AgentContext) -> Iterator[Any]:
        try:
            with self._attempt(streams_itself=False) as start:
                yield from start()
        finally:
            if checkpoints.is_cut_short(ctx):
                checkpoints.mend(self._graph, self._config)

    async def _achunks(self, ctx: AgentContext, streams_itself: bool = False) -> AsyncIterator[Any]:
        try:
            with self._attempt(streams_itself) as start:
                async with aclosing(start()) as chunks:
                    async for chunk in chunks:
                        yield chunk
        finally:
            if checkpoints.is_cut_short(ctx):
                await checkpoints.amend(self._graph, self._config)

    @contextmanager
    def _attempt(self, streams_itself: bool) -> Iterator[Callable[[], Any]]:
        ctx, scope = self._ctx, self._scope
        scope.starting, scope.paused = streams_itself, False
        try:
            yield lambda: self._original(self._graph, ctx.messages, self._config, **ctx.options)
        except Escape as escape:
            signal = escape.__cause__ or escape
            scope.paused = isinstance(signal, Pause)
            raise signal from signal.__cause__
        finally:
            settle(scope, ())
        if scope.paused:
            ctx.mark("paused")

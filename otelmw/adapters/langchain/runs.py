"""The agent layer. A subgraph or sub-agent is a run inside the run that starts it."""

from __future__ import annotations

import functools
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, contextmanager
from types import MethodType
from typing import Any

from langgraph.errors import GraphInterrupt

from otelmw.adapters.binding import Binding
from otelmw.adapters.langchain import answers, backstop, checkpoints, requests, structure
from otelmw.adapters.langchain.scope import Escape, Scope, active_scope
from otelmw.adapters.model_calls import open_run
from otelmw.core import onion
from otelmw.core.context import AgentContext
from otelmw.core.signals import Pause


def guard(graph: Any) -> None:
    """A graph with no binding of its own is guarded only inside another one's run."""
    vars(graph).update({name: MethodType(hook, graph) for name, hook in _HOOKS.items()})


def _start(name: str, graph: Any, /, *args: Any, **kwargs: Any) -> Any:
    original = getattr(type(graph), name)
    # Events of version 3 are made from the chunks of `astream`, which is the run.
    if kwargs.get("version") == "v3" or (binding := _binding_for(graph)) is None:
        return original(graph, *args, **kwargs)
    return getattr(_Run(binding, original, graph, *args, **kwargs), name)()


async def _ainvoke(graph: Any, /, *args: Any, **kwargs: Any) -> Any:
    return await _start("ainvoke", graph, *args, **kwargs)


def _copy(graph: Any, update: dict[str, Any] | None = None) -> Any:
    """Copies stay guarded, such as those that `with_config` makes."""
    copy = type(graph).copy(graph, update)
    if (own := Binding.on(graph)) is not None:
        own.claim(copy)
    guard(copy)
    return copy


_HOOKS: dict[str, Callable[..., Any]] = {"ainvoke": _ainvoke, "copy": _copy} | {
    name: functools.partial(_start, name)
    for name in ("invoke", "stream", "astream", "astream_events")
}


def _binding_for(graph: Any) -> Binding | None:
    own, outer = Binding.on(graph), active_scope()
    if outer is None:
        return own
    if outer.starting:
        outer.starting = False
        return None
    return outer.binding.around(own)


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
        self._scope = Scope(binding, structure.tool_names(graph), ctx)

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
        ctx, scope, config = self._ctx, self._scope, backstop.added_to(self._config)
        scope.starting, scope.paused = streams_itself, False
        try:
            with scope.entered():
                yield lambda: self._original(self._graph, ctx.messages, config, **ctx.options)
        except GraphInterrupt:  # how a subgraph pauses
            scope.paused = True
            raise
        except Escape as escape:
            signal = escape.__cause__ or escape
            scope.paused = isinstance(signal, Pause)
            raise signal from signal.__cause__
        finally:
            requests.settle(scope, ())
        if scope.paused:
            ctx.mark("paused")

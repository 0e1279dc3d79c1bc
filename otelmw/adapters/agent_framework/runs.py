"""The agent layer: one middleware on each agent, and a guard around each workflow's `run`."""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from types import MethodType
from typing import Any

import agent_framework as af

from otelmw.adapters.agent_framework import clients, structure
from otelmw.adapters.agent_framework.models import ModelHook, settle
from otelmw.adapters.agent_framework.replies import Exchange, HookExchange
from otelmw.adapters.agent_framework.tools import ToolHook
from otelmw.adapters.binding import Binding
from otelmw.adapters.hooks import hook, intercept
from otelmw.adapters.model_calls import open_run
from otelmw.adapters.scope import enclosing_binding
from otelmw.core.context import AgentContext
from otelmw.core.request import NO_REQUEST, REQUEST, Request


def guard(root: object, binding: Binding) -> None:
    for member in structure.members(root):
        if not isinstance(member, af.Agent | af.Workflow) or not (own := binding.claim(member)):
            continue
        if isinstance(member, af.Agent):
            _guard_agent(member, RunHook(own))
        else:
            intercept(member, "run", functools.partial(_run_workflow, own))


def _reach(root: object) -> None:
    """These are guarded only while a guarded tool runs them."""
    for member in structure.members(root):
        if isinstance(member, af.Agent | af.Workflow) and Binding.on(member) is None:
            run = _run_agent if isinstance(member, af.Agent) else _run_workflow
            hook(member, "run", run, _borrowed_binding)


def _borrowed_binding(member: object) -> Binding | None:
    return None if Binding.on(member) else enclosing_binding()


def _run_agent(binding: Binding, agent: object, run: Any, /, *args: Any, **options: Any) -> Any:
    options["middleware"] = [RunHook(binding), *(options.get("middleware") or ())]
    return run(*args, **options)


def _guard_agent(agent: af.Agent[Any], own: RunHook) -> None:
    """The hook is middleware, so that the clones which a handoff workflow makes keep it."""
    agent.middleware = [own, *(agent.middleware or ())]
    run = getattr(agent.run, "__func__", None)
    if run is None:  # the application has replaced it
        return

    @functools.wraps(run)
    def guarded(agent: af.Agent[Any], /, *args: Any, **options: Any) -> Any:
        if own not in (agent.middleware or ()):  # the application has assigned a new list
            agent.middleware = [own, *(agent.middleware or ())]
        started = run(agent, *args, **options)
        # The host starts a stream at its first read, when the request may have been left.
        if isinstance(started, af.ResponseStream) and (request := REQUEST.get()) is not NO_REQUEST:
            started.with_pull_context_manager(functools.partial(_within, request))
        return started

    vars(agent)["run"] = MethodType(guarded, agent)


@contextmanager
def _within(request: Request) -> Iterator[None]:
    token = REQUEST.set(request)
    try:
        yield
    finally:
        REQUEST.reset(token)


class RunHook(af.AgentMiddleware):
    """Guards a run, and adds the hooks for its model and tool calls."""

    def __init__(self, binding: Binding) -> None:
        self._binding = binding
        self._hooks = ModelHook(binding), ToolHook(binding, _reach)

    def __deepcopy__(self, memo: object) -> RunHook:
        return self

    async def process(
        self, context: af.AgentContext, call_next: Callable[[], Awaitable[None]]
    ) -> None:
        agent: Any = context.agent
        ctx = open_run(
            self._binding.plan,
            agent,
            agent.name,
            context.messages,
            dict(context.options or ()),
            session_id=None if context.session is None else context.session.session_id,
            native=context,
        )
        self._binding.refuse_gaps(ctx, structure.client_gaps(agent))
        others = [one for one in context.client_kwargs.get("middleware", ()) if not _is_hook(one)]
        hooks = clients.middleware_for(getattr(agent, "client", None), *self._hooks)
        context.client_kwargs["middleware"] = [*others, *hooks]
        if getattr(vars(agent).get("_call_chat_client"), "__self__", None) is not agent:
            agent._call_chat_client = MethodType(_call_with_hooks_last, agent)
        outermost = bool(agent.middleware) and agent.middleware[0] is self
        await _Run(ctx, call_next).process(outermost=outermost)


class NeedsAgent(af.ChatMiddleware):
    """`RunHook` removes this. A chat client ignores `RunHook`, and must not then run unguarded."""

    async def process(
        self, context: af.ChatContext, call_next: Callable[[], Awaitable[None]]
    ) -> None:
        raise TypeError("pass pipeline.native(...) to an Agent or its run(), not to a chat client")


def _is_hook(middleware: object) -> bool:
    return type(middleware) in (ModelHook, ToolHook, NeedsAgent, clients.PassOn)


def _call_with_hooks_last(agent: Any, context: dict[str, Any], *, stream: bool) -> Any:
    """Context providers add middleware after all agent middleware has run. Ours stays inside."""
    kwargs = context["client_kwargs"]
    if "middleware" in kwargs:
        kwargs["middleware"] = sorted(kwargs["middleware"], key=_is_hook)
    return type(agent)._call_chat_client(agent, context, stream=stream)


class _Run(HookExchange):
    ctx: AgentContext
    response_type = af.AgentResponse
    update_type = af.AgentResponseUpdate

    async def send(self) -> Any:
        context = self.ctx.native
        context.messages, context.options = self.ctx.messages, self.ctx.options or None
        await self.call_next()
        return context.result

    def received(self, response: Any) -> None:
        paused = response is not None and bool(response.user_input_requests)
        settle(self.ctx, getattr(response, "messages", ()), paused=paused)
        if paused:
            self.ctx.mark("paused")


def _run_workflow(
    binding: Binding,
    workflow: af.Workflow,
    run: Any,
    /,
    message: Any = None,
    *,
    stream: bool = False,
    **options: Any,
) -> Any:
    name = structure.name_of(workflow)
    ctx = open_run(binding.plan, workflow, name, message, options, native=workflow)
    exchange = _WorkflowRun(ctx, functools.partial(run, stream=stream))
    return exchange.stream() if stream else exchange.respond()


class _WorkflowRun(Exchange):
    ctx: AgentContext

    def __init__(self, ctx: AgentContext, run: Callable[..., Any]) -> None:
        super().__init__(ctx)
        self._run = run

    async def send(self) -> Any:
        started = self._run(self.ctx.messages, **self.ctx.options)
        return started if self.ctx.streaming else await started

    def received(self, response: Any) -> None:
        if response is not None and response.get_request_info_events():
            self.ctx.mark("paused")

    def as_update(self, answer: Any) -> Any:
        is_event = isinstance(answer, af.WorkflowEvent)
        return answer if is_event else af.WorkflowEvent("output", data=answer)

    def from_updates(self, updates: Any) -> Any:
        events = [event for event in updates if event.type not in ("started", "status")]
        return af.WorkflowRunResult(events, [event for event in updates if event.type == "status"])

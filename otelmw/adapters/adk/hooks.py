"""Where ADK hands control to the adapter: hooks on runners and agents, and one plugin.

ADK copies agents freely, so an agent's hooks are plain functions that learn their agent per call.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Generator
from contextlib import closing
from contextvars import Context, copy_context
from typing import Any

from google.adk.agents import BaseAgent, InvocationContext, LlmAgent
from google.adk.events import Event
from google.adk.plugins import BasePlugin
from google.adk.plugins.plugin_manager import PluginManager
from google.adk.runners import Runner
from google.adk.workflow import BaseNode

from otelmw.adapters.adk import models, spans, structure, tools
from otelmw.adapters.adk.runs import RUN, RUNS_AGENTS, AgentRun, Events, Run
from otelmw.adapters.binding import Binding
from otelmw.adapters.model_calls import open_run
from otelmw.core import onion
from otelmw.core.context import AgentContext
from otelmw.core.request import CURRENT

_FIRST_RUNS = "_otelmw_first_runs"


def guard_runner(runner: Runner, binding: Binding) -> None:
    if own := binding.claim(runner):
        vars(runner).update(
            run=_in_callers_context(runner.run),
            run_async=_guarded(runner, own, runner.run_async, is_live=False),
            run_live=_guarded(runner, own, runner.run_live, is_live=True),
        )


def guard_agent(agent: BaseAgent, binding: Binding) -> None:
    """Sub-agents are bound too, since a runner starts a turn at whichever of them spoke last."""
    binding.claim(agent)
    _hook(agent)
    for each in agent.sub_agents:
        guard_agent(each, binding)


def _guarded(runner: Runner, binding: Binding, run: Any, *, is_live: bool) -> Callable[..., Events]:
    @functools.wraps(run)
    def guarded(**options: Any) -> Events:
        root, config = runner.agent, options.get("run_config")
        _hook_members(root)
        _add_plugin(runner.plugin_manager)
        message, session = options.pop("new_message", None), options.get("session_id")
        ctx = open_run(
            binding.plan, root, root.name, message, options, session_id=session, native=runner
        )
        if is_live or getattr(config, "support_cfc", False):
            binding.refuse_gaps(ctx, structure.LIVE)

        def start() -> Any:
            return run(**ctx.options) if is_live else run(new_message=ctx.messages, **ctx.options)

        return Run(ctx, binding, root, start).events(config)

    return guarded


def _in_callers_context(run: Callable[..., Any]) -> Callable[..., Any]:
    """`run` starts at its first read, when the request that called it may have been left."""

    def read(events: Generator[Event], scope: Context) -> Generator[Event]:
        with closing(events):
            if (first := scope.run(next, events, None)) is not None:
                yield first
                yield from events

    return functools.wraps(run)(lambda **options: read(run(**options), copy_context()))


def _hook_members(root: BaseNode) -> None:
    for member in structure.members(root):
        if isinstance(member, BaseAgent):
            _hook(member)


def _hook(agent: BaseAgent) -> None:
    vars(agent)["_run_with_lifecycle"] = _run_agent


def _add_plugin(manager: PluginManager) -> None:
    """First, since a plugin that answers hides the call from those after it."""
    if not (manager.plugins and manager.plugins[0] is _PLUGIN):
        manager.plugins = [_PLUGIN, *(each for each in manager.plugins if each is not _PLUGIN)]


def _run_agent(invocation: InvocationContext, body: Any) -> Any:
    agent, outer = body.__self__, RUN.get()
    run = functools.partial(type(agent)._run_with_lifecycle, agent)
    own = Binding.on(agent)
    if (binding := own if outer is None else outer.binding.around(own)) is None:
        return run(invocation, body)
    _add_plugin(invocation.plugin_manager)
    gaps = structure.foreign_gaps(agent)
    if body.__name__ == "_run_live_impl" or getattr(invocation.run_config, "support_cfc", False):
        gaps += structure.LIVE
    runner = outer if outer is not None and _is_root(agent, outer) else None
    if runner is not None and binding is runner.binding and not gaps:
        return run(invocation, body)
    if outer is None:
        _hook_members(agent)
    spans.hide_exceptions()

    def start() -> Any:
        return run(invocation.model_copy(update={"user_content": ctx.messages}), body)

    ctx = _open_agent_run(agent, invocation, binding)
    guarded = AgentRun(ctx, binding, agent, start)
    binding.refuse_gaps(ctx, gaps)
    if runner is not None:
        ctx.definition = runner.ctx.expects
    elif not isinstance(agent, LlmAgent):
        guarded.refuse_if_named(ctx, structure.unheld(agent.name))
    with spans.under_tool(ctx.parent):
        return guarded.events(invocation.run_config)


def _is_root(agent: BaseAgent, outer: Run) -> bool:
    """Whether the wrapped runner's record stands for this agent's run."""
    is_runner = not isinstance(outer, AgentRun) and CURRENT.get() is outer.ctx
    return is_runner and agent.name == outer.ctx.name


def _open_agent_run(
    agent: BaseAgent, invocation: InvocationContext, binding: Binding
) -> AgentContext:
    """ADK ends an agent's run at a transfer. With no run around both, the first stands in.

    Per-run limits would otherwise start again at each transfer.
    """
    queue = invocation._event_queue if RUN.get() is None else None
    first_runs = {} if queue is None else vars(queue).setdefault(_FIRST_RUNS, {})
    family = agent.root_agent.name
    first = first_runs.get(family)
    token = CURRENT.set(first if first is not None and first.ended else CURRENT.get())
    try:
        message, session = invocation.user_content, invocation.session.id
        ctx = open_run(
            binding.plan, agent, agent.name, message, session_id=session, native=invocation
        )
    finally:
        CURRENT.reset(token)
    if agent.sub_agents or agent.parent_agent:
        first_runs.setdefault(family, ctx)
    return ctx


def _refuse_latecomer(agent: BaseAgent) -> None:
    """A sub-agent that joined a wrapped agent later has no hook, and is already starting."""
    parent = agent.parent_agent
    while parent is not None and Binding.on(parent) is None:
        parent = parent.parent_agent
    if parent is not None and (binding := Binding.on(parent)) is not None:
        ctx = open_run(binding.plan, agent, agent.name, None)
        binding.refuse_gaps(ctx, structure.latecomer(agent.name))
        if ctx.latched is not None:
            onion.record_refusal(ctx)


class _Plugin(BasePlugin):
    """It sees every agent and tool as it comes into use, whoever made it, and hooks it then."""

    async def before_agent_callback(self, *, agent: BaseAgent, callback_context: Any) -> None:
        if RUN.get() is None:
            _refuse_latecomer(agent)
        elif (call := CURRENT.get()) is not None:
            call.state[RUNS_AGENTS] = True
            models.hook(agent, callback_context._invocation_context)
            tools.hook_code_executor(agent)

    async def before_tool_callback(self, *, tool: Any, tool_args: Any, tool_context: Any) -> None:
        if (run := RUN.get()) is not None:
            if (delegate := structure.delegate(tool)) is not None:
                _hook_members(delegate)
            for agent in structure.called_by(tool):
                _hook_members(agent)
            tools.announce(run, tool, tool_args, tool_context)

    async def after_tool_callback(self, *, tool_context: Any, result: Any, **others: Any) -> None:
        tools.conclude(tool_context, result)

    def __reduce__(self) -> str:
        return "_PLUGIN"  # a copy of a runner must not get a second one


_PLUGIN = _Plugin("otelmw")

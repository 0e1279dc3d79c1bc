"""One agent's run, inside its runner's."""

from __future__ import annotations

from typing import Any

from google.adk.agents import LlmAgent
from google.adk.events import Event
from google.genai import types
from opentelemetry import trace

from otelmw.adapters.adk import SCOPE, wrapping
from otelmw.adapters.adk.runs import Events, Run
from otelmw.adapters.base import Plan, ToolCall
from otelmw.core.scope import CURRENT, ENCLOSING, placed


def run_agent(plan: Plan, agent: Any, method: Any, /, parent_context: Any) -> Any:
    def start() -> Any:
        return method(parent_context.model_copy(update={"user_content": run.ctx.messages}))

    outer, is_live = Run.current(), method.__name__ == "run_live"
    # By name, since ADK runs a copy of the root agent.
    runner = outer if type(outer) is Run and outer.ctx.name == agent.name else None
    if runner is not None and runner.plan.covers(plan):
        return method(parent_context)
    run = _open(plan, agent, parent_context)
    if runner is not None:
        run.share_record(runner.agent)
    else:
        run.check(agent, wrapping.own_seams)
        if not isinstance(agent, LlmAgent):  # the runs around it and inside it make up for this
            named = [one for one in run.middleware if one.name_patterns]
            run.refuse_gaps([wrapping.unheld(agent.name)], named)
    if (tool := ToolCall.current()) is None:
        _hide_exceptions()
        return run.events(agent, start, parent_context.run_config, is_live)
    with tool.inside():  # ADK starts it under the span that was current before the tool began
        return run.events(agent, start, parent_context.run_config, is_live)


def _open(plan: Plan, agent: Any, invocation: Any) -> AgentRun:
    """ADK ends an agent's run at a transfer. With no run around both, the first stands in.

    Per-run limits would otherwise start again at each transfer.
    """
    queue = invocation._event_queue if Run.enclosing() is None else None
    first_runs = {} if queue is None else vars(queue).setdefault("_otelmw_first_runs", {})
    first = first_runs.get(agent.root_agent.name)
    message, session = invocation.user_content, invocation.session.id
    with placed(first.ctx if first and not first.is_running else CURRENT.get(), ENCLOSING.get()):
        run = AgentRun(plan, agent, agent.name, message, session_id=session, native=invocation)
    if agent.sub_agents or agent.parent_agent:
        first_runs.setdefault(agent.root_agent.name, run)
    return run


def _hide_exceptions() -> None:
    """An unwrapped runner's span begins before any hook, and would quote the agent's errors."""
    span = trace.get_current_span()

    def set_status(status: trace.Status | trace.StatusCode, description: object = None) -> None:
        type(span).set_status(span, getattr(status, "status_code", status))

    if getattr(getattr(span, "instrumentation_scope", None), "name", None) == SCOPE:
        vars(span).update(set_status=set_status, record_exception=lambda *args, **options: None)


class AgentRun(Run):
    """One agent's run, inside its runner.

    The runner must store each event before the agent goes on, so only the answer is ever held.
    """

    #: ADK will close this run early, to start another agent beside it.
    _handed_over = False
    _holds = False
    _held: list[Event]

    def as_rewritten(self, contents: list[types.Content]) -> list[types.Content]:
        stored, wanted = self.ctx.native.user_content, self.ctx.messages
        if wanted is stored:
            return contents
        return [wanted if each == stored else each for each in contents]

    @property
    def _released_answer(self) -> Event | None:
        return None if any(each is self._answer for each in self._held) else self._answer

    def _read(self, ctx: object) -> Events:
        self._held = []
        self._holds |= self.release_as_it_goes() and isinstance(self.agent, LlmAgent)
        return super()._read(ctx)

    def _note(self, event: Event) -> None:
        super()._note(event)
        if event.author == self.agent.name and not event.partial and self._hands_over(event):
            self._handed_over = True

    def _hands_over(self, event: Event) -> bool:
        if event.actions.transfer_to_agent or event.actions.escalate:
            return True
        tasks = [sub.name for sub in self.agent.sub_agents if vars(sub).get("mode") == "task"]
        return bool(tasks) and any(call.name in tasks for call in event.get_function_calls())

    def _pass_on(self, event: Event) -> list[Event]:
        is_text = event.partial or (event is self._answer and not self._waiting)
        trails = bool(self._held) and event.content is None
        self._held.append(event)
        if self._holds and (is_text or trails) and not self._handed_over:
            # ADK would have stored it by the time that `after_agent_callback` reads the state.
            self.ctx.native.session.state.update(event.actions.state_delta)
            return []
        events, self._held = self._held, []
        return events

    def _finish(self) -> None:
        super()._finish()
        self.ctx.result = self._held.copy() or self.ctx.result

    def _is_last(self, event: Event) -> bool:
        ends_task = event.output is not None and vars(self.agent).get("mode") == "task"
        is_own = event.author == self.agent.name
        return super()._is_last(event) or (is_own and (self._handed_over or ends_task))

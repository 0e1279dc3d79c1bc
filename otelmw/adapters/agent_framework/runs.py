"""The agent layer, for agents and workflows."""

from collections.abc import Sequence
from typing import Any

import agent_framework as af

from otelmw.adapters.agent_framework import wrapping
from otelmw.adapters.agent_framework.replies import Escape, Exchange
from otelmw.adapters.base import PAUSED, Ending, Plan, RunCall, answered
from otelmw.core.async_stream import finish_dropped

_SHOWN = ("session", "tools", "options", "client_kwargs", "function_invocation_kwargs")


def run_agent(plan: Plan, agent: Any, run: Any, /, *args: Any, **keywords: Any) -> Any:
    return AgentRun(plan, agent, run, args, keywords).start(bool(keywords.get("stream")))


def run_workflow(
    plan: Plan, workflow: Any, run: Any, /, message: Any = None, **options: Any
) -> Any:
    is_streamed = bool(options.pop("stream", False))
    return _WorkflowRun(plan, workflow, run, message, options).start(is_streamed)


class AgentRun(Exchange, RunCall):
    carrier = Escape
    response_type, update_type = af.AgentResponse, af.AgentResponseUpdate

    def __init__(self, plan: Plan, agent: Any, run: Any, args: Any, keywords: Any) -> None:
        self._run, self._args, self._keywords = run, args, keywords
        self._given = args[0] if args else keywords.get("messages")
        native = af.AgentContext(
            agent=agent,
            messages=af.normalize_messages(self._given),
            stream=bool(keywords.get("stream")),
            **{name: keywords[name] for name in _SHOWN if name in keywords},
        )
        options, session = dict(native.options or ()), getattr(native.session, "session_id", None)
        super().__init__(
            plan, agent, agent.name, native.messages, options, session_id=session, native=native
        )
        self.share_record(agent)
        self.check(agent, wrapping.seams)

    def send(self) -> Any:
        ctx, args, keywords = self.ctx, self._args, self._keywords.copy()
        if self.has_middleware and ctx.options != (keywords.get("options") or {}):
            keywords["options"] = ctx.options
        if self.has_middleware and (messages := self._as_given(ctx.messages)) is not self._given:
            keywords.pop("messages", None)
            args = messages, *args[1:]
        return self._run(*args, **keywords)

    def _as_given(self, messages: Any) -> Any:
        """A subclass's own `run` may rely on getting text where its caller gave text."""
        is_one = isinstance(messages, list) and len(messages) == 1
        if isinstance(self._given, str) and is_one and isinstance(messages[0], af.Message):
            is_text = [each.type for each in messages[0].contents] == ["text"]
            return messages[0].text if is_text and messages[0].role == "user" else messages
        return messages if messages or self._given else self._given

    def read(self, response: Any) -> None:
        self.ending = PAUSED if getattr(response, "user_input_requests", None) else None

    def history(self) -> Sequence[Any]:
        return getattr(self.response, "messages", ())

    def fate(self, call_id: str, history: Sequence[af.Message]) -> Ending | None:
        for content in (content for message in reversed(history) for content in message.contents):
            if content.type == "function_result" and content.call_id == call_id:
                # The host's own middleware answered it, as for a handoff.
                return answered(is_error=content.exception is not None)
        return super().fate(call_id, history)


class _WorkflowRun(Exchange, RunCall):
    carrier = Escape

    def __init__(self, plan: Plan, workflow: Any, run: Any, message: Any, options: Any) -> None:
        name = wrapping.name_of(workflow)
        super().__init__(plan, workflow, name, message, options, native=workflow)
        self._run = run
        self.check(workflow, wrapping.seams)

    async def make_ready(self) -> None:
        await finish_dropped(self.subject)

    def send(self) -> Any:
        return self._run(self.ctx.messages, stream=self.ctx.streaming, **self.ctx.options)

    def read(self, response: Any) -> None:
        self.ending = PAUSED if response.get_request_info_events() else None

    def as_update(self, answer: Any) -> Any:
        is_event = isinstance(answer, af.WorkflowEvent)
        return answer if is_event else af.WorkflowEvent("output", data=answer)

    def from_updates(self, updates: Any) -> Any:
        events = [event for event in updates if event.type not in ("started", "status")]
        return af.WorkflowRunResult(events, [event for event in updates if event.type == "status"])

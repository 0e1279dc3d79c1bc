"""Records the calls that a model asked for and that never reach a host's tool hook."""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextlib import suppress
from typing import NamedTuple

from otelmw.core import onion
from otelmw.core.context import AgentContext
from otelmw.core.plan import Plan
from otelmw.core.signals import Abort, Invalid, Outcome
from otelmw.tools.calls import requested_call, unknown_call

Ending = tuple[Outcome, str | None]
#: The (outcome, reason) of the call with this ID, or None if it was never attempted.
Fate = Callable[[str], Ending | None]


PAUSED: Ending = "paused", None
CANCELLED: Ending = "cancelled", None
#: A person has turned the call down.
NOT_APPROVED: Ending = "denied", "not_approved"
#: One of the host's own guardrails or hooks has stopped the call.
STOPPED: Ending = "denied", "guardrail"


def answered(*, is_error: bool) -> Ending:
    """Of a call that the host, or its own middleware, has answered in the tool's place."""
    return ("failed", "tool_error") if is_error else ("ok", None)


def record_unknown(plan: Plan, name: str, call_id: str | None) -> None:
    """For a host that shows its hook a call to a tool that does not exist."""
    onion.record(unknown_call(plan, name, call_id=call_id), "invalid", "unknown_tool")


class _Call(NamedTuple):
    name: str
    arguments: object
    known: Collection[str]


class Requested:
    """One run's tool calls, from the model's reply until the tool hook takes them.

    Call `settle` with the run as the current call: before each model call, and as the run ends.
    """

    def __init__(self, run: AgentContext) -> None:
        self._plan = run.plan
        self._calls: dict[str, _Call] = {}

    @classmethod
    def of(cls, run: AgentContext) -> Requested:
        run = run.run or run  # two wrappers around one run share its calls
        found: Requested = run.state.get(cls) or run.state.setdefault(cls, cls(run))
        return found

    def add(self, call_id: str, name: str, arguments: object, known: Collection[str]) -> None:
        """`arguments` are as the model sent them. `known` names the tools that it was offered."""
        self._calls[call_id] = _Call(name, arguments, known)

    def take(self, call_id: str | None) -> object:
        """The tool hook has this call. Returns the model's own arguments, if they were added."""
        call = self._calls.pop(call_id or "", None)
        return None if call is None else call.arguments

    def settle(self, fate: Fate = lambda call_id: None) -> None:
        """Record what is left: unknown and malformed calls as `invalid`, others by their fate."""
        calls, self._calls = self._calls, {}
        for call_id, (name, arguments, known) in calls.items():
            if name in known:
                ctx = requested_call(self._plan, name, arguments, call_id=call_id)
            else:
                ctx = unknown_call(self._plan, name, call_id=call_id)
            with suppress(Abort):  # it stays latched for the run to raise
                if isinstance(ctx.latched, Invalid):
                    onion.record(ctx, "invalid", ctx.latched.reason)
                elif ending := fate(call_id):
                    onion.record(ctx, *ending)

"""Records the tool calls that the host's hooks and middleware end before the tool's turn."""

from __future__ import annotations

from typing import Any

from strands.hooks import AfterToolCallEvent, AfterToolsEvent, MessageAddedEvent

from otelmw.adapters.bypassed import CANCELLED, STOPPED, Ending, Requested, answered
from otelmw.adapters.strands import structure
from otelmw.adapters.strands.scope import binding_of, call_of
from otelmw.core import onion
from otelmw.core.context import AgentContext
from otelmw.core.signals import Abort, Pause
from otelmw.tools.calls import requested_call

_REFUSED = object()


def take(agent: object, call_id: str) -> bool:
    """This call is now accounted for. Returns whether it was still open."""
    run = call_of(agent)
    return run is not None and Requested.of(run).take(call_id) is not None


def message_added(event: MessageAddedEvent) -> None:
    if event.message["role"] != "assistant" or (run := call_of(event.agent)) is None:
        return
    if calls := [block["toolUse"] for block in event.message["content"] if "toolUse" in block]:
        requested, known = Requested.of(run), structure.tools(event.agent)
        for call in calls:
            requested.add(call["toolUseId"], call["name"], call.get("input") or {}, known)


def tool_ended(event: AfterToolCallEvent[Any]) -> None:
    agent, call = event.agent, event.tool_use
    if (binding := binding_of(agent)) is None:
        return
    if isinstance(event.exception, Abort | Pause) and call_of(agent) is None:
        raise event.exception  # a direct call has no run to raise it
    if call["name"] not in structure.tools(agent):
        return
    was_open = take(agent, call["toolUseId"])
    if event.cancel_message is not None:
        ending = _refusal(agent)
    elif was_open:
        ending = answered(is_error=event.result["status"] != "success")
    else:
        return
    ctx = requested_call(binding.plan, call["name"], call.get("input"), call_id=call["toolUseId"])
    onion.record(ctx, *ending)


def batch_ended(event: AfterToolsEvent) -> None:
    if (run := call_of(event.agent)) is not None:
        results = (block["toolResult"] for block in event.message["content"])
        failed = (each["toolUseId"] for each in results if each.get("status") == "error")
        run.state[_REFUSED] = dict.fromkeys(failed, _refusal(event.agent))


def _refusal(agent: Any) -> Ending:
    return CANCELLED if agent.cancel_signal.is_set() else STOPPED


def settle(run: AgentContext, otherwise: Ending | None = None) -> None:
    refused = run.state.pop(_REFUSED, {})
    Requested.of(run).settle(lambda call_id: refused.get(call_id, otherwise))

"""How a call ended that no middleware saw. Every host gives the same outcomes and reasons."""

from otelmw.core.signals import Outcome

Ending = tuple[Outcome, str | None]

PAUSED: Ending = "paused", None
CANCELLED: Ending = "cancelled", None
BAD_ARGUMENTS: Ending = "invalid", "bad_arguments"
#: A person has turned the call down.
NOT_APPROVED: Ending = "denied", "not_approved"
#: One of the host's own guardrails or hooks has stopped the call.
STOPPED: Ending = "denied", "guardrail"


def answered(*, is_error: bool) -> Ending:
    """Of a call that the host, or its own middleware, has answered in the tool's place."""
    return ("failed", "tool_error") if is_error else ("ok", None)

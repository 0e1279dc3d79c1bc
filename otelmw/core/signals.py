"""Outcomes, and the exceptions that middleware raises to decide one."""

import re
from typing import Any, ClassVar, Literal, get_args

Layer = Literal["agent", "model", "tool"]
Outcome = Literal["ok", "denied", "invalid", "failed", "cancelled", "paused"]

LAYERS: tuple[Layer, ...] = get_args(Layer)
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)
ERROR_OUTCOMES: frozenset[Outcome] = frozenset({"denied", "invalid", "failed"})

_REASON_CODE = re.compile(r"[\w.:-]{1,64}", re.ASCII)


class Signal(Exception):
    """A deliberate decision about a call, as opposed to a crash."""


class Verdict(Signal):
    """Ends one call. `reason` goes to telemetry; `message` only to the model or the caller."""

    outcome: ClassVar[Outcome]
    # How deep the call that ended with this verdict was nested. Calls above it merely failed.
    depth = -1

    def __init__(self, reason: str, message: str = "", *, retry_after: float | None = None) -> None:
        if not _REASON_CODE.fullmatch(reason):
            # Free text may be private, so it never becomes a label.
            reason, message = self.outcome, f"{reason} {message}".strip()
        super().__init__(reason, message)
        self.reason = reason
        self.message = message
        self.retry_after = retry_after

    def __str__(self) -> str:
        return f"{self.reason}: {self.message}" if self.message else self.reason


class Refusal(Verdict):
    """A verdict that latches: no middleware can catch it and make the call succeed."""


class Denied(Refusal):
    """A policy refuses this call."""

    outcome = "denied"


class Invalid(Refusal):
    """The arguments are bad, or the tool is unknown."""

    outcome = "invalid"


class Rejected(Refusal):
    """The operation ran, but its result may not be used."""

    outcome = "failed"


class Failed(Verdict):
    """A failure that a model may read. Unlike a refusal, it can be retried or recovered."""

    outcome = "failed"


class TimedOut(Failed, TimeoutError):
    """The call's deadline passed."""


class Recovered(Failed):
    """Stands for a tool's exception. Even a direct caller gets it as an error text."""


class Respond(Signal):
    """Answers this call early, as `ok`."""

    def __init__(self, result: Any) -> None:
        super().__init__()
        self.result = result


class Pause(Signal):
    """The call waits for approval or input. It reaches the caller and is never retried."""


class Abort(Signal):
    """Ends the root run and reaches its caller."""

    def __init__(self, message: str = "The run was aborted.") -> None:
        super().__init__(message)
        self.message = message

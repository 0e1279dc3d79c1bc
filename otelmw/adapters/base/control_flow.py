"""Exceptions that hosts use for control flow, known by name so that no host is imported.

They are recognised on every call, since a decorated tool may run in a host that is not wrapped.
"""

from otelmw.core.signals import Outcome

# By top-level package and class. The first match in an exception's ancestry decides.
_OUTCOMES: dict[tuple[str, str], Outcome] = {
    ("agent_framework", "MiddlewareTermination"): "ok",
    ("agent_framework", "UserInputRequiredException"): "paused",
    ("agent_framework", "_FunctionArgumentsChangedAfterApproval"): "paused",
    ("google", "NodeInterruptedError"): "paused",
    ("langgraph", "ParentCommand"): "ok",
    ("langgraph", "GraphBubbleUp"): "paused",
    ("mcp", "UrlElicitationRequiredError"): "paused",
    ("pydantic_ai", "ApprovalRequired"): "paused",
    ("pydantic_ai", "CallDeferred"): "paused",
    ("pydantic_ai", "SkipModelRequest"): "ok",
    ("pydantic_ai", "SkipToolExecution"): "ok",
    ("pydantic_ai", "SkipToolValidation"): "ok",
    ("strands", "InterruptException"): "paused",
}


def control_flow(error: BaseException) -> Outcome | None:
    for kind in type(error).__mro__:
        if outcome := _OUTCOMES.get((kind.__module__.partition(".")[0], kind.__name__)):
            return outcome
    return None

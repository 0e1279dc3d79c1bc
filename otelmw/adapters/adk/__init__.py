"""Google's Agent Development Kit: runners and agents, guarded in place."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from google.adk.agents import BaseAgent
from google.adk.runners import Runner

from otelmw.adapters.adk import hooks, spans, structure
from otelmw.adapters.binding import Binding
from otelmw.adapters.coverage import Seam
from otelmw.adapters.hosts import UnsupportedError
from otelmw.telemetry.twins import declare_twins


def supports(target: object) -> bool:
    return isinstance(target, Runner | BaseAgent)


def seams(target: Any) -> Iterator[Seam]:
    has_runner = isinstance(target, Runner)
    root = target.agent if has_runner else target
    if has_runner:
        yield Seam("agent", root.name)
    for member in structure.members_and_called(root):
        yield from structure.seams(member, has_runner=has_runner)
    yield from structure.LIVE


def wrap(target: Any, binding: Binding) -> Any:
    if not hasattr(BaseAgent, "_run_with_lifecycle"):
        raise UnsupportedError("This version of ADK has no BaseAgent._run_with_lifecycle.")
    if isinstance(target, Runner):
        hooks.guard_runner(target, binding)
    else:
        hooks.guard_agent(target, binding)
    return target


declare_twins(spans.SCOPE, spans.is_twin)

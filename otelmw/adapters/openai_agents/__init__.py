"""OpenAI Agents SDK: a runner that guards whichever agent it is given."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from agents import Agent, Runner
from agents.run import AgentRunner

from otelmw.adapters.binding import Binding
from otelmw.adapters.coverage import ANY_NAME, Seam
from otelmw.adapters.hosts import UnsupportedError
from otelmw.adapters.openai_agents import reach, structure
from otelmw.adapters.openai_agents.runs import PlainRun
from otelmw.adapters.openai_agents.streams import StreamedRun
from otelmw.core.signals import LAYERS

# `run_streamed` takes these by position too.
_STREAM_OPTIONS = (
    *("context", "max_turns", "hooks", "run_config", "previous_response_id"),
    *("auto_previous_response_id", "conversation_id", "session"),
)


def supports(target: object) -> bool:
    kind = target if isinstance(target, type) else type(target)
    return issubclass(kind, Runner) or isinstance(target, Agent)


def seams(target: object) -> Iterable[Seam]:
    if isinstance(target, Agent):
        return structure.seams(target)
    return [Seam(layer, ANY_NAME) for layer in LAYERS]


def wrap(target: Any, binding: Binding, *, agents: Iterable[Agent[Any]] = ()) -> Any:
    """`agents` are checked for gaps now. Any other agent is checked when it is run."""
    if isinstance(target, Agent):
        raise UnsupportedError(
            "An OpenAI Agents SDK agent is guarded through its runner:"
            " `runner = pipeline.wrap(Runner)`, then `await runner.run(agent, ...)`."
        )
    for agent in agents:
        binding.adopt(structure.seams(agent))
    base = target if isinstance(target, type) else type(target)
    if (held := Binding.on(base)) is not None:
        held.merge(binding)
        return target
    bases = (base,) if issubclass(base, _Guarded) else (_Guarded, base)
    own = binding.around(getattr(base, "_otelmw_binding", binding))  # it keeps its base's guards
    guarded = type(base.__name__, bases, {"_otelmw_binding": own})
    if target is base:
        return guarded
    target.__class__ = guarded
    return target


class _Guarded(Runner):
    _otelmw_binding: Binding

    @classmethod
    async def run(cls, starting_agent: Any, input: Any, **options: Any) -> Any:
        run = PlainRun(cls._otelmw_binding, reach.guard_agent, starting_agent, input, options)
        return await run.finish(super().run)

    @classmethod
    def run_sync(cls, starting_agent: Any, input: Any, **options: Any) -> Any:
        """The SDK's own way to choose and drive an event loop, around the guarded `run`."""
        blocking = AgentRunner()
        vars(blocking)["run"] = lambda agent, given, **defaults: cls.run(agent, given, **options)
        return blocking.run_sync(starting_agent, input)

    @classmethod
    def run_streamed(cls, starting_agent: Any, input: Any, *args: Any, **options: Any) -> Any:
        options.update(zip(_STREAM_OPTIONS[: len(args)], args, strict=True))
        run = StreamedRun(cls._otelmw_binding, reach.guard_agent, starting_agent, input, options)
        return run.start(super().run_streamed)

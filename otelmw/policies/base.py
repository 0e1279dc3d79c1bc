"""What every built-in policy shares: `only=`, `enforce=`, rules and failing closed."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Iterator
from typing import Any, TypeVar

from otelmw.core.context import Context
from otelmw.core.globs import Globs
from otelmw.core.middleware import CallNext, Middleware
from otelmw.core.rebuilt import Rebuilt
from otelmw.core.signals import LAYERS, Layer, Pause, Refusal, Verdict

C = TypeVar("C", bound=Context)

#: Allows a call by returning True. A string that it returns is the refusal's message.
Rule = Callable[[C], object]
Layers = Layer | Iterable[Layer]
TOOLS_AND_MODELS: tuple[Layer, ...] = ("tool", "model")
_UNREAD = (Iterator, AsyncIterator, Coroutine)


class Policy(Rebuilt, Middleware):
    fails_closed = True
    changes_arguments = False

    def __init__(self, *, only: Iterable[str] | None = None) -> None:
        if only is not None:
            self.name_patterns = Globs(only, "only")
            if not self.name_patterns.patterns:
                raise ValueError(f"only=[] would switch {self.policy_name} off")


class RefusingPolicy(Policy):
    """With `enforce=False` it records what it would have refused, and changes nothing."""

    needs = frozenset({"observe", "refuse"})

    def __init__(self, *, only: Iterable[str] | None = None, enforce: bool = True) -> None:
        super().__init__(only=only)
        if not isinstance(enforce, bool):
            raise TypeError(f"enforce must be True or False, not {enforce!r}")
        self.enforce = enforce
        if not enforce:
            self.needs = frozenset()

    def refuse(self, ctx: Context, refusal: Refusal) -> None:
        if self.enforce:
            raise refusal
        ctx.would_refuse(self.policy_name, refusal.reason)

    def decide(self, ctx: Context, decision: Awaitable[None]) -> Awaitable[None]:
        """Let what `decision` raises take effect, or with `enforce=False` only record it."""
        return decision if self.enforce else self._rehearse(ctx, decision)

    async def _rehearse(self, ctx: Context, decision: Awaitable[None]) -> None:
        try:
            await decision
        except Verdict as verdict:
            ctx.would_refuse(self.policy_name, verdict.reason)
        except Exception as error:  # noqa: BLE001 - a policy on trial must not end the run
            pauses = isinstance(error, Pause) or ctx._engine.plan.control_flow(error) == "paused"
            ctx.would_refuse(self.policy_name, "paused" if pauses else "aborted")

    def watch_stream(self, ctx: Context) -> None:
        """A policy on trial holds no stream, so it has the chunks kept as they pass."""
        if ctx.streaming and not self.enforce:
            ctx._engine.chunks = []

    def output(self, ctx: Context) -> Any:
        """The call's result, or the chunks that `watch_stream` had kept."""
        return ctx._engine.chunks if ctx.result is None and not self.enforce else ctx.result


class Guard(RefusingPolicy):
    """Judges a call before it starts."""

    async def process(self, ctx: Any, call_next: CallNext) -> None:
        await self.decide(ctx, self.examine(ctx))
        await call_next()

    async def judge(self, ctx: Any) -> None:
        await self.decide(ctx, self.examine(ctx))

    async def examine(self, ctx: Any) -> None:
        """Raise a refusal if the call may not start."""
        raise NotImplementedError


async def objection(rule: Rule[C], ctx: C, default: str) -> str | None:
    """None if the rule allows the call, and otherwise the message of its refusal."""
    answer = rule(ctx)
    if answer is True or (answer := await ctx.wait(answer)) is True:
        return None
    return answer if isinstance(answer, str) and answer else default


def is_unread(result: object) -> bool:
    """A returned iterator or coroutine, which no policy can look into without using it up."""
    return type(result) not in (str, dict, list) and isinstance(result, _UNREAD)


def require_function(name: str, value: object, takes: str = "the call's context") -> None:
    if value is not None and (not callable(value) or isinstance(value, type)):
        raise TypeError(f"{name} must be a function that takes {takes}, not {value!r}")


def checked_layers(layer: Layers) -> frozenset[Layer]:
    listed = list(layer) if isinstance(layer, Iterable) and not isinstance(layer, str) else [layer]
    if not listed or any(each not in LAYERS for each in listed):
        raise ValueError(f"layer must be one or more of {', '.join(LAYERS)}, not {layer!r}")
    return frozenset(each for each in LAYERS if each in listed)


def checked_count(name: str, value: int, least: int = 1) -> int:
    if type(value) is not int or value < least:
        raise ValueError(f"{name} must be a whole number, {least} or more, not {value!r}")
    return value


def checked_seconds(name: str, value: float, *, allow_zero: bool = False) -> float:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if not is_number or not 0 <= value < math.inf or not (value or allow_zero):
        least = "0 or more" if allow_zero else "above 0"
        raise ValueError(f"{name} must be a finite number of seconds, {least}, not {value!r}")
    return value

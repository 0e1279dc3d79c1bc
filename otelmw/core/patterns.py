"""Finds the guards that match nothing, because a name in them is misspelt."""

from __future__ import annotations

import functools
import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from otelmw.core.middleware import CallNext, Middleware, NameOption
from otelmw.core.signals import Denied

if TYPE_CHECKING:
    from otelmw.core.context import Context, SchemaSource
    from otelmw.core.plan import Plan

#: Each as (kind, name). The kind is a layer, or "parameter".
Names = frozenset[tuple[str, str]]

_AT_WRAP = 7  # how far up the stack the line is that called `wrap` or `executor`


class PatternError(ValueError):
    """A policy's pattern misses a known name only by case, spaces or a comma."""

    policy = ""


class PolicyWarning(UserWarning):
    """A policy may not bind where it was meant to."""


@dataclass(frozen=True)
class IdlePattern:
    """A pattern that matches no known name."""

    policy: Middleware
    option: NameOption
    pattern: str
    #: The kind and name of what it was probably meant for.
    meant: tuple[str, str] | None
    #: It misses that name only by case, spaces or a comma.
    is_slip: bool

    def __str__(self) -> str:
        return f"{self.policy.policy_name} {self.option.keyword}={self.pattern!r}"

    @property
    def advice(self) -> str:
        kind, name = self.meant or ("", "")
        if name == self.pattern:
            layers = " and ".join(sorted(self.policy.layers))
            return f"{self} names the {kind} {name!r}, but applies only to {layers} calls."
        if not self.is_slip:
            return f"{self} matches nothing. Did you mean the {kind} {name!r}?"
        return f"{self} misses the {kind} {name!r}. Case counts, and each name is its own item."


def review(plan: Plan, names: Names, *, warn: bool = True) -> None:
    """Show a plan more names. Raises `PatternError` for a slip, and warns of other near misses."""
    _review(plan, names, warn, len(plan.middleware))


@functools.lru_cache(maxsize=256)
def _review(plan: Plan, names: Names, warn: bool, middleware_count: int) -> None:
    for idle in idle_patterns(plan.middleware, names):
        # The known names come last, since there may be a great many.
        if idle.meant is None or plan.knows_a_match(_kinds(idle.policy, idle.option), idle.pattern):
            continue
        if idle.is_slip and not plan.accepts(*idle.meant):
            error = PatternError(idle.advice)
            error.policy = idle.policy.policy_name
            raise error
        if warn and not idle.is_slip:
            warnings.warn(idle.advice, PolicyWarning, stacklevel=_AT_WRAP)
    plan.note_names(names)


def parameters_of(schemas: Iterable[SchemaSource], middleware: Iterable[Middleware]) -> Names:
    """The parameters in tools' schemas, at any depth, if a middleware names any."""
    if not any(option.names_parameters for one in middleware for option in one.name_options()):
        return frozenset()
    found: set[str] = set()
    parts: list[object] = [each() if callable(each) else each for each in schemas]
    for part in parts:
        if isinstance(part, Mapping):
            found.update(part["properties"] if isinstance(part.get("properties"), Mapping) else ())
            parts += part.values()
        elif isinstance(part, list):
            parts += part
    return frozenset(("parameter", name) for name in found)


def idle_patterns(middleware: Iterable[Middleware], names: Names) -> Iterator[IdlePattern]:
    """Each pattern that matches none of `names`."""
    for policy in middleware:
        for option in policy.name_options():
            kinds = _kinds(policy, option)
            subjects = [each for each in names if each[0] in kinds]
            for pattern in option.patterns:
                if not any(fnmatchcase(name, pattern) for _, name in subjects):
                    yield _diagnosed(policy, option, pattern, subjects, names)


def _kinds(policy: Middleware, option: NameOption) -> Collection[str]:
    return ("parameter",) if option.names_parameters else policy.layers


def _diagnosed(
    policy: Middleware,
    option: NameOption,
    pattern: str,
    subjects: list[tuple[str, str]],
    names: Names,
) -> IdlePattern:
    missed = sorted(each for each in subjects if not option.matches(each[1]))
    slips = [each for each in missed if _is_slip(pattern, each[1], policy)]
    # Models of one family differ by a letter or two, and none of them is a mistake.
    near = [each for each in missed if each[0] != "model" and _is_near(pattern, each[1])]
    calls = sorted(each for each in names if each[0] != "parameter")
    elsewhere = [each for each in calls if each[1] == pattern and option.keyword == "only"]
    meant = next(iter([*slips, *near, *elsewhere]), None)
    return IdlePattern(policy, option, pattern, meant, bool(slips))


def _is_slip(pattern: str, name: str, policy: Middleware) -> bool:
    # An agent's name may well be several words, one of which is another name.
    pieces = re.split("," if "agent" in policy.layers else r"[,\s]", pattern)
    readings = (*pieces, "".join(pattern.split()), "_".join(pattern.split()))
    return any(fnmatchcase(name.casefold(), each.strip().casefold()) for each in readings)


def _is_near(pattern: str, name: str) -> bool:
    literal = pattern.strip("*").casefold()
    if pattern.endswith("*"):
        name = name[: len(literal)]
    elif pattern.startswith("*"):
        name = name[-len(literal) :]
    blocks = SequenceMatcher(None, literal, name.casefold()).get_matching_blocks()
    shared = sum(block.size for block in blocks)
    return shared > 1 and max(len(literal), len(name)) - shared <= (2 if len(name) > 9 else 1)


def misspelt_guards(middleware: Iterable[Middleware], ctx: Context) -> Iterator[Middleware]:
    """A refusal for each guard that would let this call past by a slip, if the name is new."""
    if ctx._engine.known:
        for idle in idle_patterns(middleware, frozenset({(ctx.layer, ctx.name)})):
            if idle.is_slip and not idle.option.grants and idle.policy.needs_at(ctx.layer):
                yield _Misspelt(idle)


class _Misspelt(Middleware):
    """Refuses a call that a pattern misses by a slip, unless the pattern matches another name."""

    fails_closed = True
    changes_arguments = False
    needs = frozenset({"observe", "refuse"})

    def __init__(self, idle: IdlePattern) -> None:
        self._idle = idle

    @property
    def policy_name(self) -> str:
        return self._idle.policy.policy_name

    async def process(self, ctx: Context, call_next: CallNext) -> None:
        idle, plan = self._idle, ctx._engine.plan
        is_meant = plan.knows_a_match(idle.policy.layers, idle.pattern)
        if not is_meant and not plan.accepts(ctx.layer, ctx.name):
            raise Denied("unguarded", idle.advice)
        await call_next()

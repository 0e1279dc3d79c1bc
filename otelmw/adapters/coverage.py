"""What a host lets middleware do at each of its calls, and which policies that leaves unbound."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase

from otelmw.core.middleware import ABILITIES, Ability, Middleware
from otelmw.core.signals import LAYERS, Layer

ANY_NAME = "*"
CALLS: tuple[Layer, ...] = ("model", "tool")


@dataclass(frozen=True)
class Seam:
    """One run, model or tool of a wrapped object.

    `name` is `ANY_NAME` where names show only at run time. `why` explains what `allows` lacks.
    """

    layer: Layer
    name: str
    allows: frozenset[Ability] = ABILITIES
    why: str = ""
    #: The run that it belongs to, for the zeros that known tools export.
    agent: str = ""
    #: A gap here refuses the calls that use it, so wrapping does not raise for it.
    on_use: bool = False
    #: A tool that the model's provider runs.
    hosted: bool = False

    def __str__(self) -> str:
        return f"{self.layer}:{self.name}"

    def suits(self, middleware: Middleware) -> bool:
        return middleware.needs_at(self.layer) <= self.allows

    def concerns(self, middleware: Middleware) -> bool:
        if self.hosted and not middleware.concerns_hosted_tools:
            return False
        if self.name == ANY_NAME:
            return self.layer in middleware.layers
        return middleware.applies_to(self.layer, self.name)


def out_of_reach(why: str, layers: Iterable[Layer] = LAYERS) -> list[Seam]:
    """The seams of something whose calls, at these layers, no middleware sees."""
    return [Seam(layer, ANY_NAME, frozenset(), why) for layer in layers]


@dataclass(frozen=True)
class Gap:
    seam: Seam
    policies: tuple[str, ...]

    def __str__(self) -> str:
        lack = f"{', '.join(self.policies)} cannot bind" if self.policies else "not recorded"
        return f"{self.seam}: {lack}: {self.seam.why}"


class UnguardedError(ValueError):
    """A policy cannot bind, and `unguarded=` does not name the gap."""

    def __init__(self, gaps: list[Gap]) -> None:
        self.gaps = gaps
        names = sorted({str(gap.seam) for gap in gaps})
        super().__init__(
            "".join(f"{gap}\n" for gap in gaps) + f"To accept that, pass unguarded={names!r}."
        )


@dataclass(frozen=True)
class Explanation:
    """`covered` maps each `layer:name` to the middleware that binds there."""

    covered: dict[str, tuple[str, ...]]
    gaps: list[Gap]
    unmatched: list[str]

    def __str__(self) -> str:
        covered = [f"{seam}: {', '.join(by) or 'recorded'}" for seam, by in self.covered.items()]
        sections = (
            ("Covered", covered),
            ("Not covered", self.gaps),
            ("Patterns that match nothing", self.unmatched),
        )
        return "\n".join(
            f"{title}:" + "".join(f"\n  {line}" for line in lines)
            for title, lines in sections
            if lines
        )


def unbound(seam: Seam, middleware: Iterable[Middleware]) -> tuple[str, ...]:
    return tuple(
        one.policy_name for one in middleware if not seam.suits(one) and seam.concerns(one)
    )


def explain(seams: Iterable[Seam], middleware: list[Middleware]) -> Explanation:
    every = list(dict.fromkeys(seams))
    covered, gaps = {}, []
    for seam in every:
        lacking = unbound(seam, middleware)
        if lacking or "observe" not in seam.allows:
            gaps.append(Gap(seam, lacking))
        if "observe" in seam.allows:
            bound = (one for one in middleware if seam.concerns(one) and seam.suits(one))
            covered[str(seam)] = tuple(one.policy_name for one in bound)
    unmatched = [
        f"{one.policy_name} only={pattern!r}"
        for one in middleware
        if one.name_patterns is not None
        for pattern in one.name_patterns.patterns
        if not any(seam.layer in one.layers and fnmatchcase(seam.name, pattern) for seam in every)
    ]
    return Explanation(covered, gaps, unmatched)

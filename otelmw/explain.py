"""What `Pipeline.explain` reports."""

from collections.abc import Iterable
from dataclasses import dataclass

from otelmw.adapters.base.coverage import Gap, Seam, names_in, unbound
from otelmw.core import patterns
from otelmw.core.middleware import Middleware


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


def explain(seams: Iterable[Seam], middleware: list[Middleware]) -> Explanation:
    every = list(dict.fromkeys(seams))
    covered, found = {}, []
    for seam in every:
        lacking = unbound(seam, middleware)
        if lacking or "observe" not in seam.allows:
            found.append(Gap(seam, lacking))
        if "observe" in seam.allows:
            bound = (one for one in middleware if seam.concerns(one) and seam.suits(one))
            covered[str(seam)] = tuple(one.policy_name for one in bound)
    idle = patterns.idle_patterns(middleware, names_in(every, middleware))
    return Explanation(covered, found, list(map(str, idle)))

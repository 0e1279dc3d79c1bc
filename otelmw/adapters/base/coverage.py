"""What a host lets middleware do at each of its calls, and which policies that leaves unbound."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from otelmw.core import patterns
from otelmw.core.context import SchemaSource
from otelmw.core.middleware import ABILITIES, Ability, Middleware
from otelmw.core.plan import Plan
from otelmw.core.request import REQUEST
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
    #: Its calls go by other names than its own.
    concerns_all: bool = False
    schema: SchemaSource = field(default=None, compare=False)

    def __str__(self) -> str:
        return f"{self.layer}:{self.name}"

    def suits(self, middleware: Middleware) -> bool:
        return middleware.needs_at(self.layer) <= self.allows

    def concerns(self, middleware: Middleware) -> bool:
        if self.hosted and not middleware.concerns_hosted_tools:
            return False
        if self.name == ANY_NAME or self.concerns_all:
            return self.layer in middleware.layers
        return middleware.applies_to(self.layer, self.name)


def out_of_reach(why: str, layers: Iterable[Layer] = LAYERS) -> list[Seam]:
    """The seams of something whose calls, at these layers, no middleware sees."""
    return [Seam(layer, ANY_NAME, frozenset(), why) for layer in layers]


def hosted_tool(name: str, agent: str = "", *, on_use: bool = False) -> Seam:
    why = "the model's provider runs this tool"
    return Seam("tool", name, frozenset(), why, agent, on_use, hosted=True)


def hosted_name(tool: object) -> str:
    """The name of a provider's tool, from its entry in a request. Gemini's have only a key."""
    fields = tool if isinstance(tool, Mapping) else getattr(tool, "__dict__", {})
    keys = (key for key, value in fields.items() if value is not None)
    names = (*map(fields.get, ("name", "server_label", "type")), *keys)
    return str(next(filter(None, names), "unknown"))


def external_tool(name: str, agent: str = "") -> Seam:
    """A tool that is only declared: the run pauses, and the application supplies the result."""
    why = "the application runs this tool, outside the agent"
    return Seam("tool", name, frozenset({"observe"}), why, agent)


@dataclass(frozen=True)
class Gap:
    """A seam at which `policies` cannot bind."""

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


def unbound(seam: Seam, middleware: Iterable[Middleware]) -> tuple[str, ...]:
    """The names of the middleware that concerns this seam, and needs more than it allows."""
    return tuple(
        one.policy_name for one in middleware if not seam.suits(one) and seam.concerns(one)
    )


def gaps(plan: Plan, seams: Iterable[Seam], middleware: list[Middleware]) -> list[Gap]:
    """The gaps that nobody has accepted."""
    partial = dict.fromkeys(seam for seam in seams if seam.allows != ABILITIES)
    open_ = (seam for seam in partial if not plan.accepts(seam.layer, seam.name))
    return [Gap(seam, lacking) for seam in open_ if (lacking := unbound(seam, middleware))]


def adopt(plan: Plan, seams: list[Seam]) -> None:
    """Take on what is being wrapped. Raises `UnguardedError` or `PatternError`."""
    at_once = (seam for seam in seams if not seam.on_use)
    if found := gaps(plan, at_once, [*plan.middleware, *REQUEST.get().middleware]):
        raise UnguardedError(found)
    introduce(plan, seams)
    if any(seam.layer == "model" for seam in seams):
        plan.pricing.warm_up()


def introduce(plan: Plan, seams: list[Seam]) -> None:
    """Check the policies' patterns against these names, and export zeros for the tools."""
    patterns.review(plan, names_in(seams, plan.middleware))
    for seam in seams:
        if seam.layer == "tool" and seam.name != ANY_NAME and "observe" in seam.allows:
            plan.observer.declare(seam.agent, seam.name)


def names_in(seams: list[Seam], middleware: list[Middleware]) -> patterns.Names:
    names = {(seam.layer, seam.name) for seam in seams if seam.name != ANY_NAME}
    return patterns.parameters_of((seam.schema for seam in seams), middleware) | names

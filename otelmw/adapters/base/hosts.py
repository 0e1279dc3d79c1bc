"""The supported hosts. Each is hooked when the program imports it, and loaded at its first use."""

import functools
import importlib
import importlib.util
import logging
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from wrapt import register_post_import_hook

from otelmw.adapters.base import entry, patching
from otelmw.adapters.base.calls import Call, refuse_use
from otelmw.adapters.base.coverage import out_of_reach
from otelmw.adapters.base.entry import EntryPoint
from otelmw.core.context import Context
from otelmw.core.plan import Plan
from otelmw.core.signals import LAYERS
from otelmw.telemetry.twins import Twins, declare_twins


@dataclass(eq=False)
class Host:
    """Its package declares `ENTRY_POINTS`, `PRIVATE_NAMES` and `TWIN_SPANS`, and imports no host.

    If `wraps` says that there is something to wrap, its module `wrapping` has `supports(obj)`,
    `seams(obj)`, `wrap(obj, plan, **options)` and perhaps `native(plan, **options)`.
    """

    key: str
    package: str
    distribution: str
    #: The oldest release that passes the conformance suite, and the first that is not vouched for.
    oldest: str
    below: str
    wraps: str = ""
    #: Why it cannot be hooked.
    fault: str | None = None
    _guards: dict[EntryPoint, Callable[..., Any]] | None = None
    _hooked: list[tuple[type, str, patching.Wrapper]] = field(default_factory=list)

    @property
    def versions(self) -> str:
        return f"{self.distribution}>={self.oldest},<{self.below}"

    @functools.cached_property
    def declared(self) -> ModuleType:
        return importlib.import_module(f"otelmw.adapters.{self.key}")

    @functools.cached_property
    def installed(self) -> str | None:
        from importlib.metadata import distributions

        return next((each.version for each in distributions(name=self.distribution)), None)

    def install(self) -> None:
        for point in self.declared.ENTRY_POINTS:
            module = point.target.partition(":")[0]
            register_post_import_hook(functools.partial(self._hook, point), module)
        for twins in self.declared.TWIN_SPANS:
            is_twin = functools.partial(self._is_twin, twins)
            declare_twins(twins.scope, is_twin, keeps_current=twins.keeps_current)

    def guard(self, point: EntryPoint) -> Callable[..., Any]:
        """What serves an entry point where a plan is in force."""
        guards = self._loaded()
        return guards[point] if self.fault is None else functools.partial(self._unhooked, point)

    def adapter(self) -> ModuleType:
        """The module `wrapping`. Raises `UnsupportedError` if the host cannot be hooked."""
        self._loaded()
        if self.fault is not None:
            raise UnsupportedError(self.fault)
        return importlib.import_module(".wrapping", self.declared.__name__)

    def rehook(self, kind: type) -> None:
        """Hook what has taken the place of a hook since, or was added to a class after the fact."""
        for base, name, wrapper in self._hooked:
            if issubclass(kind, base):
                patching.patch(kind, name, wrapper)

    def _hook(self, point: EntryPoint, module: ModuleType) -> None:
        _ = self.installed  # it reads files, which the first call may not do on an event loop
        holder, name = point.target.partition(":")[2].split(".")
        try:
            base = getattr(module, holder)
        except (AttributeError, ImportError) as error:
            return self._fail(f"it lacks {point.target}: {error}")
        wrapper = entry.wrapper_for(self, point, base, name)
        if point.hooked_on != "subclasses" and not patching.patch(base, name, wrapper):
            return self._fail(f"it lacks {point.target}")
        if point.hooked_on != "class":
            patching.patch_subclasses(base, name, wrapper)
        if point.hooked_on == "both":
            self._hooked.append((base, name, wrapper))

    def _loaded(self) -> dict[EntryPoint, Callable[..., Any]]:
        if self._guards is None:
            found = _numbers(self.installed or self.oldest)
            if not _numbers(self.oldest) <= found < _numbers(self.below):
                self._fail("it is not a supported version")
            points = () if self.fault else self.declared.ENTRY_POINTS
            try:
                self._guards = {point: self._resolved(point) for point in points}
            except (AttributeError, ImportError, TypeError) as error:
                self._fail(f"its adapter does not load: {error}")
                self._guards = {}
            if self.fault and self.installed:
                logging.getLogger("otelmw").warning("%s Its calls are not recorded.", self.fault)
        return self._guards

    def _resolved(self, point: EntryPoint) -> Any:
        if importlib.util.find_spec(module := point.target.partition(":")[0]) is None:
            raise ImportError(f"there is no module {module}")
        if not isinstance(point.guard, str):
            return point.guard
        module, _, name = point.guard.partition(":")
        return getattr(importlib.import_module(module, self.declared.__name__), name)

    def _fail(self, why: str) -> None:
        what = f"{self.distribution} {self.installed or ''}".strip()
        self.fault = self.fault or f"{what} cannot be hooked: {why}. What works is {self.versions}."

    def _unhooked(
        self, point: EntryPoint, plan: Plan, owner: object, method: Any, /, *args: Any, **kw: Any
    ) -> Any:
        """Refuse the call if a policy concerns this host, and otherwise leave it alone."""
        outer: Call[Any] | None = Call.current()
        is_recorded = outer is not None and outer.ctx.layer == point.layer
        # With no such distribution, the package is the program's own and only shares the name.
        if point.layer and self.installed and not is_recorded:
            layers = {each.layer for each in self.declared.ENTRY_POINTS} - {None}
            gaps = out_of_reach(str(self.fault), LAYERS if "agent" in layers else sorted(layers))
            refuse_use(plan, point.layer, self.key, gaps)
        return method(*args, **kw)

    def _is_twin(self, twins: Twins, name: str, ctx: Context | None) -> bool:
        return twins.matches(name, ctx) and bool(self._loaded()) and self.fault is None


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


_FLOWS = "an Agent or a Workflow"
HOSTS = (
    Host("openai", "openai", "openai", "2.14", "4", "OpenAI and AzureOpenAI clients"),
    Host("anthropic", "anthropic", "anthropic", "1.11", "3", "Anthropic clients"),
    Host("agent_framework", "agent_framework", "agent-framework-core", "1.20", "2", _FLOWS),
    Host("langchain", "langgraph", "langgraph", "1.2.12", "2", "create_agent and other graphs"),
    Host("langchain_core", "langchain_core", "langchain-core", "1.6.6", "2"),
    Host("pydantic_ai", "pydantic_ai", "pydantic-ai-slim", "2.54", "3", "an Agent"),
    Host("openai_agents", "agents", "openai-agents", "0.23.1", "1", "Runner, not the Agent"),
    Host("adk", "google.adk", "google-adk", "2.11", "3", "a Runner or an agent"),
    Host("strands", "strands", "strands-agents", "1.72", "2", "an Agent, Swarm or Graph"),
    Host("fastmcp", "fastmcp", "fastmcp", "4.0.10", "5", "FastMCP servers and clients"),
    Host("mcp", "mcp", "mcp", "2.1.1", "3", "MCPServer, Client and ClientSession"),
)
_WRAPPABLE = [host for host in HOSTS if host.wraps]


class UnsupportedError(TypeError):
    """The object, or the version of its host, cannot be wrapped."""

    def __init__(self, problem: str) -> None:
        supported = "".join(f"\n  {host.versions}: {host.wraps}" for host in _WRAPPABLE)
        super().__init__(
            f"{problem} Supported:{supported}\n"
            "For plain functions, use @pipeline.agent, @pipeline.model or @pipeline.tool."
        )


@functools.cache
def install() -> None:
    """Hook each host that is imported, now or later."""
    for host in HOSTS:
        host.install()


def adapter_for(target: object) -> ModuleType:
    """The adapter that can wrap `target`, whose class is then certain to have its hooks."""
    kind = target if isinstance(target, type) else type(target)
    for ancestor in kind.__mro__:
        for host in _WRAPPABLE:
            is_own = f"{ancestor.__module__}.".startswith(f"{host.package}.")
            if is_own and (adapter := host.adapter()).supports(target):
                host.rehook(kind)
                return adapter
    raise UnsupportedError(f"Cannot wrap {kind.__module__}.{kind.__qualname__}.")


def adapter_named(key: str) -> ModuleType:
    """The adapter of a host, such as `pydantic_ai` or `pydantic-ai`."""
    for host in _WRAPPABLE:
        if host.key == key.replace("-", "_"):
            return host.adapter()
    keys = ", ".join(host.key for host in _WRAPPABLE)
    raise ValueError(f"no host is named {key!r}; hosts are {keys}")

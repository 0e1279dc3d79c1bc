"""Finds the adapter for an object, without importing any host that is not already in use."""

import functools
import importlib
import re
from dataclasses import dataclass
from types import ModuleType

from otelmw.adapters.client_spans import declare_client_twins


@dataclass(frozen=True)
class Host:
    """An adapter module has `supports(obj)`, `seams(obj)` and `wrap(obj, binding, **options)`.

    It has `native(binding, **options)` too if its host has a form of middleware of its own.
    """

    key: str
    package: str
    distribution: str
    oldest: tuple[int, int]
    wraps: str

    @property
    def versions(self) -> str:
        return f"{self.distribution}>={self.oldest[0]}.{self.oldest[1]},<{self.oldest[0] + 1}"


HOSTS = (
    Host("openai", "openai", "openai", (3, 77), "OpenAI and AzureOpenAI clients"),
    Host("anthropic", "anthropic", "anthropic", (2, 25), "Anthropic clients"),
    Host(
        "agent_framework",
        "agent_framework",
        "agent-framework-core",
        (1, 26),
        "an Agent or Workflow",
    ),
    Host("langchain", "langgraph", "langgraph", (1, 3), "create_agent and other compiled graphs"),
    Host("pydantic_ai", "pydantic_ai", "pydantic-ai-slim", (2, 85), "an Agent"),
    Host("openai_agents", "agents", "openai-agents", (0, 30), "Runner, not the Agent"),
    Host("adk", "google.adk", "google-adk", (2, 17), "a Runner or an agent"),
    Host("strands", "strands", "strands-agents", (1, 72), "an Agent, Swarm or Graph"),
    Host("fastmcp", "fastmcp", "fastmcp", (4, 2), "FastMCP servers and clients"),
    Host("mcp", "mcp", "mcp", (2, 3), "MCPServer, Client and ClientSession"),
)


class UnsupportedError(TypeError):
    """The object, or the version of its host, cannot be wrapped."""

    def __init__(self, problem: str) -> None:
        supported = "".join(f"\n  {host.versions}: {host.wraps}" for host in HOSTS)
        super().__init__(
            f"{problem} Supported:{supported}\n"
            "For plain functions, use @pipeline.agent, @pipeline.model or @pipeline.tool."
        )


def adapter_for(target: object) -> ModuleType:
    kind = target if isinstance(target, type) else type(target)
    for ancestor in kind.__mro__:
        for host in HOSTS:
            if f"{ancestor.__module__}.".startswith(f"{host.package}."):
                adapter = _load(host)
                if adapter.supports(target):
                    return adapter
    raise UnsupportedError(f"Cannot wrap {kind.__module__}.{kind.__qualname__}.")


def adapter_named(key: str) -> ModuleType:
    for host in HOSTS:
        if host.key == key.replace("-", "_"):
            return _load(host)
    raise ValueError(f"no host is named {key!r}; hosts are {', '.join(h.key for h in HOSTS)}")


@functools.cache
def _load(host: Host) -> ModuleType:
    from importlib.metadata import version

    installed = version(host.distribution)
    major, minor = map(int, re.findall(r"\d+", f"{installed}.0")[:2])
    if not host.oldest <= (major, minor) < (host.oldest[0] + 1, 0):
        raise UnsupportedError(f"{host.distribution} {installed} is not a supported version.")
    declare_client_twins()
    return importlib.import_module(f"otelmw.adapters.{host.key}")

"""The ways in which one client library differs from the other."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from otelmw.adapters.base import ANY_NAME, Seam, hosted_tool
from otelmw.core.middleware import Ability
from otelmw.core.offered import CALLER_RUN

_VERSION_SUFFIX = re.compile(r"(_preview)?(_\d+)*$")
_LOCAL_TOOLS = ("function", "custom", "namespace", "tool_search", *CALLER_RUN)


@dataclass(frozen=True)
class Endpoint:
    operation: str
    #: The field of the body that becomes `ctx.messages`.
    input: str
    #: Its streams report usage only when asked to, and end with `[DONE]`.
    is_completions: bool = False


@dataclass
class Settings:
    """What `wrap` was told of one client, and what has been learnt of it."""

    provider: str | None = None
    asks_usage: bool = True
    #: By model: when to ask for usage again after an objection, or 0 if the server has agreed.
    asks_after: dict[str, float] = field(default_factory=dict)
    #: The client's `base_url`, which can be assigned at any time, and the same as text.
    url: tuple[object, str] = None, ""

    @classmethod
    def of(cls, client: object) -> Settings:
        found: Settings | None = vars(client).get("_otelmw_settings")
        return found or vars(client).setdefault("_otelmw_settings", cls())


def http_of(client: Any) -> Any:
    """`httpx` or `httpx2`, whichever the client stands on."""
    return sys.modules[type(client.base_url).__module__.partition(".")[0]]


def opaque(name: str, *allows: Ability) -> Seam:
    """A billed request that is recorded, but whose content middleware is not shown."""
    why = "middleware cannot read or change its content"
    return Seam("model", name, frozenset({"observe", *allows}), why, on_use=True)


UNTYPED = opaque("untyped")


class Api:
    """One client library."""

    #: By a pattern for the end of the path: a model call that middleware can read, or another.
    routes: ClassVar[Mapping[str, Endpoint | Seam]]
    #: The gaps that show only in a call.
    other_gaps: ClassVar[tuple[Seam, ...]]
    #: The provider of a client whose address and class name none.
    maker: ClassVar[str]
    #: The types of the values that stand for an argument left out.
    absent: ClassVar[frozenset[type]]
    async_client: ClassVar[type]
    error: ClassVar[type[Exception]]

    def __init__(self) -> None:
        self.route = functools.lru_cache(256)(self._route)

    def cloud_of(self, client: Any) -> str | None:
        """The provider that the client's class stands for, whatever its address."""
        raise NotImplementedError

    def plain(self, body: dict[str, Any]) -> Any:
        """The body as JSON data, as it would be sent."""
        return body

    def seams(self, client: object) -> list[Seam]:
        billed = (route for route in self.routes.values() if isinstance(route, Seam))
        hosted = hosted_tool(ANY_NAME, on_use=True)
        return [Seam("model", ANY_NAME), hosted, *self.other_gaps, *billed, UNTYPED]

    def gaps(self, body: Mapping[str, Any], headers: Mapping[str, Any]) -> Iterator[Seam]:
        """What this request asks for that middleware cannot reach."""
        tools = body.get("tools")
        for tool in tools if isinstance(tools, Iterable) else ():
            kind = tool.get("type") if isinstance(tool, Mapping) else getattr(tool, "type", None)
            if isinstance(kind, str) and not self.runs_locally(kind, tool):
                yield hosted_tool(_VERSION_SUFFIX.sub("", kind))

    def runs_locally(self, kind: str, tool: Any) -> bool:
        return kind.startswith(_LOCAL_TOOLS)

    def _route(self, method: str, url: str) -> Endpoint | Seam | None:
        if method.lower() != "post":
            return None
        path = url.partition("?")[0].rstrip("/")
        found = (to for end, to in self.routes.items() if re.search(f"(^|/)({end})$", path))
        return next(found, None)

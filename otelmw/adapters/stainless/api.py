"""The ways in which one client library differs from the other."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from otelmw.adapters.coverage import ANY_NAME, Seam
from otelmw.core.signals import Layer

_VERSION_SUFFIX = re.compile(r"(_preview)?(_\d+)*$")


@dataclass(frozen=True)
class Endpoint:
    operation: str
    #: The field of the body that becomes `ctx.messages`.
    input: str
    #: Its streams report usage only when asked to, and end with `[DONE]`.
    is_completions: bool = False


def out_of_reach(layer: Layer, name: str, why: str) -> Seam:
    return Seam(layer, name, frozenset(), why, on_use=True)


def unrecorded(name: str) -> Seam:
    return out_of_reach("model", name, "the provider bills it, but it is not read as a model call")


def hosted_tool(kind: str) -> Seam:
    name = _VERSION_SUFFIX.sub("", kind)
    return replace(_HOSTED, name=name, why="the provider runs this tool")


UNTYPED = out_of_reach("model", "untyped", "the request or its reply is plain bytes")
_HOSTED = replace(out_of_reach("tool", ANY_NAME, "hosted tools run at the provider"), hosted=True)


class Api:
    """One client library."""

    #: By a pattern for the end of the path: a model call, or a billed call that is not one.
    routes: ClassVar[Mapping[str, Endpoint | Seam]]
    #: The gaps that `gaps` and `prepare` can find.
    other_gaps: ClassVar[tuple[Seam, ...]]
    #: How the types of the tools that the caller runs begin.
    local_tools: ClassVar[tuple[str, ...]]
    #: The types of the values that stand for an argument left out.
    absent: ClassVar[frozenset[type]]
    async_client: ClassVar[type]
    error: ClassVar[type[Exception]]

    def __init__(self) -> None:
        self.route = functools.lru_cache(256)(self._route)

    def provider(self, client: Any) -> str:
        raise NotImplementedError

    def prepare(self, client: Any, refuse_if_unguarded: Callable[[Seam], None]) -> None:
        """See to what this library does outside its `request`."""

    def plain(self, body: dict[str, Any]) -> Any:
        """The body as JSON data, as it would be sent."""
        return body

    def seams(self) -> list[Seam]:
        billed = (route for route in self.routes.values() if isinstance(route, Seam))
        return [Seam("model", ANY_NAME), _HOSTED, *self.other_gaps, *billed, UNTYPED]

    def gaps(self, body: Mapping[str, Any], headers: Mapping[str, Any]) -> Iterator[Seam]:
        """What this request asks for that middleware cannot reach."""
        tools = body.get("tools")
        for tool in tools if isinstance(tools, Iterable) else ():
            kind = tool.get("type") if isinstance(tool, Mapping) else getattr(tool, "type", None)
            if isinstance(kind, str) and not self.runs_locally(kind, tool):
                yield hosted_tool(kind)

    def runs_locally(self, kind: str, tool: Any) -> bool:
        return kind.startswith(self.local_tools)

    def _route(self, method: str, url: str) -> Endpoint | Seam | None:
        if method.lower() != "post":
            return None
        path = url.partition("?")[0].rstrip("/")
        found = (to for end, to in self.routes.items() if re.search(f"(^|/)({end})$", path))
        return next(found, None)

"""The `anthropic` clients: Anthropic itself, and the clouds that serve its models."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

import anthropic
from anthropic._base_client import AsyncAPIClient, SyncAPIClient
from anthropic._utils import prepare_request_data

from otelmw.adapters.binding import Binding
from otelmw.adapters.coverage import Seam
from otelmw.adapters.stainless.api import Api, Endpoint, hosted_tool, out_of_reach, unrecorded
from otelmw.adapters.stainless.guard import guard
from otelmw.cost.hosts import provider_for_host

_TOOL_RUNNER = out_of_reach(
    "tool", "tool_runner", "it calls its tools itself; decorate each with @pipeline.tool"
)
_BEDROCK = (
    anthropic.AnthropicBedrock,
    anthropic.AsyncAnthropicBedrock,
    anthropic.AnthropicBedrockMantle,
    anthropic.AsyncAnthropicBedrockMantle,
)
_VERTEX = (anthropic.AnthropicVertex, anthropic.AsyncAnthropicVertex)


class _Anthropic(Api):
    routes: ClassVar[Mapping[str, Endpoint | Seam]] = {
        "v1/messages": Endpoint("chat", "messages"),
        "v1/messages/batches": unrecorded("batches"),
        "v1/(sessions(/[^/]+/events)?|deployments/[^/]+/run|dreams)": unrecorded("sessions"),
    }
    other_gaps = (_TOOL_RUNNER,)
    local_tools = ("custom", "tool_search", "bash", "browser", "computer", "memory", "text_editor")
    absent = frozenset({anthropic.Omit, anthropic.NotGiven})
    async_client = AsyncAPIClient
    error = anthropic.APIError

    def provider(self, client: Any) -> str:
        if isinstance(client, _BEDROCK):
            return "aws.bedrock"
        if isinstance(client, _VERTEX):
            return "gcp.vertex_ai"
        return provider_for_host(client.base_url.host) or "anthropic"

    def prepare(self, client: Any, refuse_if_unguarded: Callable[[Seam], None]) -> None:
        client._set_open_telemetry(False)  # its own span would double each call and its tokens

    def plain(self, body: dict[str, Any]) -> Any:
        return prepare_request_data(body, location="body")

    def gaps(self, body: Mapping[str, Any], headers: Mapping[str, Any]) -> Iterator[Seam]:
        yield from super().gaps(body, headers)
        if body.get("mcp_servers"):
            yield hosted_tool("mcp_toolset")
        if "BetaToolRunner" in str(headers.get("x-stainless-helper")):
            yield _TOOL_RUNNER


_API = _Anthropic()


def supports(target: object) -> bool:
    return isinstance(target, SyncAPIClient | AsyncAPIClient)


def seams(client: object) -> list[Seam]:
    return _API.seams()


def wrap(client: Any, binding: Binding, *, provider: str | None = None) -> Any:
    return guard(client, binding, _API, provider, None)

"""What is particular to the `anthropic` library."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import anthropic
from anthropic._base_client import AsyncAPIClient, SyncAPIClient
from anthropic._utils import prepare_request_data

from otelmw.adapters.base import Plan, Seam, hosted_tool
from otelmw.adapters.stainless import guard
from otelmw.adapters.stainless.api import Api, Endpoint, opaque

_RUNS_TOOLS = "it calls its tools itself; decorate each with @pipeline.tool"
_TOOL_RUNNER = Seam("tool", "tool_runner", frozenset(), _RUNS_TOOLS, on_use=True)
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
        "v1/messages/batches": opaque("batches"),
        "v1/(sessions(/[^/]+/events)?|deployments/[^/]+/run|dreams)": opaque("sessions"),
    }
    other_gaps = (_TOOL_RUNNER,)
    maker = "anthropic"
    absent = frozenset({anthropic.Omit, anthropic.NotGiven})
    async_client = AsyncAPIClient
    error = anthropic.APIError

    def cloud_of(self, client: Any) -> str | None:
        if isinstance(client, _BEDROCK):
            return "aws.bedrock"
        return "gcp.vertex_ai" if isinstance(client, _VERTEX) else None

    def plain(self, body: dict[str, Any]) -> Any:
        return prepare_request_data(body, location="body")

    def gaps(self, body: Mapping[str, Any], headers: Mapping[str, Any]) -> Iterator[Seam]:
        yield from super().gaps(body, headers)
        if body.get("mcp_servers"):
            yield hosted_tool("mcp_toolset")
        if "BetaToolRunner" in str(headers.get("x-stainless-helper")):
            yield _TOOL_RUNNER


_API = _Anthropic()
request, seams = functools.partial(guard.request, _API), _API.seams
before_attempt = guard.before_attempt


def supports(target: object) -> bool:
    return isinstance(target, SyncAPIClient | AsyncAPIClient)


def wrap(client: Any, plan: Plan, *, provider: str | None = None) -> Any:
    if hasattr(client, "_set_open_telemetry"):  # older releases make no spans
        client._set_open_telemetry(False)
    return guard.wrap(client, plan, provider, None)


copied = functools.partial(guard.copied, wrap)

"""The `openai` clients: OpenAI itself, Azure and compatible endpoints."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

import openai

from otelmw.adapters.binding import Binding
from otelmw.adapters.coverage import Seam
from otelmw.adapters.stainless.api import Api, Endpoint, hosted_tool, unrecorded
from otelmw.adapters.stainless.guard import guard
from otelmw.core.middleware import ABILITIES
from otelmw.cost.counts import fields
from otelmw.cost.hosts import provider_for_host

_BACKGROUND = Seam(
    "model", "background", ABILITIES - {"replace"}, "its output is fetched later", on_use=True
)
_WEBSOCKET = unrecorded("websocket")


class _OpenAI(Api):
    routes: ClassVar[Mapping[str, Endpoint | Seam]] = {
        "chat/completions": Endpoint("chat", "messages", is_completions=True),
        "completions": Endpoint("text_completion", "prompt", is_completions=True),
        "responses|responses/compact|decisions": Endpoint("chat", "input"),
        "embeddings": Endpoint("embeddings", "input"),
        "batches": unrecorded("batches"),
        "images/(generations|edits|variations)": unrecorded("images"),
        "audio/(speech|transcriptions|translations)": unrecorded("audio"),
        "videos(/edits|/extensions|/[^/]+/remix)?": unrecorded("videos"),
        "threads(/[^/]+)?/runs(/[^/]+/submit_tool_outputs)?": unrecorded("assistants"),
        "agents/sessions(/[^/]+/events)?": unrecorded("sessions"),
        "(realtime|live)/(.*client_secrets|.*sessions|calls|.*/accept|.*/fork)": unrecorded(
            "realtime"
        ),
    }
    other_gaps = (_BACKGROUND, _WEBSOCKET)
    local_tools = (
        *("function", "custom", "namespace", "tool_search"),
        *("apply_patch", "computer", "local_shell"),
    )
    absent = frozenset({openai.Omit, openai.NotGiven})
    async_client = openai.AsyncOpenAI
    error = openai.APIError

    def provider(self, client: Any) -> str:
        if isinstance(client, openai.AzureOpenAI | openai.AsyncAzureOpenAI):
            return "azure.ai.openai"
        return provider_for_host(client.base_url.host) or "openai"

    def prepare(self, client: Any, refuse_if_unguarded: Callable[[Seam], None]) -> None:
        """A WebSocket never passes `request`, but asks one of these for its address."""
        prepare_options = client._prepare_options
        configure_azure = getattr(client, "_configure_realtime_with_api_key", None)

        def before_any_request(options: Any) -> Any:
            if options.url.startswith(("ws:", "wss:")):
                refuse_if_unguarded(_WEBSOCKET)
            return prepare_options(options)

        client._prepare_options = before_any_request
        if configure_azure is not None:

            def before_azure_realtime(*args: Any, **kwargs: Any) -> Any:
                refuse_if_unguarded(_WEBSOCKET)
                return configure_azure(*args, **kwargs)

            client._configure_realtime_with_api_key = before_azure_realtime

    def gaps(self, body: Mapping[str, Any], headers: Mapping[str, Any]) -> Iterator[Seam]:
        yield from super().gaps(body, headers)
        if body.get("web_search_options") is not None:
            yield hosted_tool("web_search")
        if body.get("background") and not body.get("stream"):
            yield _BACKGROUND

    def runs_locally(self, kind: str, tool: Any) -> bool:
        if kind == "shell":
            return fields(fields(tool).get("environment")).get("type") in (None, "local")
        return super().runs_locally(kind, tool)


_API = _OpenAI()


def supports(target: object) -> bool:
    return isinstance(target, openai.OpenAI | openai.AsyncOpenAI)


def seams(client: object) -> list[Seam]:
    return _API.seams()


def wrap(
    client: Any, binding: Binding, *, provider: str | None = None, stream_usage: bool | None = None
) -> Any:
    """`stream_usage=False` never adds `stream_options` to a request."""
    return guard(client, binding, _API, provider, stream_usage)

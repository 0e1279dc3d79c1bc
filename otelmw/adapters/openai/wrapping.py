"""What is particular to the `openai` library."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import openai

from otelmw.adapters.base.coverage import Seam, hosted_tool
from otelmw.adapters.stainless import guard
from otelmw.adapters.stainless.api import Api, Endpoint, unrecorded
from otelmw.adapters.stainless.call import ClientCall
from otelmw.core.middleware import ABILITIES
from otelmw.core.plan import Plan
from otelmw.cost.counts import fields

_BACKGROUND = Seam(
    "model", "background", ABILITIES - {"replace"}, "its output is fetched later", on_use=True
)
_WEBSOCKET = unrecorded("websocket")
_STORED_PROMPT = Seam(
    "tool", "stored_prompt", frozenset(), "the provider keeps its tools", on_use=True, hosted=True
)


class _OpenAI(Api):
    routes: ClassVar[Mapping[str, Endpoint | Seam]] = {
        "chat/completions": Endpoint("chat", "messages", is_completions=True),
        "completions": Endpoint("text_completion", "prompt", is_completions=True),
        "responses|responses/compact|decisions": Endpoint("chat", "input"),
        "embeddings": Endpoint("embeddings", "input"),
        "batches": unrecorded("batches"),
        "fine_tuning/(jobs|alpha/graders/run)|evals/[^/]+/runs": unrecorded("jobs"),
        "images/(generations|edits|variations)": unrecorded("images"),
        "audio/(speech|transcriptions|translations)": unrecorded("audio"),
        "videos(/edits|/extensions|/[^/]+/remix)?": unrecorded("videos"),
        "threads(/[^/]+)?/runs(/[^/]+/submit_tool_outputs)?": unrecorded("assistants"),
        "agents/sessions(/[^/]+/events)?": unrecorded("sessions"),
        "(realtime|live)/(.*client_secrets|.*sessions|calls|.*/accept|.*/fork)": unrecorded(
            "realtime"
        ),
    }
    other_gaps = (_BACKGROUND, _WEBSOCKET, _STORED_PROMPT)
    maker = "openai"
    absent = frozenset({openai.Omit, openai.NotGiven})
    async_client = openai.AsyncOpenAI
    error = openai.APIError

    def cloud_of(self, client: Any) -> str | None:
        is_azure = isinstance(client, (openai.AzureOpenAI, openai.AsyncAzureOpenAI))
        return "azure.ai.openai" if is_azure else None

    def gaps(self, body: Mapping[str, Any], headers: Mapping[str, Any]) -> Iterator[Seam]:
        yield from super().gaps(body, headers)
        if body.get("web_search_options") is not None:
            yield hosted_tool("web_search")
        if body.get("background") and not body.get("stream"):
            yield _BACKGROUND
        if isinstance(body.get("prompt"), Mapping) and "tools" not in body:
            yield _STORED_PROMPT

    def runs_locally(self, kind: str, tool: Any) -> bool:
        if kind == "shell":
            return fields(fields(tool).get("environment")).get("type") in (None, "local")
        return super().runs_locally(kind, tool)


_API = _OpenAI()
request = functools.partial(guard.request, _API)


def before_attempt(plan: Plan, client: Any, prepare: Any, /, options: Any) -> Any:
    if options.url.startswith(("ws:", "wss:")):
        return connect(plan, client, prepare, options)
    return guard.before_attempt(plan, client, prepare, options)


def connect(plan: Plan, client: Any, method: Any, /, *args: Any, **kwargs: Any) -> Any:
    ClientCall(_API, plan, client, _WEBSOCKET.name).refuse_use(_WEBSOCKET)
    return method(*args, **kwargs)


def supports(target: object) -> bool:
    return isinstance(target, openai.OpenAI | openai.AsyncOpenAI)


def seams(client: object) -> list[Seam]:
    return _API.seams()


def wrap(
    client: Any, plan: Plan, *, provider: str | None = None, stream_usage: bool | None = None
) -> Any:
    """`stream_usage=False` never adds `stream_options` to a request."""
    return guard.wrap(client, plan, provider, stream_usage)


copied = functools.partial(guard.copied, wrap)

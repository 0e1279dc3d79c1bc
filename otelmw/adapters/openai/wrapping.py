"""What is particular to the `openai` library."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import openai

from otelmw.adapters.base import ABILITIES, Plan, Seam, hosted_tool
from otelmw.adapters.stainless import guard
from otelmw.adapters.stainless.api import Api, Endpoint, opaque
from otelmw.adapters.stainless.call import OpaqueCall
from otelmw.cost.counts import fields

_BACKGROUND = Seam(
    "model", "background", ABILITIES - {"replace"}, "its output is fetched later", on_use=True
)
_WEBSOCKET = opaque("websocket")
_STORED_PROMPT = Seam(
    "tool", "stored_prompt", frozenset(), "the provider keeps its tools", on_use=True, hosted=True
)


class _OpenAI(Api):
    routes: ClassVar[Mapping[str, Endpoint | Seam]] = {
        "chat/completions": Endpoint("chat", "messages", is_completions=True),
        "completions": Endpoint("text_completion", "prompt", is_completions=True),
        "responses|responses/compact|decisions": Endpoint("chat", "input"),
        "embeddings": Endpoint("embeddings", "input"),
        "batches": opaque("batches"),
        "fine_tuning/(jobs|alpha/graders/run)|evals/[^/]+/runs": opaque("jobs"),
        "images/(generations|edits|variations)": opaque("images", "refuse"),
        "audio/(speech|transcriptions|translations)": opaque("audio", "refuse"),
        "videos(/edits|/extensions|/[^/]+/remix)?": opaque("videos"),
        "threads(/[^/]+)?/runs(/[^/]+/submit_tool_outputs)?": opaque("assistants"),
        "agents/sessions(/[^/]+/events)?": opaque("sessions"),
        "(realtime|live)/(.*client_secrets|.*sessions|calls|.*/accept|.*/fork)": opaque("realtime"),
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
request, seams = functools.partial(guard.request, _API), _API.seams


def before_attempt(plan: Plan, client: Any, prepare: Any, /, options: Any) -> Any:
    if options.url.startswith(("ws:", "wss:")):
        return connect(plan, client, prepare, options)
    return guard.before_attempt(plan, client, prepare, options)


def connect(plan: Plan, client: Any, method: Any, /, *args: Any, **kwargs: Any) -> Any:
    OpaqueCall(_API, plan, client, _WEBSOCKET, {}).call(lambda ctx: None)
    return method(*args, **kwargs)


def supports(target: object) -> bool:
    return isinstance(target, openai.OpenAI | openai.AsyncOpenAI)


def wrap(
    client: Any, plan: Plan, *, provider: str | None = None, stream_usage: bool | None = None
) -> Any:
    """`stream_usage=False` never adds `stream_options` to a request."""
    return guard.wrap(client, plan, provider, stream_usage)


copied = functools.partial(guard.copied, wrap)

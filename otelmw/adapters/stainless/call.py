"""One model call: sends what middleware left in the context, and returns what it left there.

Steps that wait are coroutines, which a sync client steps to their end with no event loop.
"""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

import httpx2
import pydantic

from otelmw.adapters.stainless.api import Api, Endpoint
from otelmw.adapters.stainless.deadlines import keep_deadlines
from otelmw.core import onion
from otelmw.core.context import ModelContext
from otelmw.cost.replies import Reply, read_reply
from otelmw.tools.result import as_text

_RAW_HEADER = "X-Stainless-Raw-Response"
_BODY_HEADERS = ("content-encoding", "content-length")


@dataclass
class Sender:
    """A client, with its `request` as it was before wrapping."""

    client: Any
    api: Api
    request: Callable[..., Any]
    is_async: bool
    #: False once the endpoint has turned `stream_options` down.
    asks_usage: bool = True


class Call:
    """A call whose reply comes whole."""

    #: What the client returned for the latest attempt, and the reply that middleware saw of it.
    sent: Any = None
    _reply: Any = None

    def __init__(
        self, sender: Sender, endpoint: Endpoint, cast_to: Any, options: Any, how: dict[str, Any]
    ) -> None:
        self.sender, self.endpoint = sender, endpoint
        self.cast_to, self.options, self.how = cast_to, options, how
        #: Set under `with_raw_response` and `with_streaming_response`.
        self.raw = options.headers.get(_RAW_HEADER) if options.headers else None

    def run(self, ctx: ModelContext) -> Any:
        """What the client's own `request` returns: a result, or an awaitable of one."""
        if self.sender.is_async:
            return self._run_async(ctx)
        result = onion.call(ctx, self._fetch_blocking if self.raw else self.send)
        return onion.finish_sync(self._deliver(ctx)) if self.raw or ctx.chain.steps else result

    async def _run_async(self, ctx: ModelContext) -> Any:
        result = await onion.acall(ctx, self._fetch if self.raw else self.send)
        return await self._deliver(ctx) if self.raw or ctx.chain.steps else result

    async def done(self, work: Any) -> Any:
        return await work if self.sender.is_async else work

    def send(self, ctx: ModelContext, **added: Any) -> Any:
        """Make one attempt, with `added` in its body."""
        changes: dict[str, Any] = {}
        if added or ctx.chain.steps:
            messages = {} if ctx.messages is None else {self.endpoint.input: ctx.messages}
            changes = {"json_data": {**messages, **ctx.options, **added}, "extra_json": None}
        if ctx.deadline is not None:
            keep_deadlines(self.sender.client)
        if ctx.chain.repeats:
            changes["max_retries"] = 0
        if self.options.post_parser and not (self.raw or ctx.streaming):
            ctx.reader = changes["post_parser"] = _Parser(self.options.post_parser)
        options = self.options.model_copy(update=changes) if changes else self.options
        return self.sender.request(self.cast_to, options, **self.how)

    async def respond_with(self, response: httpx2.Response) -> Any:
        """What the client makes of `response`."""
        how = {"stream": False, "stream_cls": None, **self.how}
        made = self.sender.client._process_response(
            cast_to=self.cast_to, options=self.options, response=response, **how
        )
        return await self.done(made)

    def response(self, real: Any, content_type: str, **body: Any) -> httpx2.Response:
        """A response with another body. It looks like `real`, unless no request was answered."""
        if real is None:
            url = self.sender.client.base_url.join(self.options.url.lstrip("/"))
            request = httpx2.Request("POST", url, headers={_RAW_HEADER: self.raw or ""})
            headers = {"content-type": content_type}
            return httpx2.Response(200, headers=headers, request=request, **body)
        kept = real.headers.copy()
        for name in _BODY_HEADERS:
            kept.pop(name, None)
        return httpx2.Response(
            real.status_code, headers=kept, request=real.request, extensions=real.extensions, **body
        )

    def _fetch_blocking(self, ctx: ModelContext) -> Any:
        return onion.finish_sync(self._fetch(ctx))

    async def _fetch(self, ctx: ModelContext) -> Any:
        """The reply inside a raw response."""
        self.sent = sent = await self.done(self.send(ctx))
        http = sent.http_response
        await self.done(http.aread() if self.sender.is_async else http.read())
        try:
            self._reply = sent._parse() if self.options.post_parser else await _parsed(sent)
        except (ValueError, self.sender.api.error):
            self._reply = http.text  # the caller may never parse it, so the call stands
        return self._reply

    async def _deliver(self, ctx: ModelContext) -> Any:
        """`ctx.result` in the form that the caller asked for."""
        result = ctx.result
        if self.raw and self._is_as_sent(ctx):
            return self.sent
        if not self.raw and not self._needs_parsing(ctx):
            return result
        real = self.sent and self.sent.http_response
        response = self.response(real, "application/json", content=as_json(result))
        return await self.respond_with(response)

    def _is_as_sent(self, ctx: ModelContext) -> bool:
        if self.sent is None or ctx.result is not self._reply:
            return False
        may_edit = any("replace" in step.needs_at("model") for step in ctx.chain.steps)
        if not may_edit or isinstance(ctx.result, str):
            return True
        return as_json(ctx.result) == as_json(self.sent._parse())  # it may be edited in place

    def _needs_parsing(self, ctx: ModelContext) -> bool:
        """Whether a middleware gave a reply that is not yet of the type that the caller gets."""
        result = ctx.result
        if isinstance(result, dict):
            return read_reply(result) is not None
        if not self.options.post_parser or not isinstance(result, pydantic.BaseModel):
            return False
        return ctx.reader is None or type(result) is not ctx.reader.makes


class _Parser:
    """Keeps the reply that `parse` works on, which is billed even if parsing it raises."""

    makes: type | None = None
    _body: Any = None

    def __init__(self, parse: Callable[[Any], Any]) -> None:
        self._parse = parse

    def __call__(self, body: Any) -> Any:
        self._body = body
        parsed = self._parse(body)
        self.makes = type(parsed)
        return parsed

    @property
    def reply(self) -> Reply | None:
        return read_reply(self._body)


async def _parsed(raw: Any) -> Any:
    """The response keeps what it has parsed, so the caller's `parse()` is then free."""
    parsed = raw.parse()
    return await parsed if isinstance(parsed, Coroutine) else parsed


def as_json(value: Any) -> str:
    """A reply or a chunk as the provider would have sent it."""
    if isinstance(value, pydantic.BaseModel):
        return value.model_dump_json(by_alias=True, exclude_unset=True, warnings=False)
    return as_text(value)

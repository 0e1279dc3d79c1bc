"""One model call: sends what middleware left in the context, and returns what it left there.

Steps that wait are coroutines, which a sync client steps to their end with no event loop.
"""

from collections.abc import Callable, Coroutine
from typing import Any

import pydantic

from otelmw.adapters.base import ModelCall, ModelContext, Plan, Seam, as_text, own_plan
from otelmw.adapters.stainless.api import Api, Endpoint, Settings, http_of
from otelmw.core import onion
from otelmw.core.reply import Reply
from otelmw.core.text import model_name
from otelmw.cost.replies import read_reply

_RAW_HEADER = "X-Stainless-Raw-Response"
_BODY_HEADERS = ("content-encoding", "content-length")


class ClientCall(ModelCall):
    """A billed request of one client."""

    subject: Any

    def __init__(self, api: Api, plan: Plan, client: Any, body: Any, name: str = "unknown") -> None:
        self.api, self.settings = api, Settings.of(client)
        self.is_async = isinstance(client, api.async_client)
        if self.settings.url[0] is not client.base_url:
            self.settings.url = client.base_url, str(client.base_url)
        name, url = model_name(body.get("model"), name), self.settings.url[1]
        super().__init__(plan, client, name, None, None, body, url=url)
        ctx, outer, self.is_unwrapped = self.ctx, self.ctx.parent, own_plan(client) is None
        #: The model call that this client only sends: a decorated function's, or a framework's.
        self._sends_for = outer if self.is_unwrapped and outer and outer.layer == "model" else None
        senders = getattr(self._sends_for, "provider", None)
        named = self.settings.provider, api.cloud_of(client), ctx.provider, senders, api.maker
        ctx.provider = next(each for each in named if each and each != "unknown")


class OpaqueCall(ClientCall):
    """A request that is sent as it is, and charged for whatever its reply says."""

    def __init__(self, api: Api, plan: Plan, client: Any, gap: Seam, body: Any) -> None:
        pairs = body.items() if isinstance(body, dict) else ()
        shown = {name: value for name, value in pairs if type(value) in (str, int)}
        super().__init__(api, plan, client, shown, gap.name)
        outer = self.ctx.parent
        own = "speech" if gap.name == "audio" and "input" in shown else gap.name
        self.ctx.operation = outer.operation if outer and outer.layer == "model" else own
        if self._sends_for is None:
            self.accept_or_refuse(gap)


class WholeCall(ClientCall):
    """A call whose reply comes whole."""

    #: What the client returned for the latest attempt, and the reply that middleware saw of it.
    sent: Any = None
    _reply: Any = None

    def __init__(
        self,
        api: Api,
        plan: Plan,
        client: Any,
        request: Callable[..., Any],
        endpoint: Endpoint,
        cast_to: Any,
        options: Any,
        how: dict[str, Any],
    ) -> None:
        given = {**options.json_data, **options.extra_json} if options.extra_json else None
        pairs = (given or options.json_data).items()
        body = {name: value for name, value in pairs if type(value) not in api.absent}
        super().__init__(api, plan, client, body)
        self._request, self.endpoint = request, endpoint
        self.cast_to, self.options, self.how = cast_to, options, how
        #: Set under `with_raw_response` and `with_streaming_response`.
        self.raw = options.headers.get(_RAW_HEADER) if options.headers else None
        judged = self._sends_for and ModelCall.current()
        self.asks_usage = self.settings.asks_usage and (not judged or judged.asks_usage)
        self.ctx.operation = endpoint.operation
        if not judged and (self.middleware or self.plan.captures):
            unroll_generators(body, options)
            if any("rewrite" in one.needs_at("model") for one in self.applying()):
                body = _copied(api.plain(body))
            self.check_tools(api.gaps(body, options.headers or {}))
        self.ctx.messages, self.ctx.options = body.pop(endpoint.input, None), body

    def start(self) -> Any:
        """What the client's own `request` returns: a result, or an awaitable of one."""
        if self.is_async:
            return self._run_async()
        result = self.call(self._fetch_blocking if self.raw else self.send)
        return onion.finish_sync(self._deliver()) if self.raw or self.has_middleware else result

    async def _run_async(self) -> Any:
        result = await self.acall(self._fetch if self.raw else self.send)
        return await self._deliver() if self.raw or self.has_middleware else result

    async def done(self, work: Any) -> Any:
        return await work if self.is_async else work

    def send(self, ctx: ModelContext, **added: Any) -> Any:
        """Make one attempt, with `added` in its body."""
        changes: dict[str, Any] = {}
        if added or self.has_middleware:
            messages = {} if ctx.messages is None else {self.endpoint.input: ctx.messages}
            changes = {"json_data": {**messages, **ctx.options, **added}, "extra_json": None}
        if self.repeats:
            changes["max_retries"] = 0
        if self.options.post_parser and not (self.raw or ctx.streaming):
            self.reader = changes["post_parser"] = _Parser(self.options.post_parser, self)
        options = self.options.model_copy(update=changes) if changes else self.options
        return self._request(self.cast_to, options, **self.how)

    async def respond_with(self, response: Any) -> Any:
        """What the client makes of `response`."""
        how = {"stream": False, "stream_cls": None, **self.how}
        made = self.subject._process_response(
            cast_to=self.cast_to, options=self.options, response=response, **how
        )
        return await self.done(made)

    def response(self, real: Any, content_type: str, **body: Any) -> Any:
        """A response with another body. It looks like `real`, unless no request was answered."""
        http = http_of(self.subject)
        if real is None:
            url = self.subject.base_url.join(self.options.url.lstrip("/"))
            request = http.Request("POST", url, headers={_RAW_HEADER: self.raw or ""})
            headers = {"content-type": content_type}
            return http.Response(200, headers=headers, request=request, **body)
        kept = real.headers.copy()
        for name in _BODY_HEADERS:
            kept.pop(name, None)
        return http.Response(
            real.status_code, headers=kept, request=real.request, extensions=real.extensions, **body
        )

    def _fetch_blocking(self, ctx: ModelContext) -> Any:
        return onion.finish_sync(self._fetch(ctx))

    async def _fetch(self, ctx: ModelContext) -> Any:
        """The reply inside a raw response."""
        self.sent = sent = await self.done(self.send(ctx))
        http = sent.http_response
        await self.done(http.aread() if self.is_async else http.read())
        try:
            self._reply = sent._parse() if self.options.post_parser else await _parsed(sent)
        except (ValueError, self.api.error):
            self._reply = http.text  # the caller may never parse it, so the call stands
        return self._reply

    async def _deliver(self) -> Any:
        """`ctx.result` in the form that the caller asked for."""
        result = self.ctx.result
        if self.raw and self._is_as_sent(result):
            return self.sent
        if not self.raw and not self._needs_parsing(result):
            return result
        real = self.sent and self.sent.http_response
        response = self.response(real, "application/json", content=as_json(result))
        return await self.respond_with(response)

    def _is_as_sent(self, result: object) -> bool:
        if self.sent is None or result is not self._reply:
            return False
        steps = self.applying() if self.has_middleware else ()
        if isinstance(result, str) or not any("replace" in one.needs_at("model") for one in steps):
            return True
        return as_json(result) == as_json(self.sent._parse())  # it may be edited in place

    def _needs_parsing(self, result: object) -> bool:
        """Whether a middleware gave a reply that is not yet of the type that the caller gets."""
        if isinstance(result, dict):
            return read_reply(result) is not None
        if not self.options.post_parser or not isinstance(result, pydantic.BaseModel):
            return False
        return self.reader is None or type(result) is not self.reader.makes


class _Parser:
    """Keeps the reply that `parse` works on, which is billed even if parsing it raises."""

    makes: type | None = None
    _body: Any = None

    def __init__(self, parse: Callable[[Any], Any], call: ModelCall) -> None:
        self._parse, self._call = parse, call

    def __call__(self, body: Any) -> Any:
        self._body = body
        parsed = self._parse(self._call.rewritten(body))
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


def unroll_generators(body: Any, options: Any) -> None:
    """A generator can be read only once, so the client must send our list in its place."""
    if lists := {name: list(value) for name, value in body.items() if hasattr(value, "__next__")}:
        body.update(lists)
        options.json_data, options.extra_json = dict(body), None


def _copied(value: Any) -> Any:
    """A copy that middleware can edit in place. Text is shared, so its length costs nothing."""
    if isinstance(value, dict):
        return {key: item if type(item) is str else _copied(item) for key, item in value.items()}
    return list(map(_copied, value)) if isinstance(value, list | tuple) else value

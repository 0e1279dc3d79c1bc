"""Hooks a client's `request`, which every call passes once, outside the client's own retries."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import httpx2

from otelmw.adapters.binding import Binding
from otelmw.adapters.coverage import Seam
from otelmw.adapters.model_calls import DEFAULT_PORTS
from otelmw.adapters.stainless.api import UNTYPED, Api, Endpoint
from otelmw.adapters.stainless.call import Call, Sender
from otelmw.adapters.stainless.streamed import StreamedCall
from otelmw.core import onion
from otelmw.core.context import ModelContext

_ATTRIBUTE = "_otelmw_guard"


def guard(
    client: Any, binding: Binding, api: Api, provider: str | None, stream_usage: bool | None
) -> Any:
    """Guard `client` in place. A setting that is None stays as it was."""
    if provider is not None and not (isinstance(provider, str) and provider):
        raise TypeError(f"provider must be a name such as 'groq', not {provider!r}")
    if not isinstance(stream_usage, bool | None):
        raise TypeError(f"stream_usage must be True or False, not {stream_usage!r}")
    if (own := binding.claim(client)) is not None:
        vars(client)[_ATTRIBUTE] = _Guard(client, own, api)
    hooks: _Guard = vars(client)[_ATTRIBUTE]
    if provider is not None:
        hooks.provider = provider
    if stream_usage is not None:
        hooks.sender.asks_usage = stream_usage
    return client


class _Guard:
    provider: str | None = None

    def __init__(self, client: Any, binding: Binding, api: Api) -> None:
        self.client, self.binding, self.api = client, binding, api
        self.sender = Sender(client, api, client.request, isinstance(client, api.async_client))
        self._base_url = None
        api.prepare(client, self._refuse_if_unguarded)
        client.request = self.request
        client.copy = self._guarding(client.copy)
        client.with_options = self._guarding(client.with_options)

    def request(self, cast_to: Any, options: Any, **how: Any) -> Any:
        route = self.api.route(options.method, options.url)
        if isinstance(route, Endpoint):
            if isinstance(options.json_data, dict) and cast_to is not httpx2.Response:
                kind = StreamedCall if how.get("stream") else Call
                call = kind(self.sender, route, cast_to, options, how)
                return call.run(self._context(route, options))
            route = UNTYPED
        if route is not None:
            self._refuse_if_unguarded(route)
        return self.sender.request(cast_to, options, **how)

    def _context(self, endpoint: Endpoint, options: Any) -> ModelContext:
        absent = self.api.absent
        given = options.json_data
        if options.extra_json:
            given = {**given, **options.extra_json}
        body = {name: value for name, value in given.items() if type(value) not in absent}
        ctx = self._new_context(str(body.get("model") or "unknown"))
        ctx.operation = endpoint.operation
        middleware = self.binding.middleware_for(ctx)
        if middleware or ctx.plan.captures:
            _unroll_generators(body, options)
        if middleware:
            own = (one for one in middleware if one.applies_to("model", ctx.name))
            if any("rewrite" in one.needs_at("model") for one in own):
                body = _copied(self.api.plain(body))
            self.binding.refuse_gaps(ctx, self.api.gaps(body, options.headers or {}))
        ctx.messages, ctx.options = body.pop(endpoint.input, None), body
        return ctx

    def _new_context(self, name: str) -> ModelContext:
        url = self.client.base_url
        if url is not self._base_url:  # it can be assigned at any time
            self._host_provider = self.api.provider(self.client)
            self._server = url.host, url.port or DEFAULT_PORTS.get(url.scheme)
            self._base_url = url
        ctx = ModelContext(self.binding.plan, name, self.provider or self._host_provider)
        ctx.server, ctx.native = self._server, self.client
        return ctx

    def _refuse_if_unguarded(self, seam: Seam) -> None:
        ctx = self._new_context(seam.name)
        self.binding.refuse_gaps(ctx, [seam])
        if ctx.latched is not None:
            onion.record_refusal(ctx)

    def _guarding(self, copy: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(copy)
        def guarded_copy(**changes: Any) -> Any:
            asks_usage = self.sender.asks_usage
            return guard(copy(**changes), self.binding, self.api, self.provider, asks_usage)

        return guarded_copy


def _unroll_generators(body: dict[str, Any], options: Any) -> None:
    """A generator can be read only once, so the client must send our list in its place."""
    if lists := {name: list(value) for name, value in body.items() if hasattr(value, "__next__")}:
        body.update(lists)
        options.json_data, options.extra_json = dict(body), None


def _copied(value: Any) -> Any:
    """A copy that middleware can edit in place. Text is shared, so its length costs nothing."""
    if isinstance(value, dict):
        return {key: item if type(item) is str else _copied(item) for key, item in value.items()}
    return list(map(_copied, value)) if isinstance(value, list | tuple) else value

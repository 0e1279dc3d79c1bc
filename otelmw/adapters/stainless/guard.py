"""Serves a client's entry points: tells a model call from any other request, and opens it."""

import re
import sys
from time import monotonic
from typing import Any

from otelmw.adapters.base import Plan, bind, own_plan
from otelmw.adapters.stainless.api import UNTYPED, Api, Endpoint, Settings, http_of
from otelmw.adapters.stainless.call import ClientCall, OpaqueCall, WholeCall, unroll_generators
from otelmw.adapters.stainless.streamed import StreamedCall
from otelmw.core import texts, waiting
from otelmw.core.scope import current
from otelmw.cost.counts import fields

# The deadline must strike first, so that the caller gets `TimedOut` and not the client's error.
_GRACE_SECONDS = 0.05
_HTTP = "httpx", "httpx2"
_ONLY_READ = ("count_tokens", "input_tokens", "moderations", "search")
_ADMINISTERS = re.compile("organization|projects|tunnels|user_profiles|vaults|webhook").match


def wrap(client: Any, plan: Plan, provider: str | None, stream_usage: bool | None) -> Any:
    """Guard `client` in place. A setting that is None stays as it was."""
    if provider is not None and not (isinstance(provider, str) and provider):
        raise TypeError(f"provider must be a name such as 'groq', not {provider!r}")
    if not isinstance(stream_usage, bool | None):
        raise TypeError(f"stream_usage must be True or False, not {stream_usage!r}")
    bind(client, plan)
    settings = Settings.of(client)
    settings.provider = provider or settings.provider
    settings.asks_usage = settings.asks_usage if stream_usage is None else stream_usage
    return client


def copied(wrap_copy: Any, plan: Plan, client: Any, copy: Any, /, **changes: Any) -> Any:
    if (own := own_plan(client)) is None:
        return copy(**changes)
    settings = Settings.of(client)
    return wrap(wrap_copy(copy(**changes), own), own, settings.provider, settings.asks_usage)


def request(
    api: Api, plan: Plan, client: Any, send: Any, /, cast_to: Any, options: Any, **how: Any
) -> Any:
    route = api.route(options.method, options.url)
    if isinstance(route, Endpoint):
        if isinstance(options.json_data, dict) and getattr(cast_to, "__module__", "") not in _HTTP:
            kind = StreamedCall if how.get("stream") else WholeCall
            return kind(api, plan, client, send, route, cast_to, options, how).start()
        route = UNTYPED
    if route is None:
        return send(cast_to, _cleaned(api, plan, options), **how)
    call = OpaqueCall(api, plan, client, route, options.json_data)
    return (call.acall if call.is_async else call.call)(lambda ctx: send(cast_to, options, **how))


def _cleaned(api: Api, plan: Plan, options: Any) -> Any:
    """A request that is not billed may still carry the user's text."""
    path = options.url.partition("?")[0].removeprefix("/v1").strip("/")
    if options.method.lower() == "get" or _ADMINISTERS(path) or not texts.are_read(plan):
        return options
    unroll_generators(fields(options.json_data), options)
    body = api.plain({**fields(options.json_data), **(options.extra_json or {})})
    name, is_kept = path.partition("/")[0], not path.endswith(_ONLY_READ)
    sent = texts.cleaned(plan, name, body, is_kept=is_kept, has_files=bool(options.files))
    changes = {"json_data": sent, "extra_json": None}
    return options if sent is body else options.model_copy(update=changes)


def before_attempt(plan: Plan, client: Any, prepare: Any, /, options: Any) -> Any:
    """Keep an HTTP attempt inside its call's deadline, or an abandoned call would keep retrying."""
    ctx = current()
    if ctx is not None and ctx.native is client and ctx.deadline is not None:
        if (left := ctx.deadline - monotonic()) <= 0:
            raise waiting.timed_out()
        is_given = options.timeout or options.timeout is None
        timeout = options.timeout if is_given else client.timeout
        options.timeout = _at_most(http_of(client).Timeout, timeout, left + _GRACE_SECONDS)
    return prepare(options)


def before_retry(plan: Plan, client: Any, sleep: Any, /, **retry: Any) -> Any:
    if (call := ClientCall.current()) and retry.get("response") is None:
        call.note_lost_request(sys.exception())
    return sleep(**retry)


def _at_most(kind: Any, timeout: Any, seconds: float) -> Any:
    limits = (timeout if hasattr(timeout, "as_dict") else kind(timeout)).as_dict()
    return kind(**{phase: min(limit or seconds, seconds) for phase, limit in limits.items()})

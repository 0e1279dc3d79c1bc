"""Who is asking. `request_context` is the only source of identity."""

from __future__ import annotations

import functools
import inspect
import os
import random
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, ParamSpec, TypeVar, cast

from otelmw.core.middleware import Middleware, MiddlewareLike, as_middleware
from otelmw.core.scope import CURRENT
from otelmw.core.text import exportable
from otelmw.core.waiting import inside

P = ParamSpec("P")
R = TypeVar("R")

MAX_ID_LENGTH = 512
_NOTHING: Mapping[str, Any] = MappingProxyType({})


@dataclass(frozen=True, slots=True)
class Identity:
    """The verified caller. It is false when it names nobody."""

    tenant: str | None = None
    user: str | None = None
    roles: frozenset[str] = frozenset()
    claims: Mapping[str, Any] = field(default_factory=lambda: _NOTHING, hash=False, repr=False)

    def __bool__(self) -> bool:
        return bool(self.tenant or self.user or self.roles or self.claims)


@dataclass(slots=True, eq=False)
class Request:
    """What `request_context` set, merged with the contexts around it."""

    identity: Identity
    correlation_id: str | None
    session_id: str | None
    values: Mapping[str, Any] = field(repr=False)
    metadata: Mapping[str, Any] = field(repr=False)
    middleware: tuple[Middleware, ...]
    # Where per-request limits keep their counts. None outside any request.
    state: dict[object, Any] | None = field(repr=False)
    tenant_label: str = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self.tenant_label = exportable(self.identity.tenant or "")
        self.correlation_id = self.correlation_id and exportable(self.correlation_id)


NO_REQUEST = Request(Identity(), None, None, _NOTHING, _NOTHING, (), None)
REQUEST: ContextVar[Request] = ContextVar("otelmw.request", default=NO_REQUEST)


# Not the shared generator, which applications seed, nor `os.urandom`, which drops the GIL.
_ids = random.Random()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_ids.seed)


def new_correlation_id() -> str:
    return _ids.randbytes(16).hex()


@contextmanager
def request_context(
    *,
    tenant: str | None = None,
    user: str | None = None,
    roles: Iterable[str] | None = None,
    claims: Mapping[str, Any] | None = None,
    correlation_id: str | None = None,
    session_id: str | None = None,
    values: Mapping[str, Any] | None = None,
    metadata: Mapping[str, Any] | None = None,
    middleware: Iterable[MiddlewareLike] = (),
) -> Iterator[Request]:
    """Set the identity and correlation ID of every call made inside the block.

    Naming any of `tenant`, `user`, `roles` or `claims` replaces an outer identity whole.
    """
    outer = REQUEST.get()
    names_identity = not (tenant is None and user is None and roles is None and claims is None)
    # Code inside a run cannot reset its request's limits by opening another context.
    is_new = CURRENT.get() is None and (names_identity or correlation_id is not None)
    request = Request(
        _identity(tenant, user, roles, claims) if names_identity else outer.identity,
        _checked_id("correlation_id", correlation_id) or outer.correlation_id,
        _checked_id("session_id", session_id) or outer.session_id,
        MappingProxyType({**outer.values, **values}) if values else outer.values,
        {**outer.metadata, **metadata} if metadata else outer.metadata,
        (*outer.middleware, *map(as_middleware, middleware)),
        {} if is_new or outer.state is None else outer.state,
    )
    token = REQUEST.set(request)
    try:
        yield request
    finally:
        REQUEST.reset(token)


def caller_keywords(caller: object) -> dict[str, Any]:
    """The keywords of `request_context`, from what an application's identity function returned.

    They always name an identity, so that a server never inherits one.
    """
    if isinstance(caller, Identity):
        caller = {name: getattr(caller, name) for name in ("tenant", "user", "roles", "claims")}
    if not isinstance(caller, Mapping | None):
        raise TypeError(f"expected an Identity, a dict or None, not {type(caller).__name__}")
    return {**(caller or {}), "roles": (caller or {}).get("roles") or ()}


def bind(function: Callable[P, R]) -> Callable[P, R]:
    """Carry the present identity, run and trace to wherever `function` is called."""
    captured = copy_context()

    # Each call gets a copy, because two threads cannot enter one context.
    def bound(*args: P.args, **kwargs: P.kwargs) -> R:
        return captured.copy().run(function, *args, **kwargs)

    async def bound_async(*args: P.args, **kwargs: P.kwargs) -> Any:
        coroutine: Any = function(*args, **kwargs)
        return await inside(captured.copy(), coroutine)

    chosen: Any = bound_async if inspect.iscoroutinefunction(function) else bound
    return cast(Callable[P, R], functools.wraps(function)(chosen))


def _identity(
    tenant: str | None,
    user: str | None,
    roles: Iterable[str] | None,
    claims: Mapping[str, Any] | None,
) -> Identity:
    if isinstance(roles, str):
        raise TypeError(f"roles must be a list of names, such as [{roles!r}], not one string")
    return Identity(
        _checked_id("tenant", tenant),
        _checked_id("user", user),
        frozenset(roles or ()),
        _frozen(dict(claims)) if claims else _NOTHING,
    )


def _checked_id(name: str, value: object) -> str | None:
    if value is None:
        return None
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a string, not {type(value).__name__}")
    if len(value) > MAX_ID_LENGTH:
        raise ValueError(f"{name} is longer than {MAX_ID_LENGTH} characters")
    return value or None


def _frozen(value: Any) -> Any:
    if isinstance(value, Mapping):
        return MappingProxyType({key: _frozen(item) for key, item in value.items()})
    if isinstance(value, list | tuple):
        return tuple(map(_frozen, value))
    return frozenset(value) if isinstance(value, set) else value

"""What limits that count in a store share."""

from __future__ import annotations

from collections.abc import Iterable
from concurrent.futures import Future
from typing import Any, Literal, TypeVar

from otelmw.core.context import Context
from otelmw.core.signals import Denied
from otelmw.policies.base import RefusingPolicy
from otelmw.policies.scopes import Scope
from otelmw.policies.stores.contract import StoreUnavailable

T = TypeVar("T")
OnStoreError = Literal["deny", "allow"]


class StoredLimit(RefusingPolicy):
    def __init__(
        self,
        scope: Scope,
        name: str | None,
        on_store_error: OnStoreError,
        only: Iterable[str] | None,
        enforce: bool,
    ) -> None:
        super().__init__(only=only, enforce=enforce)
        if on_store_error not in ("deny", "allow"):
            raise ValueError(f"on_store_error must be 'deny' or 'allow', not {on_store_error!r}")
        if name is not None and not (isinstance(name, str) and name):
            raise TypeError(f"name must be text that is not empty, not {name!r}")
        self._scope = scope
        self._fails_open = on_store_error == "allow"
        patterns = self.name_patterns.patterns if self.name_patterns else ()
        #: What tells this limit's keys from another's in a shared store.
        self._label = (
            (name or "",),
            ("enforce" if enforce else "watch",),
            tuple(sorted(set(patterns))),
            scope.fields,
        )

    async def _answer(self, ctx: Context, asked: Future[Any] | T) -> T | None:
        """The store's objection to a call, if it has one. Refuses the call if the store is down."""
        try:
            answer: T = await ctx.wait(asked)
        except StoreUnavailable:
            if self._fails_open:
                ctx.would_refuse(self.policy_name, "store_unavailable")
            else:
                message = "A limit could not be checked. Try again shortly."
                self.refuse(ctx, Denied("store_unavailable", message, retry_after=1.0))
            return None
        return answer

"""Counts in Redis or Valkey. The format of keys and values is described in docs/limits.md."""

from __future__ import annotations

from concurrent.futures import Future
from math import ceil
from typing import Any, NamedTuple
from urllib.parse import quote

from otelmw.core.context import Context
from otelmw.core.request import new_correlation_id
from otelmw.core.rewrapped import outermost
from otelmw.policies.stores import scripts
from otelmw.policies.stores.contract import Account, Key, Label, Period, Rate, Worst
from otelmw.policies.stores.link import Command, Server, Words

PREFIX = "otelmw:v1"
# Redis counts in 64 bits. An amount that is cut down to twice this still fits no cap.
_MAX_CAP = 10**18


class _Claim(NamedTuple):
    """One call's entry under one key."""

    key: str
    id: str
    command: Command
    #: The call's `state`, or None if a policy further out counts the call under this key.
    state: dict[object, Any] | None
    #: The name of the hold for its worst case, which it may or may not have been given.
    padding: str = ""


class _Remote:
    def __init__(self, url: str, label: Label) -> None:
        self._server = Server(url)
        self._label = ":".join(map(_joined, label))

    def _key(self, *parts: Key) -> str:
        return f"{PREFIX}:{{{':'.join([self._label, *map(_joined, parts)])}}}"

    def _enter(self, ctx: Context, key: str) -> dict[object, Any] | None:
        """Nested pipelines may each have a copy of one limit. Only the outermost counts a call."""
        ctx = outermost(ctx)
        if (self._server.url, key) in ctx.state:
            return None
        ctx.state[self._server.url, key] = True
        return ctx.state

    def _leave(self, claim: _Claim) -> bool:
        return claim.state is not None and claim.state.pop((self._server.url, claim.key))


def _joined(values: Key) -> str:
    return ",".join(quote(value or "", safe="", errors="surrogatepass") for value in values)


class RedisWindows(_Remote):
    def take(self, ctx: Context, key: Key, rate: Rate) -> tuple[Future[float] | float, Any]:
        log = self._key(key, tuple(f"{calls}-{seconds}" for calls, seconds in rate))
        if (state := self._enter(ctx, log)) is None:
            return 0.0, None
        call = new_correlation_id()
        words: Words = ("EVAL", scripts.TAKE, 1, log, call, *(n for window in rate for n in window))

        def decode(microseconds: int) -> float:
            command.may_apply = not microseconds
            return microseconds / 1e6

        command = Command(words, decode)
        return self._server.link.send(command), _Claim(log, call, command, state)

    def finish(self, ticket: _Claim | None, refund: bool) -> None:
        if ticket and self._leave(ticket) and refund and ticket.command.may_apply:
            self._server.link.send(Command(("ZREM", ticket.key, ticket.id), owed=True))


class RedisLedger(_Remote):
    def __init__(self, url: str, label: Label, period: Period, hold_seconds: float) -> None:
        super().__init__(url, label)
        self._period = period
        self._life = ceil(hold_seconds * 1000)

    def reserve(
        self, ctx: Context, key: Key, amount: int, cap: int, force: bool, worst: Worst = None
    ) -> tuple[Future[Account | None], Any]:
        account, link = self._key(key), self._server.link
        state = self._enter(ctx, account)
        amount = 0 if state is None else min(amount, 2 * _MAX_CAP)
        call, keys = new_correlation_id(), _keys(account)
        rest = 0 if state is None or worst is None else min(worst(), 2 * _MAX_CAP) - amount
        hold = f"{amount}:{call}"
        padding = f"{rest}:{call}+" if rest > 0 else ""

        def decode(reply: Any) -> Account | None:
            command.may_apply = force or not reply
            if (amount or padding) and command.may_apply:
                renew: Words = ("EVAL", scripts.RENEW, 4, *keys, hold, self._life, padding)
                link.keep_sending(hold, renew, every=self._life / 3000)
            return _account(reply) if reply else None

        asked = (self._period, hold, self._life, amount, min(cap, _MAX_CAP), int(force), padding)
        command = Command(("EVAL", scripts.RESERVE, 4, *keys, *asked), decode)
        return link.send(command), _Claim(account, hold, command, state, padding)

    def settle(self, hold: _Claim, cost: int) -> Future[None] | None:
        if not self._leave(hold):
            return None
        is_empty = hold.id.startswith("0:") and not hold.padding
        if (is_empty or not hold.command.may_apply) and not cost:
            return None
        keys = (*_keys(hold.key), f"{hold.key}:receipt:{hold.id}")
        given = self._period, hold.id, min(cost, 2 * _MAX_CAP), hold.padding
        words = ("EVAL", scripts.SETTLE, 5, *keys, *given)
        settled = self._server.link.send(Command(words, owed=True, ends=hold.id))
        # A call that has waited on a broken store once does not wait again.
        return (
            settled if hold.command.future.done() and not hold.command.future.exception() else None
        )

    def read(self, key: Key) -> Future[Account]:
        # Nothing fits a cap of -1, so the account is given.
        asked = self._period, "", 0, 0, -1, 0, ""
        words = ("EVAL", scripts.RESERVE, 4, *_keys(self._key(key)), *asked)
        return self._server.link.send(Command(words, _account))


def _keys(account: str) -> tuple[str, ...]:
    return f"{account}:spent", f"{account}:held", f"{account}:holds", f"{account}:open"


def _account(reply: list[Any]) -> Account:
    spent, held, resets_in, padding = reply
    return Account(int(spent), int(held), float(resets_in), int(padding))

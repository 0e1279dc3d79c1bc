"""A cap on dollars or tokens that reserves before a call and settles after it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from math import inf
from time import monotonic
from typing import Any, get_args

from otelmw.core import loops, rewrapped
from otelmw.core.context import Context
from otelmw.core.middleware import CallNext, Middleware
from otelmw.core.outcomes import is_cancellation
from otelmw.core.request import REQUEST, Request
from otelmw.core.scope import CURRENT
from otelmw.core.signals import Denied, Layer
from otelmw.core.stream_base import finish_left_streams, live_streams
from otelmw.core.usage import checked_amount
from otelmw.policies.base import checked_count, checked_seconds
from otelmw.policies.claims import Claim, pauses
from otelmw.policies.estimates import bounds_of
from otelmw.policies.meters import Dollars, Meter, Tokens
from otelmw.policies.scopes import Scope, by_tenant, run_share, unkeyed
from otelmw.policies.stored_limit import OnStoreError, StoredLimit
from otelmw.policies.stores import open_ledger
from otelmw.policies.stores.contract import Account, Key, Ledger, Period
from otelmw.policies.stores.memory import MemoryLedger

_LOCAL = ("run", "request")


@dataclass(frozen=True, slots=True)
class Balance:
    """A budget's state, in its own unit. `resets_in` is the seconds left of its period."""

    limit: float
    spent: float
    held: float
    remaining: float
    resets_in: float | None


class Budget(StoredLimit):
    """Starts no call unless what is spent, what is held and the call's own reservation fit.

    `per` is "run" or "request", or else the budget needs a UTC `period` and a `store`.
    `output_allowance` is the tokens reserved for a model call that sets no maximum output.
    `wait` is the most seconds that a call waits for such calls to end, if only they are in its way.
    `hold_seconds` is how long a dead worker's holds last. `overrides` maps tenants to caps.
    """

    per_attempt = True
    judges_requests = True
    concerns_hosted_tools = False  # their fees come in the model's usage

    def __init__(
        self,
        *,
        usd: float | None = None,
        tokens: int | None = None,
        per: str | Iterable[str],
        period: Period | None = None,
        store: str | None = None,
        overrides: Mapping[str, float] | None = None,
        output_allowance: int = 4096,
        wait: float = 60,
        hold_seconds: float = 60,
        on_store_error: OnStoreError = "deny",
        name: str | None = None,
        only: Iterable[str] | None = None,
        enforce: bool = True,
    ) -> None:
        super().__init__(Scope(per, (*_LOCAL, "all")), name, on_store_error, only, enforce)
        if (usd is None) == (tokens is None):
            raise ValueError("Budget takes either usd= or tokens=; use two budgets for both")
        allowance = checked_count("output_allowance", output_allowance, least=0)
        self._meter = meter = Tokens(allowance) if usd is None else Dollars(allowance)
        self._cap = meter.checked(meter.unit, tokens if usd is None else usd)
        self._wait = checked_seconds("wait", wait, allow_zero=True)
        self.layers = _layers(meter, self._scope)
        self._local = self._scope.alone if self._scope.alone in _LOCAL else None
        self._overrides = by_tenant(overrides, meter.checked, None if self._local else self._scope)
        self._by_agent = "agent" in self._scope.fields
        self._shared = self._open(store, period, hold_seconds)

    def _open(self, store: str | None, period: Period | None, hold_seconds: float) -> Ledger | None:
        if not 0.1 <= checked_amount("hold_seconds", hold_seconds) <= 86400:
            raise ValueError("hold_seconds must be from 0.1 to 86400")
        if self._local:
            if period is not None:
                raise ValueError(f"a budget per {self._local} ends with it, and takes no period")
            if store is not None:
                open_ledger(store, (), "day", hold_seconds)  # not needed, but a typo still shows
            return None
        if period is None or period not in get_args(Period):
            raise ValueError(f"period must be 'hour', 'day' or 'month', not {period!r}")
        label = (("budget", self._meter.unit, period), *self._label)
        return open_ledger(store, label, period, float(hold_seconds))

    def for_library_call(self, model: str) -> Middleware:
        return self  # whoever makes a call, its cost is spent

    async def process(self, ctx: Context, call_next: CallNext, key: Key | None = None) -> None:
        if key is None:
            key = self._scope.key(ctx)
            if self._by_agent:
                for above in self._scope.keys_of_callers(ctx, key):
                    call_next = partial(self.process, ctx, call_next, above)
        ledger = self._shared or self._local_ledger(ctx._engine.caller, ctx._engine.request)
        if ledger is None or (not all(key) and self._scope.lacks(key)):
            self.refuse(ctx, unkeyed(self._scope.lacks(key) or self._scope.alone))
            return await call_next()
        cap = self._overrides.get(ctx._engine.request.identity.tenant, self._cap)
        claim, may_wait = Claim(self, ledger, key, cap), True
        try:
            await self._reserve(ctx, ctx, claim)
            if claim.bounds is not None:
                ctx._engine.claims += (claim,)
            await call_next()
        except BaseException as error:
            may_wait = not is_cancellation(error)
            raise
        finally:
            is_charged = (claim.amount or ctx.cost) and ctx.executed
            cost = self._meter.charge(ctx, claim.amount) if is_charged else 0
            if ctx._engine.inner and ctx.layer == "model" and ctx.outcome == "ok":
                self._settle_after_streams(ctx, claim, cost)
            elif (settled := claim.settle(cost)) and may_wait and _has_time(ctx):
                await ctx.wait(settled)

    async def judge(self, request: Any) -> None:
        """Reserve again if what will be sent is more than was reserved for, or another model's."""
        ctx, bounds = request, bounds_of(request, rewrapped.outermost(request).name)
        while ctx is not None:
            for claim in ctx._engine.claims:
                if claim.budget is self and claim.hold and not bounds.is_within(claim.bounds):
                    claim.settle(0)
                    if "model" in self._scope.fields:
                        claim.key = *claim.key[:-1], bounds.model
                    await self._reserve(ctx, request, claim)
            ctx = ctx._engine.outer

    async def _reserve(self, ctx: Context, request: Any, claim: Claim) -> None:
        """Hold what the call `ctx` needs to send `request`, or refuse it."""
        if ctx.layer == "model":
            claim.bounds = bounds_of(request, rewrapped.outermost(ctx).name)
        waits = None
        while True:
            try:
                amount, worst = self._meter.reservation(ctx, request, claim.bounds)
            except Exception as error:  # no price, or a cost function that crashed
                if self.enforce:
                    raise
                reason = error.reason if type(error) is Denied else "aborted"
                ctx.would_refuse(self.policy_name, reason)
                amount, worst = 0, None
            short, claim.hold = claim.ledger.reserve(
                ctx, claim.key, amount, claim.cap, not self.enforce, worst if self.enforce else None
            )
            claim.amount = amount
            if short is None or not (account := await self._answer(ctx, short)):
                return
            is_queued = account.spent + account.held - account.padding + amount <= claim.cap
            waits = waits or pauses(ctx, self._wait if is_queued and self.enforce else 0)
            if not is_queued or (pause := next(waits, None)) is None:
                return self.refuse(ctx, self._refusal(account, amount, claim.cap))
            claim.settle(0)
            await finish_left_streams(ctx, live_streams)
            await ctx.sleep(pause)

    def _settle_after_streams(self, ctx: Context, claim: Claim, cost: int) -> None:
        """The attempt returned a client's stream, whose usage is still to come."""
        streams, so_far = ctx._engine.inner, cost if ctx.usage else 0
        charges = (self._meter.charge(each, claim.amount) for each in streams if each.executed)
        rewrapped.when_inner_ended(ctx, lambda: claim.settle(so_far + sum(charges)))

    def _local_ledger(self, run: Context | None, request: Request) -> Ledger | None:
        if self._local == "run":
            return (
                None if run is None else run.state.get(self) or run_share(self, run, MemoryLedger)
            )
        if (state := request.state) is None:
            return None
        ledger: Ledger = state.get(self) or state.setdefault(self, MemoryLedger())
        return ledger

    def _refusal(self, account: Account, amount: int, cap: int) -> Denied:
        if amount > cap:
            why, retry_after = "more than the whole budget", None
        elif account.spent + amount <= cap:
            why, retry_after = "and calls in flight hold the rest of the budget", 1.0
        else:
            why, retry_after = "more than is left of the budget", account.resets_in
        message = f"This call needs up to {self._meter.text(amount)}, {why}."
        if not amount:
            message = "The budget is used up."
        return Denied("over_budget", message, retry_after=retry_after)

    def balance(self, run: Context | None = None, **names: str) -> Balance:
        """Read the account that `names` give, as in `balance(tenant="acme")`, or that of `run`.

        What is left out comes from the present request and run. Raises `StoreUnavailable`.
        """
        account, cap = self._read(run, names)
        return self._balance(account.result() if isinstance(account, Future) else account, cap)

    async def abalance(self, run: Context | None = None, **names: str) -> Balance:
        """As `balance`, without blocking the event loop."""
        account, cap = self._read(run, names)
        if isinstance(account, Future):
            account = await loops.running().result_of(account)
        return self._balance(account, cap)

    def _read(
        self, ctx: Context | None, names: Mapping[str, str]
    ) -> tuple[Future[Account] | Account, int]:
        for name, value in names.items():
            if name not in self._scope.fields or not isinstance(value, str):
                fields = ", ".join(self._scope.fields) or "no names"
                raise TypeError(f"this budget's balance takes {fields}, not {name}={value!r}")
        request = REQUEST.get() if ctx is None else ctx._engine.request
        ctx = ctx or CURRENT.get()
        known = {"tenant": request.identity.tenant, "user": request.identity.user}
        known |= {"agent": ctx.agent, ctx.layer: ctx.name, **names} if ctx else names
        key = tuple(known.get(field) for field in self._scope.fields)
        ledger = self._shared or self._local_ledger(ctx and ctx.run, request)
        if ledger is None or self._scope.lacks(key):
            lacking = self._scope.lacks(key) or self._scope.alone
            raise LookupError(f"this budget is per {lacking}, and none is given or present")
        return ledger.read(key), self._overrides.get(known["tenant"], self._cap)

    def _balance(self, account: Account, cap: int) -> Balance:
        spent, held, resets_in, _ = account
        shown = self._meter.shown
        remaining = max(cap - spent - held, 0)
        return Balance(shown(cap), shown(spent), shown(held), shown(remaining), resets_in)


def _has_time(ctx: Context) -> bool:
    """The store settles whether or not we wait, so a slow one must not cost the result."""
    return (ctx.deadline or inf) > monotonic() + 1


def _layers(meter: Meter, scope: Scope) -> frozenset[Layer]:
    layers = frozenset(layer for layer in meter.layers if layer in scope.fields)
    if "tool" in scope.fields and not layers:
        raise ValueError("tools use no tokens, so a budget of tokens cannot be per tool")
    return layers or meter.layers

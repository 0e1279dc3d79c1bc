"""Prices each attempt of a call, so that budgets and telemetry read one figure."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from otelmw.core.context import Context, ModelContext, ToolContext
from otelmw.core.globs import Globs
from otelmw.core.reply import Reply
from otelmw.core.usage import Usage, checked_amount
from otelmw.cost.prices import Price, PriceBook
from otelmw.cost.replies import read_reply
from otelmw.cost.unbilled import was_not_billed

ToolCost = float | Callable[[ToolContext], float]

_MAX_DECLARED = 4096
# A request's name for a model says little there, and the reply names the model or its cost.
_TELL_IN_REPLY = ("azure.ai.inference", "azure.ai.openai", "openrouter")
_STATES_COST = ""
_FEES = frozenset({"storage_searches", "web_searches"})


def checked_cost(what: str, cost: ToolCost) -> ToolCost:
    return cost if callable(cost) else checked_amount(what, cost)


class Pricing:
    def __init__(
        self, prices: Mapping[str, Price] | None, tool_costs: Mapping[str, ToolCost] | None
    ) -> None:
        if not isinstance(tool_costs, Mapping | None):
            raise TypeError("tool_costs must map name patterns to amounts or functions")
        self._book = PriceBook(prices)
        self._prices = dict(prices or {})
        self._tool_costs = {
            pattern: checked_cost(f"tool_costs[{pattern!r}]", cost)
            for pattern, cost in (tool_costs or {}).items()
        }
        self._patterns = [(Globs([key], "tool_costs"), key) for key in self._tool_costs]
        self._listed = functools.lru_cache(_MAX_DECLARED)(self._find_listed)
        self._declared: dict[str, ToolCost] = {}
        self._prices_tools = bool(self._patterns)
        #: The model that last answered for a name at a server, or `_STATES_COST`.
        self._served: dict[tuple[object, str], str] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        declared = {"_declared": self._declared, "_prices_tools": self._prices_tools}
        return Pricing, (self._prices, self._tool_costs), declared

    def merged(self, inner: Pricing) -> Pricing:
        """Both sets of prices. The outer pipeline's win, since its budgets reserved by them."""
        tool_costs = self._tool_costs | inner._tool_costs | self._tool_costs
        both = Pricing(inner._prices | self._prices, tool_costs)
        for tool, price in (inner._declared | self._declared).items():
            both.declare(tool, price)
        return both

    def warm_up(self) -> None:
        """Load the price list now, or the first model call would stall for a third of a second."""
        self._book.cost("openai", "gpt-4o", Usage())

    def declare(self, tool: str, price: ToolCost) -> None:
        """Remember a decorated tool's cost, for hosts that show its name but not its function."""
        if len(self._declared) < _MAX_DECLARED:
            self._declared[tool], self._prices_tools = price, True

    def quote(self, ctx: Any, usage: Usage | None) -> float | None:
        if ctx.layer != "tool":
            if usage is None:
                return None
            cost = self._book.cost(ctx.provider, ctx.name, usage)
            if cost is None and (served := self._served.get((ctx._engine.server, ctx.name))):
                return self._book.cost(ctx.provider, ctx.name, usage, served)
            return cost
        price = ctx._engine.price
        if price is None and ctx._engine.definition is None:
            price = self._declared.get(ctx.name)
        if price is None and self._patterns:
            price = self._listed(ctx.name)
        return checked_amount(f"the cost of {ctx.name}", price(ctx)) if callable(price) else price

    def will_be_told(self, ctx: Any) -> bool:
        """Whether the reply may price a model that has no quote."""
        served = self._served.get((ctx._engine.server, ctx.name))
        return ctx.provider in _TELL_IN_REPLY if served is None else served == _STATES_COST

    def context_window(self, ctx: Any) -> int | None:
        served = self._served.get((ctx._engine.server, ctx.name))
        return self._book.context_window(ctx.provider, ctx.name, served or None)

    def charge(self, ctx: Any) -> None:
        if not ctx.executed:
            return
        if ctx.layer == "model":
            if ctx._engine.nested is None or not _passes_on(ctx, ctx._engine.nested):
                self._charge_model(ctx)
        elif ctx.layer == "tool":
            if (given := ctx.cost) is not None:
                ctx.cost = None  # cleared first, so that a bad figure is never left standing
                ctx.cost = checked_amount("cost", given)
            elif (ctx._engine.price is not None or self._prices_tools) and ctx.outcome != "paused":
                ctx.cost = self.quote(ctx, None)  # a paused call is charged when it resumes

    def _charge_model(self, ctx: ModelContext) -> None:
        engine, cost, usage, partly_unpriced = ctx._engine, ctx.cost, ctx.usage, ctx.unpriced
        ctx.cost, ctx.usage, ctx.unpriced = None, None, "no_usage"  # stands if what follows raises
        reply = engine.reply = engine.reply or _read(ctx)
        ctx.response_id = ctx.response_id or reply.id
        ctx.response_model = ctx.response_model or reply.model
        ctx.finish_reasons = ctx.finish_reasons or reply.finish_reasons
        if usage is None:
            usage = reply.usage
        elif not isinstance(usage, Usage):
            raise TypeError("usage must be an otelmw.Usage")
        ctx.usage = usage
        if cost is not None:
            ctx.cost, ctx.unpriced = checked_amount("cost", cost), partly_unpriced
        elif usage is not None:
            self._price(ctx, usage, reply if usage is reply.usage else Reply())
        elif reply.is_free:
            ctx.unpriced = None
        if ctx.unpriced or reply.lost:
            engine.unpriced = max(engine.unpriced, bool(ctx.unpriced)) + reply.lost
            ctx.unpriced = ctx.unpriced or "no_usage"

    def _price(self, ctx: ModelContext, usage: Usage, reply: Reply) -> None:
        """The user's own price comes first, then the cost that is stated, then the catalogue."""
        served, tier = ctx.response_model, ctx.options.get("service_tier")
        cost = self._book.cost(ctx.provider, ctx.name, usage, served, tier)
        is_stated = reply.cost is not None and not self._book.has_own(ctx.name, served)
        has_fee = reply.has_unknown_fee or ctx.options.get("web_search_options") is not None
        if is_stated and cost is None:
            served = _STATES_COST
        if served is not None and (cost is None or served != ctx.name):
            if len(self._served) >= _MAX_DECLARED:
                self._served.clear()
            self._served[ctx._engine.server, ctx.name] = served
        if is_stated:
            ctx.cost, ctx.unpriced = reply.cost, None
        elif has_fee or reply.parts or usage._units:
            ctx.unpriced = "unknown_fee" if has_fee else None
            total = sum(self._price_part(ctx, *part) for part in reply.parts or [(None, usage)])
            ctx.cost = total if total or not ctx.unpriced else None
        else:
            ctx.cost, ctx.unpriced = cost, "unknown_model" if cost is None else None

    def _price_part(self, ctx: ModelContext, model: str | None, usage: Usage) -> float:
        """What is known of the cost of one part of a bill. `ctx.unpriced` says if that is all."""
        name, served = ctx.name, ctx.response_model
        if model is not None and model != served:
            name, served = model, None

        def cost_of(part: Usage) -> float | None:
            return self._book.cost(
                ctx.provider, name, part, served, ctx.options.get("service_tier")
            )

        if (cost := cost_of(usage)) is None:
            ctx.unpriced = "unknown_model"
        elif not self._book.has_own(name, served):  # the catalogue takes no rate for a rate of zero
            if any(cost_of(usage.without(fee)) == cost for fee in _FEES.intersection(usage.units)):
                ctx.unpriced = ctx.unpriced or "unknown_fee"
            elif not (cost or usage.total_tokens):  # it is billed by tokens, and none were counted
                ctx.unpriced = ctx.unpriced or "no_usage"
        return cost or 0.0

    def _find_listed(self, name: str) -> ToolCost | None:
        key = next((key for globs, key in self._patterns if name in globs), name)
        return self._tool_costs.get(name, self._tool_costs.get(key))


def _read(ctx: ModelContext) -> Reply:
    """What the latest attempt's result, stream or error says of it."""
    engine = ctx._engine
    reply = (read_reply(ctx.result) if engine.reader is None else engine.reader.reply) or Reply()
    if ctx.error is not None and engine.first_chunk is None and was_not_billed(ctx.error):
        reply.is_free = True
    if ctx.operation == "speech" and ctx.outcome == "ok" and engine.given is None:
        reply.usage = Usage(input_characters=len(ctx.options["input"]))  # its reply is only sound
    if engine.lost:
        reply.lost, engine.lost = engine.lost, 0
    return reply


def _passes_on(ctx: Context, nested: Context) -> bool:
    """Whether the call only returns a reply that a call inside it has been charged for."""
    has_figures = ctx.usage is not None or ctx.cost is not None
    return not has_figures and ctx.result is not None and ctx.result is nested.result

"""Prices each attempt of a call, so that budgets and telemetry read one figure."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from otelmw.core.context import Context, ModelContext, ToolContext
from otelmw.core.globs import Globs
from otelmw.core.statuses import http_status
from otelmw.core.usage import Usage, checked_amount
from otelmw.cost.prices import Price, PriceBook
from otelmw.cost.replies import read_reply

ToolCost = float | Callable[[ToolContext], float]

_MAX_DECLARED = 4096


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
            return None if usage is None else self._book.cost(ctx.provider, ctx.name, usage)
        price = ctx._engine.price
        if price is None and ctx._engine.definition is None:
            price = self._declared.get(ctx.name)
        if price is None and self._patterns:
            price = self._listed(ctx.name)
        return checked_amount(f"the cost of {ctx.name}", price(ctx)) if callable(price) else price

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
        cost, usage, partly_unpriced = ctx.cost, ctx.usage, ctx.unpriced
        ctx.cost, ctx.usage, ctx.unpriced = None, None, "no_usage"  # stands if what follows raises
        reply = read_reply(ctx.result) if ctx._engine.reader is None else ctx._engine.reader.reply
        if reply is not None:
            ctx.response_id = ctx.response_id or reply.id
            ctx.response_model = ctx.response_model or reply.model
            ctx.finish_reasons = ctx.finish_reasons or reply.finish_reasons
            usage = usage or reply.usage
        if usage is not None and not isinstance(usage, Usage):
            raise TypeError("usage must be an otelmw.Usage")
        ctx.usage = usage
        if cost is not None:
            ctx.cost, ctx.unpriced = checked_amount("cost", cost), partly_unpriced
        elif usage is not None:
            tier = ctx.options.get("service_tier")
            ctx.cost = self._book.cost(ctx.provider, ctx.name, usage, ctx.response_model, tier)
            ctx.unpriced = "unknown_model" if ctx.cost is None else None
        elif ctx._engine.first_chunk is None and http_status(ctx.error):
            ctx.unpriced = None  # providers do not bill a request that they turn away

    def _find_listed(self, name: str) -> ToolCost | None:
        key = next((key for globs, key in self._patterns if name in globs), name)
        return self._tool_costs.get(name, self._tool_costs.get(key))


def _passes_on(ctx: Context, nested: Context) -> bool:
    """Whether the call only returns a reply that a call inside it has been charged for."""
    has_figures = ctx.usage is not None or ctx.cost is not None
    return not has_figures and ctx.result is not None and ctx.result is nested.result

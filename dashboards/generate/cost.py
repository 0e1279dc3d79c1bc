"""The Cost dashboard."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from . import links, panels, records
from . import promql as q
from .board import Panels, board
from .panels import ANY, OUTCOME_COLOURS

USD = "currencyUSD"
SPEND = q.of_agents(q.COST)
RUNS = q.of_agents(q.RUNS)
TOKENS = q.of_agents(q.TOKENS)
CACHED = q.of_agents(q.TOKENS, 'type="cache_read"')
PROMPT = q.of_agents(q.TOKENS, 'type=~"input|cache_read|cache_write"')
UNPRICED = q.select(q.UNPRICED)
TO_AGENT = links.to_traces("cost", agent=links.clicked("agent"))


def overview() -> Panels:
    over_budget = q.of_agents(q.REFUSALS, 'reason="over_budget"', 'enforced="true"')
    return [
        panels.firing_alerts(),
        panels.headline(
            "Spend",
            "Model and tool costs in the time range. Unpriced calls are not in it.",
            q.count(SPEND, q.RANGE),
            USD,
        ),
        panels.headline(
            "Cost per run",
            "Spend over runs. A sub-agent's run counts as a run of its own.",
            q.ratio(SPEND, RUNS, q.RANGE),
            USD,
        ),
        panels.headline(
            "Cache hit share",
            "The share of input tokens that the provider read from its prompt cache.",
            q.ratio(CACHED, PROMPT, q.RANGE),
            "percentunit",
        ),
        panels.headline(
            "Unpriced calls",
            "The share of executed model calls with no cost, for all agents. Spend is that short.",
            q.ratio(UNPRICED, q.select(f"{q.MODEL_SECONDS}_count"), q.RANGE),
            "percentunit",
            {ANY: "red"},
        ),
        panels.headline(
            "Over budget",
            "Calls that a budget refused.",
            q.count(over_budget, q.RANGE),
            colours={ANY: OUTCOME_COLOURS["denied"]},
        ).links([links.to_traces("tools", outcome="denied")]),
    ]


def spend() -> Panels:
    splits = {
        "agent": (SPEND, "agent"),
        "model": (q.of_agents(q.COST, 'layer="model"'), "name"),
        "tool": (q.of_agents(q.COST, 'layer="tool"'), "name"),
        "tenant": (SPEND, "tenant"),
    }
    about = "Spend in the time range, on the call that incurred it."
    return [
        panels.bars("Spend over time", "Spend in each step.", SPEND, "agent", USD).data_links(
            [TO_AGENT]
        ),
        panels.lines(
            "Cost per run by agent",
            "An agent's own spend over its runs; its sub-agents have their own lines.",
            USD,
            panels.target(q.ratio(SPEND, RUNS, "$__rate_interval", "agent"), "agent"),
        ).data_links([TO_AGENT]),
        *(
            panels.ranking(f"Spend by {name}", about, q.count(series, q.RANGE, by), by, USD).span(6)
            for name, (series, by) in splits.items()
        ),
    ]


def tokens() -> Panels:
    return [
        panels.bars(
            "Tokens by type", "Tokens in each step. The types do not overlap.", TOKENS, "type"
        ).span(8),
        panels.lines(
            "Cache hit share by model",
            "The share of input tokens read from the prompt cache.",
            "percentunit",
            panels.target(q.ratio(CACHED, PROMPT, "$__rate_interval", "model"), "model"),
        ).span(8),
        panels.totals(
            "Calls that could not be priced",
            "For all agents. unknown_model needs a price in prices=; no_usage had no token counts.",
            UNPRICED,
            "model, provider, cause",
        ).span(8),
    ]


def build() -> Dashboard:
    priced = records.spans(
        "Recent priced calls",
        "Sampled model and tool calls that cost something.",
        ["span.otelmw.cost.usd > 0.0"],
        [],
    )
    rows = {
        "Is anything wrong?": overview(),
        "Spend": spend(),
        "Tokens": tokens(),
        "Traces": [priced],
    }
    return board("cost", "Cost", "Spend and tokens, and what could not be priced.", rows)

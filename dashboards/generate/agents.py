"""The Agents dashboard."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from . import links, panels, records
from . import promql as q
from .board import Panels, board
from .panels import ANY, OUTCOME_COLOURS

RUNS = q.of_agents(q.RUNS)
MODEL_CALLS = q.of_agents(q.MODEL_CALLS)
TOOL_CALLS = q.of_agents(q.TOOL_CALLS)
RUN_BUCKETS = q.of_agents(f"{q.RUN_SECONDS}_bucket")
TO_AGENT = links.to_traces("agents", agent=links.clicked("agent"))


def overview() -> Panels:
    return [
        panels.firing_alerts(),
        panels.headline(
            "Processes reporting",
            "Scrape targets that export otelmw metrics now. At 0, the other zeros mean nothing.",
            f"count(group by (job, instance) ({q.select(q.IN_FLIGHT)}))",
            colours={0: "red", 1: "green"},
        ),
        panels.headline(
            "Runs", "Runs that ended in the time range, sub-agents' too.", q.count(RUNS, q.RANGE)
        ),
        panels.headline(
            "Runs failed",
            "The share of those runs that raised or were aborted.",
            q.ratio(q.of_agents(q.RUNS, 'outcome="failed"'), RUNS, q.RANGE),
            "percentunit",
            {ANY: OUTCOME_COLOURS["failed"]},
        ),
        panels.headline(
            "Run p95",
            "95% of the runs in the time range were faster than this.",
            q.quantile(0.95, RUN_BUCKETS, q.RANGE),
            "s",
            {300: "red"},
        ),
        panels.headline(
            "Internal errors",
            "Faults in otelmw's own telemetry, for all agents. Each may have lost a record.",
            q.count(q.select(q.INTERNAL_ERRORS), q.RANGE),
            colours={ANY: "red"},
        ),
    ]


def outcomes() -> Panels:
    return [
        panels.bars("Runs by outcome", "Runs that ended in each step.", RUNS, "outcome"),
        panels.bars("Runs by agent", "Runs that ended in each step.", RUNS, "agent").data_links(
            [TO_AGENT]
        ),
        panels.bars(
            "Model calls by outcome", "Model calls that ended in each step.", MODEL_CALLS, "outcome"
        ),
        panels.bars(
            "Tool calls by outcome", "Tool calls that ended in each step.", TOOL_CALLS, "outcome"
        ).data_links([links.to_traces("tools", outcome=links.clicked("outcome"))]),
    ]


def latency() -> Panels:
    return [
        panels.percentiles("Run duration", "From a run's start to its end.", RUN_BUCKETS),
        panels.percentiles(
            "Model call duration",
            "Calls that reached the model; a stream counts to its last chunk.",
            q.of_agents(f"{q.MODEL_SECONDS}_bucket"),
        ),
        panels.percentiles(
            "Tool call duration",
            "Calls that ran the tool; refusals are left out.",
            q.of_agents(f"{q.TOOL_SECONDS}_bucket"),
        ),
        panels.percentiles(
            "Time to first chunk",
            "Streamed model calls only.",
            q.of_agents(f"{q.FIRST_CHUNK_SECONDS}_bucket"),
        ),
    ]


def load() -> Panels:
    return [
        panels.lines(
            "Calls per run",
            "Calls that ended, over runs that ended. A climb suggests an agent in a loop.",
            "short",
            panels.target(q.ratio(MODEL_CALLS, RUNS, "$__rate_interval"), legend="model calls"),
            panels.target(q.ratio(TOOL_CALLS, RUNS, "$__rate_interval"), legend="tool calls"),
        ),
        panels.lines(
            "Calls in flight",
            "Calls that had started and not ended at each scrape, for all agents.",
            "short",
            panels.target(f"sum by (layer) ({q.select(q.IN_FLIGHT)})", "layer"),
        ),
    ]


def build() -> Dashboard:
    runs = records.spans(
        "Recent runs",
        "Sampled runs.",
        ['span.gen_ai.operation.name = "invoke_agent"'],
        ["otelmw.reason"],
    )
    rows = {
        "Is anything wrong?": overview(),
        "Outcomes": outcomes(),
        "Latency": latency(),
        "Load": load(),
        "Traces": [runs],
    }
    return board("agents", "Agents", "Runs, their outcomes and their latency.", rows)

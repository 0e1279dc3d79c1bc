"""What is recorded and what is alerted on. Each alert has a section in docs/runbooks.md."""

from dataclasses import dataclass
from typing import Literal

from . import promql as q

# Recorded series: name -> query. They are evaluated in this order, before the alerts.
RECORDS: dict[str, str] = {}


def record(name: str, query: str) -> str:
    RECORDS[name] = query
    return name


def last_5m(metric: str, by: str) -> str:
    name = metric.removeprefix("otelmw_").removesuffix("_total")
    return record(f"otelmw:{name}:increase5m", q.count(metric, "5m", f"job, {by}"))


RUNS = last_5m(q.RUNS, "agent, outcome")
MODEL_CALLS = last_5m(q.MODEL_CALLS, "agent, provider, model, outcome")
TOOL_CALLS = last_5m(q.TOOL_CALLS, "agent, tool, outcome")
COST = last_5m(q.COST, "agent")
UNPRICED = last_5m(q.UNPRICED, "provider, model, cause")
REFUSALS = last_5m(q.REFUSALS, "agent, tenant, reason, enforced")
INTERNAL_ERRORS = last_5m(q.INTERNAL_ERRORS, "component")
CALLS = record(
    "otelmw:calls:increase5m",
    f'sum by (job) ({{__name__=~"{RUNS}|{MODEL_CALLS}|{TOOL_CALLS}"}})',
)
REPORTING = record("otelmw:reporting", f"group by (job) ({q.IN_FLIGHT})")


@dataclass(frozen=True)
class Alert:
    name: str
    severity: Literal["warning", "critical"]
    board: Literal["agents", "tools", "cost"]
    query: str
    summary: str  # {label} stands for that label's value
    wait: str = ""


def any_call(outcome: str) -> str:
    return f'sum without (outcome) ({TOOL_CALLS}{{outcome="{outcome}"}}) > 0'


def high_share(calls: str, outcome: str) -> str:
    return (
        f'(sum without (outcome) ({calls}{{outcome="{outcome}"}}) >= 3)\n'
        f"/ sum without (outcome) ({calls}) > 0.1"
    )


def slow(histogram: str, by: str, seconds: int) -> str:
    rates = f"sum by (le, job, {by}) (rate({histogram}_bucket[10m]))"
    return f"histogram_quantile(0.95, {rates}) > {seconds}"


# A critical alert waits for longer than its window, so that one burst never pages.
ALERTS = [
    Alert(
        "OtelmwToolCallDenied",
        "warning",
        "tools",
        any_call("denied"),
        "A policy denied a call of tool {tool} by agent {agent}.",
    ),
    Alert(
        "OtelmwToolCallFailed",
        "warning",
        "tools",
        any_call("failed"),
        "A call of tool {tool} by agent {agent} failed.",
    ),
    Alert(
        "OtelmwToolDenialRatioHigh",
        "critical",
        "tools",
        high_share(TOOL_CALLS, "denied"),
        "Over 10% of the calls of tool {tool} by agent {agent} are denied.",
        wait="10m",
    ),
    Alert(
        "OtelmwToolFailureRatioHigh",
        "critical",
        "tools",
        high_share(TOOL_CALLS, "failed"),
        "Over 10% of the calls of tool {tool} by agent {agent} fail.",
        wait="10m",
    ),
    Alert(
        "OtelmwModelFailureRatioHigh",
        "critical",
        "agents",
        high_share(MODEL_CALLS, "failed"),
        "Over 10% of the calls of model {model} by agent {agent} fail.",
        wait="10m",
    ),
    Alert(
        "OtelmwRunFailureRatioHigh",
        "critical",
        "agents",
        high_share(RUNS, "failed"),
        "Over 10% of the runs of agent {agent} fail.",
        wait="10m",
    ),
    Alert(
        "OtelmwToolLatencyHigh",
        "warning",
        "tools",
        slow(q.TOOL_SECONDS, "agent, tool", 10),
        "The p95 of tool {tool} under agent {agent} is over 10 seconds.",
        wait="15m",
    ),
    Alert(
        "OtelmwModelLatencyHigh",
        "warning",
        "agents",
        slow(q.MODEL_SECONDS, "agent, provider, model", 60),
        "The p95 of model {model} under agent {agent} is over a minute.",
        wait="15m",
    ),
    Alert(
        "OtelmwRunLatencyHigh",
        "warning",
        "agents",
        slow(q.RUN_SECONDS, "agent", 300),
        "The p95 of agent {agent} is over 5 minutes.",
        wait="15m",
    ),
    Alert(
        "OtelmwSpendSpike",
        "warning",
        "cost",
        # An agent with no history is held to zero, unless its whole service is new.
        f"({COST} > 1) > 3 * (\n"
        f"  avg_over_time({COST}[6h] offset 15m)\n"
        f"  or 0 * {COST} and on (job) {REPORTING} offset 15m\n)",
        "Agent {agent} spends over three times its recent average.",
        wait="5m",
    ),
    Alert(
        "OtelmwBudgetExhausted",
        "warning",
        "tools",
        f'sum by (job, agent, tenant) ({REFUSALS}{{reason="over_budget", enforced="true"}}) > 0',
        "A budget refused a call by agent {agent} for tenant {tenant}.",
    ),
    Alert(
        "OtelmwUnpricedCalls",
        "warning",
        "cost",
        # A stream that its reader leaves early has no usage, and now and then that is normal.
        f'{UNPRICED}{{cause="unknown_model"}} > 0\nor {UNPRICED} >= 3',
        "Calls of model {model} could not be priced, for cause {cause}.",
    ),
    Alert(
        "OtelmwStoreUnavailable",
        "warning",
        "tools",
        f'sum by (job, enforced) ({REFUSALS}{{reason="store_unavailable"}}) > 0',
        "A limit of service {job} could not reach its store.",
    ),
    Alert(
        "OtelmwStoreOutage",
        "critical",
        "tools",
        q.count(q.REFUSALS + '{reason="store_unavailable"}', "2m", "job, enforced") + " > 0",
        "The limits of service {job} keep failing to reach their store.",
        wait="3m",
    ),
    Alert(
        "OtelmwInternalErrors",
        "warning",
        "agents",
        f"{INTERNAL_ERRORS} > 0",
        "Telemetry component {component} of service {job} had a fault.",
    ),
    Alert(
        "OtelmwServiceSilent",
        "warning",
        "agents",
        f"avg_over_time({CALLS}[6h]) > 1\nand max_over_time({CALLS}[15m]) == 0",
        "Service {job} has finished no call for 20 minutes.",
    ),
    Alert(
        "OtelmwServiceDown",
        "critical",
        "agents",
        f"max_over_time({REPORTING}[1d]) unless {REPORTING}",
        "No process of service {job} reports metrics.",
        wait="5m",
    ),
]

"""The Tools and policy dashboard."""

from grafana_foundation_sdk.builders import dashboard, stat
from grafana_foundation_sdk.models.dashboard import Dashboard, VariableOption

from . import links, panels, records
from . import promql as q
from .board import Panels, Variables, board, label_variable
from .panels import ANY, OUTCOME_COLOURS

TROUBLE = {
    "denied": "Tool calls that a policy refused.",
    "invalid": "Tool calls with bad arguments, or of a tool that does not exist.",
    "failed": "Tool calls that raised, returned a failure or broke their result contract.",
}
TO_TOOL = links.to_traces("tools", tool=links.clicked("tool"), outcome="All")
TO_ANY_OUTCOME = links.to_traces("tools", "tool", outcome="All")


def calls(*matchers: str) -> str:
    return q.of_agents(q.TOOL_CALLS, 'tool=~"$tool"', *matchers)


def refusals(enforced: str) -> str:
    return q.of_agents(q.REFUSALS, 'name=~"$tool"', f'enforced="{enforced}"')


def trouble(outcome: str) -> stat.Panel:
    return panels.headline(
        outcome.title(),
        TROUBLE[outcome],
        q.count(calls(f'outcome="{outcome}"'), q.RANGE),
        colours={ANY: OUTCOME_COLOURS[outcome]},
    ).data_links([links.to_traces("tools", "tool", outcome=outcome)])


def overview() -> Panels:
    return [
        panels.firing_alerts(),
        panels.headline(
            "Tool calls", "Tool calls in the time range, run or not.", q.count(calls(), q.RANGE)
        ),
        *map(trouble, TROUBLE),
        panels.headline(
            "Would be refused",
            "Refusals that were only recorded: the call went ahead.",
            q.count(refusals("false"), q.RANGE),
        ).links([TO_ANY_OUTCOME]),
    ]


def by_tool() -> Panels:
    buckets = q.of_agents(f"{q.TOOL_SECONDS}_bucket", 'tool=~"$tool"')
    return [
        panels.bars(
            "Calls by outcome", "Tool calls that ended in each step.", calls(), "outcome"
        ).data_links([links.to_traces("tools", "tool", outcome=links.clicked("outcome"))]),
        panels.totals(
            "Outcomes by tool",
            "`__unknown__` is any name that the model invented, `__overflow__` any past the cap.",
            calls(),
            "tool, outcome, agent",
        ).override_by_name("outcome", records.outcome_colours()),
        *(
            panels.ranking(
                f"{outcome.title()} by tool",
                about,
                q.count(calls(f'outcome="{outcome}"'), q.RANGE, "tool"),
                "tool",
                colour=OUTCOME_COLOURS[outcome],
            )
            .data_links([links.to_traces("tools", tool=links.clicked("tool"), outcome=outcome)])
            .span(6)
            for outcome, about in TROUBLE.items()
        ),
        panels.ranking(
            "Slowest tools",
            "The p95 duration of each tool.",
            q.quantile(0.95, buckets, q.RANGE, "tool"),
            "tool",
            "s",
        )
        .data_links([TO_TOOL])
        .span(6),
    ]


def policy() -> Panels:
    columns = "policy, reason, tenant, agent, layer, name"
    about = "Runs, model calls and tool calls that a policy refused"
    return [
        *(
            panels.bars(f"Refusals by {by}", f"{about}, in each step.", refusals("true"), by).span(
                8
            )
            for by in ("policy", "reason", "tenant")
        ),
        panels.totals("Refused", f"{about}, in the time range.", refusals("true"), columns),
        panels.totals(
            "What enforce=False would have refused",
            'These calls went ahead. So did those with on_store_error="allow" in a store outage.',
            refusals("false"),
            columns,
        ).links([TO_ANY_OUTCOME]),
    ]


def evidence() -> Panels:
    # A span keeps the name that the model invented, where the metrics say __unknown__.
    invented = f'"__unknown__" =~ {records.pattern("tool")} && span.otelmw.reason = "unknown_tool"'
    traces = records.spans(
        "Recent denied and failed calls",
        "Sampled runs, model calls and tool calls with the outcomes chosen at the top.",
        [
            f"({records.chosen('tool')} || ({invented}))",
            f"span.otelmw.outcome =~ {records.pattern('outcome')}",
        ],
        ["otelmw.policy", "otelmw.reason", "otelmw.would_refuse"],
    )
    return [traces, records.audit()]


def variables() -> Variables:
    return [
        label_variable("tool", q.of_agents(q.TOOL_CALLS), "tool", ".*"),
        dashboard.CustomVariable("outcome")
        .label("Traces with outcome")
        .values(",".join(OUTCOME_COLOURS))
        .multi(True)
        .include_all(True)
        .current(VariableOption(text=list(TROUBLE), value=list(TROUBLE))),
        dashboard.TextBoxVariable("correlation_id").label("Correlation ID").default_value(""),
    ]


def build() -> Dashboard:
    rows = {
        "Is anything wrong?": overview(),
        "Tools": by_tool(),
        "Policy": policy(),
        "Traces and audit": evidence(),
    }
    about = "Tool calls, what refused them, and their traces and audit records."
    return board("tools", "Tools and policy", about, rows, variables())

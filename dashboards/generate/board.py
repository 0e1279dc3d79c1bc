"""What the three dashboards share: variables, navigation, layout and runbooks."""

from collections.abc import Mapping, Sequence
from itertools import count

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.models import dashboard as model

from . import links, runbooks
from . import promql as q
from .panels import PROMETHEUS

Panels = Sequence[Builder[model.Panel]]
Variables = Sequence[Builder[model.VariableModel]]


def label_variable(name: str, series: str, label: str, everything: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(name)
        .label(name.title())
        .datasource(PROMETHEUS)
        .query(f"label_values({series}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        .all_value(everything)
        .current(model.VariableOption(text="All", value="$__all"))
    )


def shared_variables() -> Variables:
    sources = {"prometheus": "Metrics", "tempo": "Traces", "loki": "Logs"}
    calls = q.select("", f'__name__=~"{q.RUNS}|{q.MODEL_CALLS}|{q.TOOL_CALLS}"')
    return [
        *(dashboard.DatasourceVariable(kind).label(sources[kind]).type(kind) for kind in sources),
        label_variable("service", q.IN_FLIGHT, "job", ".+"),  # Loki refuses ".*" alone
        label_variable("agent", calls, "agent", ".*"),
    ]


def navigation() -> dashboard.DashboardLink:
    link = dashboard.DashboardLink("otelmw").type(model.DashboardLinkType.DASHBOARDS)
    # The builder's default placement hides the links in a menu.
    link.build().placement = None  # type: ignore[assignment]
    return link.tags(["otelmw"]).include_vars(True).keep_time(True)


def board(
    name: str, title: str, about: str, rows: Mapping[str, Panels], variables: Variables = ()
) -> model.Dashboard:
    builder = (
        dashboard.Dashboard(f"otelmw / {title}")
        .uid(f"otelmw-{name}")
        .description(about)
        .tags(["otelmw"])
        .time("now-1h", "now")
        .refresh("30s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .variables([*shared_variables(), *variables])
        .link(navigation())
    )
    to_traces = links.to_traces(name, *(each.build().name for each in variables))
    ids = count(1)
    for heading, panels in rows.items():
        builder.with_row(dashboard.Row(heading).id(next(ids)))
        for each in panels:
            panel = each.build()
            panel.id_val = panel.id_val or next(ids)
            if panel.datasource is PROMETHEUS and not panel.links:
                panel.links = [to_traces.build()]
            builder.with_panel(each)
    folded = dashboard.Row("Runbooks").id(next(ids))
    for runbook in runbooks.panels(name):
        folded.with_panel(runbook)
    return builder.with_row(folded).build()

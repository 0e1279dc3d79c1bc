"""The kinds of metric panel, with one look for all three dashboards."""

from typing import TypeVar

from grafana_foundation_sdk.builders import bargauge, common, prometheus, stat, table, timeseries
from grafana_foundation_sdk.builders.dashboard import FieldColor, ThresholdsConfig
from grafana_foundation_sdk.models import common as style
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from . import promql as q

PROMETHEUS = style.DataSourceRef(type_val="prometheus", uid="${prometheus}")
OUTCOME_COLOURS = {
    "ok": "green",
    "denied": "orange",
    "invalid": "yellow",
    "failed": "red",
    "cancelled": "purple",
    "paused": "blue",
}
# The least value that a threshold of "any at all" needs.
ANY = 1e-9

P = TypeVar("P", stat.Panel, timeseries.Panel, bargauge.Panel, table.Panel)


def metric_panel(panel: P, title: str, about: str, unit: str, *queries: prometheus.Dataquery) -> P:
    for letter, query in zip("ABCDEFGH", queries, strict=False):
        panel.with_target(query.ref_id(letter).datasource(PROMETHEUS))
    panel.title(title).description(about).unit(unit).datasource(PROMETHEUS)
    return panel.no_value("0").min(0).span(12).height(8)


def target(query: str, by: str = "", legend: str = "") -> prometheus.Dataquery:
    legend = legend or (f"{{{{{by}}}}}" if by else "__auto")
    return prometheus.Dataquery().expr(q.or_zero(query, by)).legend_format(legend)


def fixed(colour: str) -> FieldColor:
    return FieldColor().mode(model.FieldColorModeId.FIXED).fixed_color(colour)


def last_value() -> common.ReduceDataOptions:
    return common.ReduceDataOptions().calcs(["lastNotNull"])


def headline(
    title: str, about: str, query: str, unit: str = "short", colours: dict[float, str] | None = None
) -> stat.Panel:
    """One number. `colours` maps each threshold to its colour; below them all it is green."""
    colours = {0: "green", **colours} if colours else {0: "text"}
    steps = [model.Threshold(value=at, color=colour) for at, colour in colours.items()]
    return (
        metric_panel(stat.Panel(), title, about, unit, target(query).instant())
        .thresholds(ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps))
        .color_mode(style.BigValueColorMode.VALUE)
        .graph_mode(style.BigValueGraphMode.NONE)
        .reduce_options(last_value())
        .span(4)
        .height(4)
    )


def firing_alerts() -> stat.Panel:
    firing = q.select("ALERTS", 'alertname=~"Otelmw.+"', 'alertstate="firing"')
    about = "otelmw alerts now firing for these services. Stays 0 unless the rules are loaded."
    return headline("Alerts firing", about, f"count({firing})", colours={1: "red"})


def lines(title: str, about: str, unit: str, *queries: prometheus.Dataquery) -> timeseries.Panel:
    legend = common.VizLegendOptions().show_legend(True).placement(style.LegendPlacement.BOTTOM)
    tooltip = common.VizTooltipOptions().mode(style.TooltipDisplayMode.MULTI)
    return (
        metric_panel(timeseries.Panel(), title, about, unit, *(each.range() for each in queries))
        .legend(legend.display_mode(style.LegendDisplayMode.LIST))
        .tooltip(tooltip.sort(style.SortOrder.DESCENDING))
        .interval("30s")
        .max_data_points(120)
    )


def bars(title: str, about: str, series: str, by: str, unit: str = "short") -> timeseries.Panel:
    """A counter's growth in each step, stacked. The bars add up to the total."""
    panel = (
        lines(title, about, unit, target(q.count(series, q.STEP, by), by))
        .draw_style(style.GraphDrawStyle.BARS)
        .bar_alignment(style.BarAlignment.BEFORE)
        .fill_opacity(80)
        .stacking(common.StackingConfig().mode(style.StackingMode.NORMAL))
    )
    if by == "outcome":
        for outcome, colour in OUTCOME_COLOURS.items():
            paint = model.DynamicConfigValue(id_val="color", value=fixed(colour).build())
            panel.override_by_name(outcome, [paint])
    return panel


def percentiles(title: str, about: str, buckets: str) -> timeseries.Panel:
    queries = [
        target(q.quantile(rank / 100, buckets, "$__rate_interval"), legend=f"p{rank}")
        for rank in (50, 95, 99)
    ]
    queries[1].exemplar(True)
    return lines(title, f"{about} 0 means no calls. A dot opens that call's trace.", "s", *queries)


def ranking(
    title: str, about: str, query: str, by: str, unit: str = "short", colour: str = "text"
) -> bargauge.Panel:
    """The ten largest values of a query."""
    top = target(f"sort_desc(topk(10, {query} > 0))", by).instant()
    return (
        metric_panel(bargauge.Panel(), title, f"{about} The ten highest.", unit, top)
        .display_name(f"${{__field.labels.{by}}}")  # Grafana hides the name of a lone series
        .orientation(style.VizOrientation.HORIZONTAL)
        .display_mode(style.BarGaugeDisplayMode.BASIC)
        .color_scheme(fixed(colour))
        .reduce_options(last_value())
    )


def totals(title: str, about: str, series: str, by: str) -> table.Panel:
    """A counter's growth over the time range, with one column for each label in `by`."""
    labels = by.split(", ")
    query = target(f"{q.count(series, q.RANGE, by)} > 0", labels[0])
    columns = {
        "excludeByName": {"Time": True},
        "indexByName": {name: index for index, name in enumerate([*labels, "Value"])},
        "renameByName": {"Value": "calls"},
    }
    return (
        metric_panel(
            table.Panel(), title, about, "short", query.instant().format(PromQueryFormat.TABLE)
        )
        .no_value("-")
        .with_transformation(model.DataTransformerConfig(id_val="organize", options=columns))
        .sort_by([common.TableSortByFieldState().display_name("calls").desc(True)])
        .filterable(True)
    )

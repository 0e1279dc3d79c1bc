"""Panels that list single calls: spans from Tempo and audit records from Loki."""

from grafana_foundation_sdk.builders import logs, loki, table, tempo
from grafana_foundation_sdk.models import common as style
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.tempo import SearchTableType

from . import links
from .panels import OUTCOME_COLOURS

TEMPO = style.DataSourceRef(type_val="tempo", uid="${tempo}")
LOKI = style.DataSourceRef(type_val="loki", uid="${loki}")
SAME_NAME = "Choosing a service needs its Prometheus job to be named as its service.name."


def pattern(variable: str) -> str:
    """The variable as an escaped regular expression, in a raw string so that the escapes hold."""
    return f"`${{{variable}:regex}}`"


def chosen(variable: str) -> str:
    """Spans of the chosen agents or tools. "All" also keeps the spans that name none."""
    return f'(span.gen_ai.{variable}.name =~ {pattern(variable)} || "" =~ {pattern(variable)})'


def spans(title: str, about: str, conditions: list[str], columns: list[str]) -> table.Panel:
    conditions = [f"resource.service.name =~ {pattern('service')}", chosen("agent"), *conditions]
    columns = ["otelmw.outcome", *columns, "otelmw.tenant", "otelmw.correlation_id"]
    shown = ", ".join(["name", *(f"span.{column}" for column in columns)])
    query = tempo.Dataquery().query(f"{{ {' && '.join(conditions)} }} | select({shown})")
    query.query_type("traceql").table_type(SearchTableType.SPANS).limit(50).spss(10)
    to_audit = model.DynamicConfigValue(id_val="links", value=[links.to_audit().build()])
    return (
        table.Panel()
        .id(links.TRACES_PANEL)
        .title(title)
        .description(
            f"{about} A span ID opens the trace, a correlation ID the audit records. {SAME_NAME}"
        )
        .unit("none")
        .no_value("-")
        .datasource(TEMPO)
        .with_target(query.ref_id("A").datasource(TEMPO))
        .override_by_name("otelmw.correlation_id", [to_audit])
        .override_by_name("otelmw.outcome", outcome_colours())
        .span(24)
        .height(10)
    )


def outcome_colours() -> list[model.DynamicConfigValue]:
    colours = {name: model.ValueMappingResult(color=c) for name, c in OUTCOME_COLOURS.items()}
    return [
        model.DynamicConfigValue(id_val="mappings", value=[model.ValueMap(options=colours)]),
        model.DynamicConfigValue(id_val="custom.cellOptions", value={"type": "color-text"}),
    ]


def audit() -> logs.Panel:
    query = loki.Dataquery().expr(
        f'{{service_name=~{pattern("service")}}} | scope_name="otelmw.audit" | json'
        f" | agent=~{pattern('agent')} | correlation_id=~`${{correlation_id:regex}}.*`"
    )
    return (
        logs.Panel()
        .id(links.AUDIT_PANEL)
        .title("Audit records")
        .description(
            "One record for each call, sampled or not. Enter a correlation ID, or its start, "
            f"at the top to see one request. {SAME_NAME}"
        )
        .unit("none")
        .datasource(LOKI)
        .with_target(query.ref_id("A").query_type("range").datasource(LOKI))
        .show_time(True)
        .wrap_log_message(True)
        .enable_log_details(True)
        .sort_order(style.LogsSortOrder.DESCENDING)
        .dedup_strategy(style.LogsDedupStrategy.NONE)
        .span(24)
        .height(12)
    )

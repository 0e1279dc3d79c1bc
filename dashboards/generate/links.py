"""Links between panels. Values travel as URL-encoded variables, never inside a query."""

from grafana_foundation_sdk.builders.dashboard import DashboardLink

TRACES_PANEL = 100
AUDIT_PANEL = 101
SHARED_VARIABLES = ("prometheus", "tempo", "loki", "service")


def to_panel(title: str, board: str, panel: int, *keep: str, **values: str) -> DashboardLink:
    """Opens one panel, keeping the time range and the variables `keep`, and setting `values`."""
    parts = [f"viewPanel={panel}", "${__url_time_range}"]
    parts += [
        f"${{{name}:queryparam}}" for name in (*SHARED_VARIABLES, *keep) if name not in values
    ]
    parts += [f"var-{name}={value}" for name, value in values.items()]
    return DashboardLink(title).url(f"/d/otelmw-{board}?{'&'.join(parts)}")


def to_traces(board: str, *keep: str, **values: str) -> DashboardLink:
    return to_panel("Traces", board, TRACES_PANEL, "agent", *keep, **values)


def clicked(label: str) -> str:
    """That label of the series that was clicked."""
    return f"${{__field.labels.{label}:percentencode}}"


def to_audit() -> DashboardLink:
    value = "${__value.raw:percentencode}"
    return to_panel("Audit records", "tools", AUDIT_PANEL, correlation_id=value)

"""docs/runbooks.md as Grafana panels, so that an alert's link works wherever the dashboards do."""

import re
from pathlib import Path

from grafana_foundation_sdk.builders import text
from grafana_foundation_sdk.models.text import TextMode

from .alerts import ALERTS, Alert

PAGE = Path(__file__).parents[2] / "docs" / "runbooks.md"


def panel_id(alert: Alert) -> int:
    return 200 + ALERTS.index(alert)


def panels(board: str) -> list[text.Panel]:
    page = PAGE.read_text(encoding="utf-8")
    sections = dict(re.findall(r"^## (\w+)\n(.*?)(?=^## |\Z)", page, re.MULTILINE | re.DOTALL))
    return [
        text.Panel()
        .id(panel_id(alert))
        .title(alert.name)
        .description(f"What to do when {alert.name} fires.")
        .unit("none")
        .mode(TextMode.MARKDOWN)
        .content(sections[alert.name].strip())
        .span(12)
        .height(8)
        for alert in ALERTS
        if alert.board == board
    ]

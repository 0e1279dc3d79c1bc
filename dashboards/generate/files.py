"""Every generated file, by its path under dashboards/."""

import json

from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.dashboard import Dashboard

from . import agents, cost, rules, tools

# The builders write these defaults on variables and tables, where Grafana's schema has none.
NOT_IN_SCHEMA = {"auto", "auto_count", "auto_min", "footer"}


def as_json(board: Dashboard) -> str:
    data = json.loads(
        JSONEncoder().encode(board),
        object_hook=lambda fields: {key: fields[key] for key in fields.keys() - NOT_IN_SCHEMA},
    )
    return json.dumps(data, indent=2, sort_keys=True) + "\n"


def render() -> dict[str, str]:
    return {
        "grafana/agents.json": as_json(agents.build()),
        "grafana/tools.json": as_json(tools.build()),
        "grafana/cost.json": as_json(cost.build()),
        "prometheus/rules.yml": rules.render(),
    }

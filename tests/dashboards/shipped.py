"""The committed files, read as Grafana and Prometheus would."""

import json
import re
import subprocess
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "dashboards"
BOARDS = {path.stem: json.loads(path.read_bytes()) for path in sorted(FOLDER.glob("grafana/*"))}
# What Grafana fills in for the last 15 minutes.
BUILT_IN = {"__range": "900s", "__interval": "30s", "__rate_interval": "40s"}


def load(name):
    return yaml.safe_load((FOLDER / name).read_bytes())


def alerts():
    (group,) = load("prometheus/rules.yml")["groups"]
    return {rule["alert"]: rule for rule in group["rules"] if "alert" in rule}


def panels(board):
    """Every panel but the rows, with those folded into a row."""
    return [each for panel in board["panels"] for each in panel.get("panels", [panel])]


def queries(source):
    """(dashboard name, panel, target) for each query to that kind of data source."""
    return [
        (name, panel, target)
        for name, board in BOARDS.items()
        for panel in panels(board)
        for target in panel.get("targets", [])
        if target["datasource"]["type"] == source
    ]


def fill(query, board, **chosen):
    """The query with that dashboard's variables filled in. An unknown variable raises."""
    defaults = {each["name"]: each.get("allValue", "") for each in board["templating"]["list"]}
    values = {**BUILT_IN, **defaults, **chosen}
    return re.sub(r"\$(?:(\w+)|{(\w+):regex})", lambda found: values[found[1] or found[2]], query)


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, **options)


def succeed(*command, **options):
    done = run(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout

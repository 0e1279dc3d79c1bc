"""What can be checked of the dashboards without Grafana."""

import itertools
import json
import re
import shutil
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest

from dashboards.generate.files import render
from tests.dashboards.shipped import BOARDS, FOLDER, alerts, fill, panels, queries, run, succeed
from tests.support.needs import missing, program

NODE = Path(__file__).parent / "node"
each_board = pytest.mark.parametrize("board", BOARDS.values(), ids=BOARDS)


def test_the_committed_files_are_what_the_generator_writes():
    files = render()
    stale = [name for name in files if (FOLDER / name).read_text(encoding="utf-8") != files[name]]
    assert not stale, "run: python -m dashboards.generate"
    assert set(BOARDS) == {"agents", "tools", "cost"}


@each_board
def test_panels_fit_the_grid_without_overlap(board):
    cells = []
    for panel in [*board["panels"], *board["panels"][-1]["panels"]]:
        x, y, w, h = map(panel["gridPos"].get, "xywh")
        assert x + w <= 24, panel["title"]
        cells += itertools.product(range(x, x + w), range(y, y + h))
    assert len(cells) == len(set(cells))


@each_board
def test_every_panel_has_its_own_id_a_unit_and_a_description(board):
    ids = [panel["id"] for panel in [*board["panels"], *board["panels"][-1]["panels"]]]
    assert len(ids) == len(set(ids))
    for panel in panels(board):
        assert panel["fieldConfig"]["defaults"]["unit"], panel["title"]
        assert panel["description"], panel["title"]


@pytest.mark.parametrize("source", ["prometheus", "tempo", "loki"])
def test_queries_follow_the_variables_and_need_no_recording_rule(source):
    assert queries(source)
    for _, panel, target in queries(source):
        assert panel["datasource"] == target["datasource"]
        assert target["datasource"]["uid"] == f"${{{source}}}"
        query = target.get("expr") or target["query"]
        assert re.search(r"\${?service", query)
        assert "otelmw:" not in query


def test_an_outcome_has_one_colour():
    colours = set()
    for _, panel, target in queries("prometheus") + queries("tempo"):
        config = panel["fieldConfig"]
        for override in config["overrides"]:
            name, value = override["matcher"]["options"], override["properties"][0]["value"]
            if "fixedColor" in value:
                colours.add((name, value["fixedColor"]))
            elif name.endswith("outcome"):
                colours |= {(key, to["color"]) for key, to in value[0]["options"].items()}
        if outcome := re.search(r'outcome="(\w+)"', target.get("expr", "")):
            steps = config["defaults"].get("thresholds", {}).get("steps")
            colour = steps[-1]["color"] if steps else config["defaults"]["color"]["fixedColor"]
            colours.add((outcome[1], colour))
    outcomes, paints = zip(*sorted(colours), strict=True)
    assert outcomes == ("cancelled", "denied", "failed", "invalid", "ok", "paused")
    assert len(set(paints)) == 6


def follow(url):
    """The panel that a link opens, if any, once its dashboard and variables are known to exist."""
    parts = urlsplit(url)
    (board,) = [each for each in BOARDS.values() if parts.path == f"/d/{each['uid']}"]
    variables = {each["name"] for each in board["templating"]["list"]}
    assert set(re.findall(r"var-(\w+)=", url)) <= variables
    wanted = parse_qs(parts.query).get("viewPanel")
    return wanted and {panel["id"]: panel for panel in panels(board)}[int(wanted[0])]


def test_every_metric_panel_links_to_traces():
    for _, panel, _ in queries("prometheus"):
        for link in panel["links"] + panel["fieldConfig"]["defaults"].get("links", []):
            assert follow(link["url"])["datasource"]["type"] == "tempo"


@each_board
def test_links_encode_every_value(board):
    variables = {each["name"] for each in board["templating"]["list"]}
    for url in re.findall(r'"url": "(.+?)"', json.dumps(board)):
        assert follow(url)
        for name, encoding in re.findall(r"\${(?!__url_time_range)([^:}]+):?(\w*)}", url):
            assert encoding == ("queryparam" if name in variables else "percentencode"), url


@pytest.mark.parametrize("name", alerts())
def test_an_alert_links_to_its_runbook_and_dashboard(name):
    notes = alerts()[name]["annotations"]
    runbook = follow(notes["runbook_url"])
    page = (FOLDER.parent / "docs/runbooks.md").read_text(encoding="utf-8")
    assert f"## {name}\n\n{runbook['options']['content']}\n" in page
    assert runbook["options"]["content"].startswith(alerts()[name]["labels"]["severity"].title())
    assert not follow(notes["dashboard_url"])


@pytest.fixture
def node():
    if not (NODE / "node_modules").is_dir():
        missing("run: npm install --no-package-lock --prefix tests/dashboards/node")
    return program("node")


@pytest.fixture
def type_errors(node, tmp_path):
    (tmp_path / "node_modules").symlink_to(NODE / "node_modules")
    shutil.copy(NODE / "types.ts", tmp_path)

    def check(board):
        lines = ['import type { Dashboard, Panels } from "./types";']
        lines.append(f"({json.dumps(board, indent=1)}) satisfies Dashboard;")
        for panel in panels(board):
            custom = panel["fieldConfig"]["defaults"].get("custom")
            look = {"options": panel["options"], **({"custom": custom} if custom else {})}
            lines.append(f'({json.dumps(look)}) satisfies Panels["{panel["type"]}"];')
        (tmp_path / "board.ts").write_text("\n".join(lines))
        flags = ["--noEmit", "--strict", "--skipLibCheck", "--module", "preserve"]
        done = run(node, "node_modules/typescript/bin/tsc", *flags, "board.ts", cwd=tmp_path)
        return done.returncode and done.stdout + done.stderr

    return check


@each_board
def test_the_json_has_grafanas_types(board, type_errors):
    assert not type_errors(board)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [('"gridPos"', '"gridPosition"'), ('"absolute"', '"relative"'), ('"bars"', '"columns"')],
)
def test_the_type_check_sees_a_fault(type_errors, right, wrong):
    board = json.loads(json.dumps(BOARDS["cost"]).replace(right, wrong))
    assert wrong.strip('"') in type_errors(board)


@pytest.mark.parametrize(("source", "language"), [("tempo", "traceql"), ("loki", "logql")])
def test_trace_and_log_queries_parse(node, source, language):
    for name, _, target in queries(source):
        query = target.get("expr") or target["query"]
        query = fill(query, BOARDS[name], agent=r'(R&D "bot"|a\.b\-c)', outcome="(denied|failed)")
        succeed(node, NODE / "parse.js", language, query)
    assert run(node, NODE / "parse.js", language, query.replace("}", "", 1)).returncode

"""`otelmw dashboards FOLDER`: write the dashboards, alert rules and their configuration."""

from __future__ import annotations

import argparse
import re
import sys
from pathlib import Path
from typing import Any

from otelmw.cli.shipped import shipped

_DEFAULT_GRAFANA = "http://localhost:3000"
_RULES = "prometheus/rules.yml"
_SOURCES = {
    "grafana/agents.json": "dashboards",
    "grafana/tools.json": "dashboards",
    "grafana/cost.json": "dashboards",
    _RULES: "dashboards",
    "prometheus/prometheus.yml": "dashboards",
    "alertmanager/alertmanager.yml": "dashboards",
    "runbooks.md": "docs",
}
# Nothing that would end a YAML string, start a template or clash with the links' own suffixes.
_URL = re.compile(r"https?://[\w\[][\w.~:/\[\]@%+=,-]*(?<!:)")


def add_parser(commands: argparse._SubParsersAction[Any]) -> None:
    about = "write the Grafana dashboards, Prometheus rules and Alertmanager configuration"
    parser = commands.add_parser("dashboards", help=about, description=about)
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="created if it does not exist")
    parser.add_argument(
        "--grafana-url",
        type=_url,
        default=_DEFAULT_GRAFANA,
        metavar="URL",
        help="the Grafana that alerts link to (default: %(default)s)",
    )
    parser.add_argument(
        "--runbook-url",
        type=_url,
        metavar="URL",
        help="where you publish runbooks.md (default: link to its copy in the dashboards)",
    )
    parser.add_argument("--force", action="store_true", help="replace files that differ")
    parser.set_defaults(run=_run)


def _url(text: str) -> str:
    if not _URL.fullmatch(text):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not an http:// or https:// address without a query or fragment"
        )
    return text


def _run(args: argparse.Namespace) -> int:
    files = {name: _read(f"{folder}/{name}") for name, folder in _SOURCES.items()}
    files[_RULES] = _relink(files[_RULES], args.grafana_url, args.runbook_url)
    try:
        _write({args.folder / name: text.encode() for name, text in files.items()}, args.force)
    except OSError as error:
        print(f"otelmw dashboards: {error}", file=sys.stderr)
        return 1
    return 0


def _read(name: str) -> str:
    return shipped(name).read_text(encoding="utf-8")


def _relink(rules: str, grafana: str, runbooks: str | None) -> str:
    rules = rules.replace(_DEFAULT_GRAFANA, grafana.rstrip("/"))
    return re.sub(r"(?<=runbook_url: )\S+(?=#)", runbooks, rules) if runbooks else rules


def _write(files: dict[Path, bytes], force: bool) -> None:
    changed = [str(path) for path in files if path.exists() and path.read_bytes() != files[path]]
    if changed and not force:
        raise FileExistsError(f"nothing written: pass --force to replace {', '.join(changed)}")
    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        print(path)

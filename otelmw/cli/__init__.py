"""The `otelmw` command. Each sub-command's module has `add_parser(commands)`, which sets `run`."""

import argparse
from collections.abc import Sequence
from importlib.metadata import version

from otelmw.cli import check, dashboards, demo, run

_COMMANDS = (demo, run, check, dashboards)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="otelmw", description="Middleware for LLM agents: traces, metrics, cost and policy."
    )
    parser.add_argument("--version", action="version", version=f"otelmw {version('otelmw')}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in _COMMANDS:
        command.add_parser(commands)
    args = parser.parse_args(argv)
    status: int = args.run(args)
    return status

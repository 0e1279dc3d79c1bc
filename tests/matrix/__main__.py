"""Runs the tests on the oldest and the newest releases of the hosts, and on the newest Python.

If all environments run and pass, the table of versions in docs/hosts.md is written from them.
"""

import argparse
import glob
import os
import re
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from otelmw.adapters.base.hosts import HOSTS

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
PAGE = ROOT / "docs" / "hosts.md"
CLIENTS = sorted(glob.glob("tests/adapters/test_clients*.py", root_dir=ROOT))
_DRIVERS = ["adk", "agent_framework", "fastmcp", "langchain", "mcp", "openai_agents", "pydantic_ai"]
ADAPTERS = [*CLIENTS, *(f"tests/adapters/test_{each}.py" for each in _DRIVERS)]
EXPORT = [f"tests/telemetry/test_{each}.py" for each in ("light", "losses", "wire")]
CORE = [f"tests/{each}" for each in ("core", "cost", "pii", "policies", "telemetry", "tools")]
_GENERATED = re.compile(r"(?<=<!-- versions -->\n).*(?=<!-- end of versions -->)", re.S)


@dataclass
class Environment:
    """`install` is for `uv pip install`. `judges` are the distributions that `tests` vouch for."""

    name: str
    install: list
    tests: list
    judges: list
    variables: dict = field(default_factory=dict)
    python: str = sys.executable

    @property
    def folder(self):
        return ROOT / ".cache" / "matrix" / self.name

    def passes(self):
        print(f"== {self.name}", flush=True)
        python = self.folder / "bin" / "python"
        _uv("venv", "--quiet", "--allow-existing", "--python", self.python, self.folder)
        _uv("pip", "install", "--quiet", "--compile-bytecode", "-p", python, *self.install)
        options = ["-q", "-rfE", "-n", "auto", "-m", "not long"]
        if (listed := HERE / f"{self.name}.skip").exists():
            skipped = re.findall(r"(?m)^tests/\S+", listed.read_text())
            options += [f"--deselect={test}" for test in skipped]
        command = [python, "-m", "pytest", *options, *self.tests]
        return subprocess.call(command, cwd=ROOT, env=os.environ | self.variables) == 0

    def versions(self):
        listed = _uv("pip", "freeze", "--quiet", "-p", self.folder / "bin" / "python")
        found = dict(re.findall(r"(?m)^(\S+)==(\S+)$", listed))
        return {name: found[name] for name in self.judges}


def _uv(*arguments):
    return subprocess.check_output([sys.executable, "-m", "uv", *arguments], cwd=ROOT, text=True)


def _pinned(name):
    return ["--exact", "--requirement", HERE / f"{name}.txt", "--editable", "."]


EVERY = [host.distribution for host in HOSTS]
OLDEST = [
    Environment(
        "oldest-base",
        _pinned("oldest-base"),
        [*CLIENTS, "tests/cli/test_demo.py", *EXPORT],
        ["openai", "anthropic", "opentelemetry-sdk"],
    ),
    Environment(
        "oldest-hosts",
        _pinned("oldest-hosts"),
        ["tests/conformance", *ADAPTERS],
        [name for name in EVERY if name != "strands-agents"],
        {"OTELMW_HOSTS": ",".join(_DRIVERS)},
    ),
    Environment(
        "oldest-strands",
        _pinned("oldest-strands"),
        ["tests/conformance", "tests/adapters/test_strands.py"],
        ["strands-agents"],
        {"OTELMW_HOSTS": "strands"},
    ),
]
NEWEST = Environment(
    "newest",
    ["--upgrade", "--editable", ".[dev]"],
    ["tests/conformance", "tests/adapters"],
    [*EVERY, "opentelemetry-sdk"],
)
NEWEST_PYTHON = Environment(
    "python-3.14",
    ["--constraint", "constraints.txt", "--editable", ".[dev]"],
    CORE,
    [],
    python=ROOT / ".cache" / "python314" / "bin" / "python",
)
ENVIRONMENTS = {each.name: each for each in [*OLDEST, NEWEST, NEWEST_PYTHON]}


def table():
    oldest = {name: found for each in OLDEST[::-1] for name, found in each.versions().items()}
    rows = [f"| `{name}` | {oldest[name]} | {found} |" for name, found in NEWEST.versions().items()]
    return "\n".join(["", "| Package | Oldest | Newest |", "|---|---|---|", *sorted(rows), "", ""])


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m tests.matrix", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"by default all: {', '.join(ENVIRONMENTS)}")
    names = parser.parse_args().names
    if failed := [name for name in names or ENVIRONMENTS if not ENVIRONMENTS[name].passes()]:
        sys.exit(f"failed: {', '.join(failed)}")
    if not names:
        PAGE.write_text(_GENERATED.sub(lambda match: table(), PAGE.read_text()))

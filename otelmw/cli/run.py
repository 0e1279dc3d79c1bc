"""`otelmw run -- COMMAND`: starts a Python program with its whole process under a pipeline."""

from __future__ import annotations

import argparse
import os
import re
import shutil
import sys
from pathlib import Path
from typing import Any

from otelmw import launch

_STARTUP = str(Path(__file__).absolute().with_name("startup"))
_IS_PYTHON = re.compile(r"(python|pypy)[\d.]*[dtw]?(\.exe)?").fullmatch
_SKIP_STARTUP = "IES"
_TAKE_A_VALUE = "WX"


def add_parser(commands: argparse._SubParsersAction[Any]) -> None:
    about = "run a Python program with every agent, model client and MCP server in it guarded"
    parser = commands.add_parser("run", help=about, description=about)
    parser.add_argument("--policy", metavar="FILE", help="without one, calls are only observed")
    parser.add_argument("--audit-file", metavar="FILE", help="append audit records to this file")
    parser.add_argument("--metrics-port", metavar="N", help="serve metrics on 127.0.0.1")
    parser.add_argument("--unguarded", metavar="GAP", action="append", help="a gap to accept")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND")
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    try:
        os.execve(_checked(command), command, _environment(args))
    except (OSError, ValueError) as error:
        print(f"otelmw run: {error}", file=sys.stderr)
        return launch.CONFIGURATION_ERROR


def _environment(args: argparse.Namespace) -> dict[str, str]:
    given = {
        launch.POLICY: args.policy,
        launch.AUDIT_FILE: args.audit_file,
        launch.METRICS_PORT: args.metrics_port,
        launch.UNGUARDED: args.unguarded and ",".join(args.unguarded),
        "PYTHONPATH": os.pathsep.join(filter(None, [_STARTUP, os.environ.get("PYTHONPATH")])),
        "OTELMW_IS_THE_COMMAND": "1",
    }
    variables = os.environ | {name: value for name, value in given.items() if value is not None}
    for name in (launch.POLICY, launch.AUDIT_FILE):
        if variables.get(name):  # a child process may start in another directory
            variables[name] = os.path.abspath(os.path.expanduser(variables[name]))
    return variables


def _checked(command: list[str]) -> str:
    """The path of the program. Raises unless it is certain to import `sitecustomize`."""
    if not command:
        raise ValueError("name a command, as in: otelmw run -- python app.py")
    if (path := shutil.which(command[0])) is None:
        raise ValueError(f"{command[0]!r} is not a command. For a script, put python before it")
    is_python = _IS_PYTHON(os.path.basename(path))
    options = command[1:] if is_python else _options_in_script(path)
    if options is None:
        raise ValueError(
            f"{command[0]!r} is not Python or a Python script, so nothing says that the policy"
            " would bind. Put `otelmw run --` directly before the Python command"
        )
    if skipping := set(_flags(options)) & set(_SKIP_STARTUP):
        raise ValueError(f"with -{min(skipping)}, Python would not load otelmw")
    return path


def _options_in_script(path: str) -> list[str] | None:
    """What follows the interpreter in a script's `#!` line, or None if that is not Python."""
    with open(path, errors="replace") as script:
        first, second = script.readline(4096), script.readline(4096)
    # Where the interpreter's path is long or has a space, installers start it through a shell.
    line = second if second.startswith("'''exec'") else first
    words = line.removeprefix("#!").split() if first.startswith("#!") else []
    names = (os.path.basename(word.strip("'\"")) for word in words)
    return next((words[at + 1 :] for at, name in enumerate(names) if _IS_PYTHON(name)), None)


def _flags(options: list[str]) -> str:
    """The one-letter options that Python itself takes from the start of its arguments."""
    flags, words = "", iter(options)
    for word in words:
        if word == "--check-hash-based-pycs":
            next(words, None)
            continue
        if not (match := re.match(rf"-(?!-|$)([^cm{_TAKE_A_VALUE}]*)(.?)(.*)", word)):
            break
        letters, last, value = match.groups()
        flags += letters
        if last in ("c", "m"):
            break
        if last and not value:
            next(words, None)
    return flags

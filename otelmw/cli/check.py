"""`otelmw check FILE`: validates a policy file and prints the pipeline that it builds."""

from __future__ import annotations

import argparse
import json
import re
import sys
from collections import defaultdict
from dataclasses import asdict
from typing import Any

_CREDENTIALS = re.compile(r"(?<=://).*(?=@)|(?<=password=)[^&]*")


def add_parser(commands: argparse._SubParsersAction[Any]) -> None:
    about = "validate a policy file and print the pipeline that it builds"
    parser = commands.add_parser("check", help=about, description=about)
    parser.add_argument("file", metavar="FILE")
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    from otelmw.policies.file import PolicyFileError, load

    # The application supplies these, so any name will do here.
    functions: dict[str, Any] = defaultdict(lambda: lambda *args, **kwargs: None)
    try:
        found = load(args.file, functions)
    except (OSError, PolicyFileError) as error:
        print(f"otelmw check: {error}", file=sys.stderr)
        return 1
    print("Policies, outermost first:" if found.policies else "No policies: it only observes.")
    for number, (policy, table) in enumerate(found.policies, 1):
        watching = "" if table.get("enforce", True) else ", not enforced"
        print(f"{number:3}. {policy.policy_name} ({', '.join(sorted(policy.layers))}{watching})")
        for key, value in table.items():
            shown = _CREDENTIALS.sub("***", value) if key == "store" else value
            print("      ", _setting(key, "***" if key == "key" else shown))
    for key, value in found.options.items():
        print(_setting(key, value))
    if functions:
        print(f"The application must supply: {json.dumps(sorted(functions))}")
    return 0


def _setting(key: str, value: object) -> str:
    """As JSON, which escapes whatever a terminal would act on."""
    return f"{json.dumps(key)[1:-1]} = {json.dumps(value, default=_plain)}"


def _plain(value: Any) -> object:
    if not hasattr(value, "__dataclass_fields__"):
        return str(value)
    return {name: rate for name, rate in asdict(value).items() if rate is not None}

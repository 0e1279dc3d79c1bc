"""The policy file: TOML that describes a pipeline. Nothing in it is ever ignored."""

from __future__ import annotations

import os
import re
import tomllib
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from otelmw.core.globs import Globs
from otelmw.core.middleware import Middleware
from otelmw.core.usage import checked_amount
from otelmw.cost.prices import Price
from otelmw.policies.base import checked_count
from otelmw.policies.file.errors import Place, PolicyFileError, unknown
from otelmw.policies.file.tables import POLICIES, Functions, build

__all__ = ["PolicyFile", "PolicyFileError", "load"]

VERSION = 1
MAX_BYTES = 4 * 1024 * 1024


@dataclass(frozen=True)
class PolicyFile:
    #: Each policy with the table that it came from, outermost first.
    policies: list[tuple[Middleware, dict[str, Any]]]
    #: Keywords for `Pipeline`.
    options: dict[str, Any]


def load(path: str | os.PathLike[str], functions: Functions | None = None) -> PolicyFile:
    place = Place(os.fspath(path), _read(Path(path)))
    with place.blamed():
        document = _parsed(place.text)
    for key in document:
        if key not in ("version", *POLICIES, *_OPTIONS):
            with place.at(key).blamed():
                raise unknown("policy or key", key, ("version", *POLICIES, *_OPTIONS))
    with place.at("version").blamed():
        _check_version(document.get("version"))
    policies = [
        (build(table, where, {} if functions is None else functions), table)
        for name in POLICIES
        if name in document
        for table, where in _tables(document[name], replace(place, table=name))
    ]
    options = {}
    for name, convert in _OPTIONS.items():
        if name in document:
            with place.at(name).blamed():
                options[name] = convert(document[name])
    return PolicyFile(policies, options)


def _read(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise PolicyFileError(f"{path}: a policy file can be at most {MAX_BYTES:,} bytes")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise PolicyFileError(f"{path}: save the file as UTF-8: {error}") from None


def _parsed(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        # Escaped, since the cause is often unseen: a no-break space, or a curly quote.
        number = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(number[1]) - 1] if number else ""
        shown = "" if line.isascii() else f", in {line[:200]!a}"
        raise ValueError(f"not valid TOML: {error}{shown}") from None
    except RecursionError:
        raise ValueError("the file is nested too deeply") from None


def _check_version(version: object) -> None:
    if version is None:
        raise ValueError(f"the file must start with `version = {VERSION}`")
    if type(version) is not int or version != VERSION:
        raise ValueError(f"this release reads `version = {VERSION}`, not {version!r}")


def _tables(value: Any, place: Place) -> list[tuple[dict[str, Any], Place]]:
    if isinstance(value, dict):
        return [(value, place)]
    if not (isinstance(value, list) and value and all(isinstance(each, dict) for each in value)):
        raise PolicyFileError(f"{place}: must be a table, or several, and not {value!r}")
    return [(table, replace(place, number=at + 1)) for at, table in enumerate(value)]


def _table(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise TypeError(f"expected a table, not {value!r}")
    return value


def _price(model: str, rates: object) -> Price:
    valid = [field.name for field in fields(Price)]
    try:
        for key, rate in _table(rates).items():
            if isinstance(rate, dict):
                raise ValueError(f'a name with a dot needs quotes, as in "{model}.{key}"')
            if key not in valid:
                raise unknown("key", key, valid)
        return Price(**_table(rates))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{model!r}: {error}") from None


def _flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"must be true or false, not {value!r}")
    return value


_OPTIONS: dict[str, Any] = {
    "prices": lambda value: {model: _price(model, rates) for model, rates in _table(value).items()},
    "tool_costs": lambda value: {
        tool: checked_amount(repr(tool), cost) for tool, cost in _table(value).items()
    },
    "audit_arguments": lambda value: {
        tool: Globs(names, repr(tool)).patterns for tool, names in _table(value).items()
    },
    "capture_content": _flag,
    "max_names": lambda value: checked_count("it", value),
}

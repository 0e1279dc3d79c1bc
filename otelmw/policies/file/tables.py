"""Turns one table into one policy. Its keys are the keywords of the policy's constructor."""

from __future__ import annotations

import builtins
import inspect
import os
import pkgutil
import re
from collections.abc import Callable, Mapping
from typing import Any

from otelmw import policies
from otelmw.core.middleware import Middleware
from otelmw.core.signals import LAYERS, Denied, Rejected
from otelmw.pii import Detector
from otelmw.policies.file.conditions import Condition
from otelmw.policies.file.errors import Place, unknown

#: In the recommended order, outermost first.
POLICIES: dict[str, Callable[..., Middleware]] = {
    "admit": policies.Admit,
    "recover_errors": policies.RecoverErrors,
    "call_limit": policies.CallLimit,
    "bind_identity": policies.BindIdentity,
    "validate": policies.Validate,
    "authorize": policies.Authorize,
    "rate_limit": policies.RateLimit,
    "limit_result": policies.LimitResult,
    "redact": policies.Redact,
    "pseudonymize": policies.Pseudonymize,
    "validate_result": policies.ValidateResult,
    "circuit_breaker": policies.CircuitBreaker,
    "retry": policies.Retry,
    "budget": policies.Budget,
    "timeout": policies.Timeout,
}
Functions = Mapping[str, Callable[..., Any]]

_CHOICES = {
    "action": ("mask", "refuse"),
    "layer": LAYERS,
    "on": ("arguments", "results", "prompts", "output"),
    "on_store_error": ("deny", "allow"),
    "per": ("tenant", "user", "agent", "tool", "model", "all", "run", "request"),
    "period": ("hour", "day", "month"),
}
_TIME_UNITS = ("second", "minute", "hour", "day", "month", "year")
_TABLE_KEYS = ("overrides", "roles", "schema")
_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")


def build(table: Mapping[str, Any], place: Place, functions: Functions) -> Middleware:
    make = POLICIES[place.table]
    parameters = inspect.signature(make).parameters.values()
    keys = [each.name for each in parameters if each.kind is not each.VAR_KEYWORD]
    has_condition = "rule" in keys or "check" in keys
    options = {}
    for key, value in table.items():
        with place.at(key).blamed():
            if key == "message" and has_condition:
                if "rule" not in table and "check" not in table:
                    raise ValueError("a message needs a condition to go with")
            elif key in keys:
                options[key] = _converted(place.table, key, value, table, functions)
            elif place.table == "bind_identity" and isinstance(value, str):
                options[key] = _identity_field(value)
            else:
                raise unknown("key", key, [*keys, "message"] if has_condition else keys)
    with place.blamed():
        for each in parameters:
            if each.name in keys and each.default is each.empty and each.name not in table:
                raise ValueError(f"the key {each.name!r} is missing")
        return make(**options)


def _converted(
    policy: str, key: str, value: Any, table: Mapping[str, Any], functions: Functions
) -> Any:
    if isinstance(value, dict) != (key in _TABLE_KEYS):
        raise TypeError("must be a table" if key in _TABLE_KEYS else "cannot be a table")
    listed = value if isinstance(value, list) else [value]
    if key in ("rule", "check"):
        return _condition(policy, value, table.get("message", ""))
    if key in ("fallback", "summarize"):
        return _function(value, functions)
    if key == "on" and policy != "redact":
        return [_exception(name) for name in listed]
    if key == "detectors":
        return [_detector(**each) if isinstance(each, dict) else each for each in listed]
    if key in ("store", "key") and isinstance(value, str):
        return _VARIABLE.sub(_from_environment, value)
    if policy == "rate_limit" and key in ("rate", "overrides"):
        _check_time_units(" ".join(map(str, value.values() if key == "overrides" else listed)))
    for word in listed if key in _CHOICES else ():
        if word not in _CHOICES[key]:
            raise unknown("value", word, _CHOICES[key])
    return value


def _condition(policy: str, source: object, message: object) -> Condition:
    variables = ["identity", "name", "agent"]
    if policy != "admit":
        variables.append("args")
    if policy == "validate_result":
        return Condition(source, [*variables, "result"], Rejected, message)
    return Condition(source, variables, Denied, message)


def _function(name: object, functions: Functions) -> Callable[..., Any]:
    """Only what the application offers, so that editing the file cannot run other code."""
    try:
        return functions[str(name)]
    except KeyError:
        if not functions:
            raise ValueError(f"pass {name!r} to from_file(functions={{...}})") from None
        raise unknown("function", name, functions) from None


def _exception(name: object) -> type[Exception]:
    module, _, attribute = str(name).rpartition(".")
    try:
        holder = pkgutil.resolve_name(module) if module else builtins
    except AttributeError as error:
        raise ValueError(error) from None
    found = getattr(holder, attribute, None)
    if not (isinstance(found, type) and issubclass(found, Exception)):
        errors = (each for each in dir(holder) if each.endswith(("Error", "Exception")))
        raise unknown("exception", attribute, errors)
    return found


def _detector(**table: Any) -> Detector:
    for key in table.keys() - {"name", "pattern"}:
        raise unknown("key of a detector", key, ("name", "pattern"))
    if not all(isinstance(table.get(key), str) for key in ("name", "pattern")):
        raise TypeError("a detector needs a name and a pattern")
    return Detector(**table)


def _identity_field(field: str) -> str:
    if field not in ("tenant", "user") and not field.startswith("claims."):
        raise unknown("identity field", field, ("tenant", "user", "claims.NAME"))
    return field


def _from_environment(match: re.Match[str]) -> str:
    if value := os.environ.get(match[1]) or match[2]:
        return value
    raise ValueError(f"the environment variable {match[1]} is not set")


def _check_time_units(rates: str) -> None:
    for word in re.findall("[a-z]+", rates.lower()):
        if word != "per" and word.removesuffix("s") not in _TIME_UNITS:
            raise unknown("unit of time", word, _TIME_UNITS)

"""JSON Schema validators, compiled once, and what they find in words that a model can act on."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

import jsonschema_rs
from pydantic_core import from_json, to_json

from otelmw.policies.json_values import JsonCopy, Limits, NotFinite

_MAX_PROBLEMS = 5
_MAX_PROBLEM_LENGTH = 300


def problems(value: Any, validator: Any, limits: Limits) -> str | None:
    """What is wrong with `value`, without quoting it. Raises `TooLarge` past the limits."""
    try:
        data = JsonCopy(limits).of(value)
        if validator is None or validator.is_valid(data):
            return None
        return "; ".join(map(_described, islice(validator.iter_errors(data), _MAX_PROBLEMS))) + "."
    except NotFinite as error:
        return _at(error.path, "value must be a finite number") + "."
    except UnicodeEncodeError:
        return "Text must be valid Unicode."


def validator_for(schema: object) -> Any:
    """Raises `ValueError` for a malformed schema, or one with a `$ref` to another document."""
    # Keyed by text, as a host may hand over an equal new dict, or edit the old one.
    return _compiled(to_json(schema))


@lru_cache(maxsize=4096)
def _compiled(text: bytes) -> Any:
    schema = from_json(text)
    if not isinstance(schema, dict | bool):
        raise ValueError(f"a JSON Schema is a dict, not {type(schema).__name__}")
    try:
        return jsonschema_rs.validator_for(schema, offline=True, mask="value")
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise ValueError(f"the JSON Schema cannot be used: {error}") from None


def _described(error: jsonschema_rs.ValidationError) -> str:
    return ", or ".join(dict.fromkeys(islice(_causes(error), _MAX_PROBLEMS)))


def _causes(error: jsonschema_rs.ValidationError) -> Iterator[str]:
    """For `anyOf` and `oneOf`, why each choice failed."""
    choices = [errors[0] for errors in getattr(error.kind, "context", ()) if errors]
    if not choices:
        yield _at(error.instance_path, error.message)
    for choice in choices:
        yield from _causes(choice)


def _at(path: Iterable[object], problem: str) -> str:
    field = ".".join(map(str, path))
    return (f"{field}: {problem}" if field else problem)[:_MAX_PROBLEM_LENGTH]

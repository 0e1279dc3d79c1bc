"""A strict schema tells the model that every argument is required, though the tool has defaults."""

from typing import Any

import agents as sdk
from agents.function_schema import function_schema

from otelmw.adapters.base import Schema

_KEPT = "_otelmw_schema"


def as_accepted(tool: sdk.FunctionTool) -> Schema:
    """The tool's schema, which requires only what its function does."""
    strict, function = tool.params_json_schema, getattr(tool, "__wrapped__", None)
    if function is None or not tool.strict_json_schema:
        return strict
    kept: tuple[Schema, Schema] | None = vars(tool).get(_KEPT)
    if kept is None or kept[0] is not strict:
        own = function_schema(function, use_docstring_info=False, strict_json_schema=False)
        loose = own.params_json_schema
        optional = {each.get("title"): _optional(each) for each in loose.get("$defs", {}).values()}
        optional[strict.get("title")] = _optional(loose)
        kept = vars(tool)[_KEPT] = strict, _relaxed(strict, optional)
    return kept[1]


def _optional(model: Schema) -> set[str]:
    return set(model.get("properties", ())) - set(model.get("required", ()))


def _relaxed(part: Any, optional: dict[str | None, set[str]]) -> Any:
    """Models go by title, since a strict schema has some of its references written out."""
    if isinstance(part, list):
        return [_relaxed(each, optional) for each in part]
    if not isinstance(part, dict):
        return part
    relaxed = {key: _relaxed(each, optional) for key, each in part.items()}
    if part.get("type") == "object" and (names := optional.get(part.get("title"))):
        relaxed["required"] = [name for name in part.get("required", ()) if name not in names]
    return relaxed

"""A function's JSON Schema, and the conversion of JSON arguments to its richer types."""

import inspect
import types
import typing
from collections import abc
from typing import Annotated, Any, NotRequired

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config
from pydantic.json_schema import GenerateJsonSchema
from typing_extensions import TypedDict, is_typeddict

from otelmw.core.signals import Invalid
from otelmw.tools.parameters import Parameters

_SCALARS = (str, int, float, bool, type(None))
_PLAIN = (*_SCALARS, Any, object, dict, list, abc.Mapping, abc.Sequence)


class _Lenient(GenerateJsonSchema):
    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
        return {}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class Typing:
    def __init__(self, parameters: Parameters) -> None:
        self._parameters = parameters
        self._hints = {
            name: _resolved(parameter.annotation, parameters.function)
            for name, parameter in parameters.named.items()
        }
        self._rich = {name: hint for name, hint in self._hints.items() if not _is_plain(hint)}
        optional = {name: NotRequired[hint] for name, hint in self._rich.items()}
        self._converter = _adapter(optional, "ignore") if optional else None

    def schema(self) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for name, hint in self._hints.items():
            default = self._parameters.named[name].default
            if type(default) in _SCALARS:
                hint = Annotated[hint, Field(json_schema_extra={"default": default})]
            fields[name] = hint if default is inspect.Parameter.empty else NotRequired[hint]
        adapter = _adapter(fields, "allow" if self._parameters.takes_any else "forbid")
        schema = adapter.json_schema(schema_generator=_Lenient)
        del schema["title"]
        if rest := self._parameters.rest:
            schema["properties"][rest] = {"type": "array", "items": {}}
        return schema

    def convert(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Build models, enums and dates. Plain values pass as they are, just as guards saw them."""
        if self._converter is None:
            return arguments
        try:
            return {**arguments, **self._converter.validate_python(arguments)}
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:5])
            raise Invalid("bad_arguments", "; ".join(problems) + ".") from None


def _adapter(fields: dict[str, Any], extra: Any) -> TypeAdapter[Any]:
    config = ConfigDict(arbitrary_types_allowed=True)
    if extra != "ignore":
        config["extra"] = extra
    return TypeAdapter(with_config(config)(TypedDict("Arguments", fields)))  # type: ignore[operator]


def _resolved(annotation: Any, function: Any) -> Any:
    """One at a time, so that a name imported only for type checkers costs only its own type."""
    if annotation is inspect.Parameter.empty:
        return Any
    holder = types.SimpleNamespace(__annotations__={"hint": annotation})
    names = getattr(inspect.unwrap(function), "__globals__", {})
    try:
        return typing.get_type_hints(holder, names, include_extras=True)["hint"]
    except NameError:
        return Any


def _is_plain(hint: Any) -> bool:
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Literal:
        return all(type(part) in _SCALARS for part in parts)
    if origin is Annotated:
        return _is_plain(parts[0])
    if origin in (typing.Union, types.UnionType, *_PLAIN):
        return all(map(_is_plain, parts))
    return hint in _PLAIN or is_typeddict(hint)

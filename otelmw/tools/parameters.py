"""Moves between a Python call and the dict of arguments that middleware reads and edits."""

import inspect
from collections.abc import Callable
from typing import Any

_Kind = inspect.Parameter
_POSITIONAL = (_Kind.POSITIONAL_ONLY, _Kind.POSITIONAL_OR_KEYWORD)


class Parameters:
    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(f"expected a function, not {type(function).__name__}")
        self.function = function
        self._signature = inspect.signature(function)
        every = list(self._signature.parameters.values())
        # A method's receiver is no argument of the call.
        self._receivers = int(bool(every) and every[0].name in ("self", "cls"))
        own = every[self._receivers :]
        self.named = {p.name: p for p in own if p.kind in (*_POSITIONAL, _Kind.KEYWORD_ONLY)}
        self.required = [name for name, p in self.named.items() if p.default is p.empty]
        self.takes_any = any(p.kind is _Kind.VAR_KEYWORD for p in own)
        self._positional = [p.name for p in own if p.kind in _POSITIONAL]
        self._positional_only = sum(p.kind is _Kind.POSITIONAL_ONLY for p in own)
        self.rest = next((p.name for p in own if p.kind is _Kind.VAR_POSITIONAL), None)

    def as_dict(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        given = args[self._receivers :]
        if not given:
            return kwargs.copy()
        arguments = dict(zip(self._positional, given), **kwargs)  # noqa: B905 - lengths may differ
        if len(arguments) != len(given) + len(kwargs):
            self._signature.bind_partial(*args, **kwargs)  # raises as the function would
            if self.rest is not None:
                arguments[self.rest] = list(given[len(self._positional) :])
        return arguments

    def call(self, arguments: dict[str, Any], args: tuple[Any, ...] = ()) -> Any:
        """Call the function, passing by position what `args` passed by position."""
        count = max(len(args) - self._receivers, self._positional_only)
        if self.rest in arguments:
            count = len(self._positional) + 1
        if not count:
            return self.function(*args, **arguments)
        keywords, positional = arguments.copy(), list(args[: self._receivers])
        for name in self._positional[:count]:
            if name not in keywords:
                break
            positional.append(keywords.pop(name))
        else:
            positional += keywords.pop(self.rest, ()) if self.rest else ()
        return self.function(*positional, **keywords)

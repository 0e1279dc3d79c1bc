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
        arguments = dict(zip(self._positional, args[1:] if self._receivers else args), **kwargs)  # noqa: B905
        if self.rest and (extra := args[self._receivers + len(self._positional) :]):
            arguments[self.rest] = list(extra)
        return arguments

    def check(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Raise as the function would for a call that `as_dict` cannot express."""
        named = self._positional[: len(args) - self._receivers]
        if len(args) > self._receivers + len(named) or not kwargs.keys().isdisjoint(named):
            self._signature.bind_partial(*args, **kwargs)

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

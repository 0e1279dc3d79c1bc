"""Hooks on one model or tool. They do not show in its dumps, copies or comparisons."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

#: Takes the object, its own bound method and that method's arguments.
Hook = Callable[..., Any]

_installing = threading.Lock()


class _Fields(dict[str, Any]):
    """The `__dict__` of a hooked object. A copy that kept the hooks would call the original."""

    hidden: Mapping[str, Hook]

    def copy(self) -> dict[str, Any]:
        return {name: value for name, value in super().items() if name not in self.hidden}

    def __reduce_ex__(self, protocol: object) -> Any:
        return dict, (self.copy(),)

    def __eq__(self, other: object) -> bool:
        return self.copy() == other

    def __iter__(self) -> Iterator[str]:
        return iter(self.copy())

    def keys(self) -> Any:
        return self.copy().keys()

    def values(self) -> Any:
        return self.copy().values()

    def items(self) -> Any:
        return self.copy().items()


def is_hooked(target: object) -> bool:
    return isinstance(getattr(target, "__dict__", None), _Fields)


def install(target: Any, hooks: Mapping[str, Hook]) -> None:
    with _installing:
        if not is_hooked(target):
            fields = _Fields(vars(target))
            fields.hidden = hooks
            fields.update((name, _method(target, name, hook)) for name, hook in hooks.items())
            object.__setattr__(target, "__dict__", fields)


def _method(target: Any, name: str, hook: Hook) -> Callable[..., Any]:
    original = getattr(target, name)

    @functools.wraps(original)
    def method(*args: Any, **kwargs: Any) -> Any:
        return hook(target, original, *args, **kwargs)

    return method

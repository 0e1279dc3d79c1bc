"""Pickling for objects whose state belongs to one process, such as locks, holds and clocks."""

from collections.abc import Iterator, KeysView
from functools import partial
from pickle import PicklingError
from typing import Any, Self


class Rebuilt:
    """Is pickled as the arguments that it was made with, and so arrives with no history."""

    _made_with: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *args: Any, **options: Any) -> Self:
        made = super().__new__(cls)
        made._made_with = _as_of_now(args), _as_of_now(options)
        return made

    def __reduce__(self) -> tuple[Any, ...]:
        args, options = self._made_with
        return partial(type(self), **options), args

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin


class _UsedUp:
    def __reduce__(self) -> tuple[Any, ...]:
        raise PicklingError("a policy was given an iterator, which it has used up; give it a list")


def _as_of_now(value: Any) -> Any:
    if type(value) is dict:
        return {key: _as_of_now(each) for key, each in value.items()}
    if type(value) in (list, tuple, set):
        return type(value)(map(_as_of_now, value))
    if isinstance(value, KeysView):
        return list(value)
    return _UsedUp() if isinstance(value, Iterator) else value

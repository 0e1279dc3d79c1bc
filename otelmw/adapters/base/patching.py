"""Puts hooks on classes and their subclasses, beside whatever other libraries put there."""

import functools
import inspect
import operator
import threading
from collections.abc import Callable, Iterator
from types import FunctionType, MethodType
from typing import Any

from wrapt import FunctionWrapper

#: Takes the method as a plain function, None, and the call's arguments, of which `self` is first.
Wrapper = Callable[[Any, None, tuple[Any, ...], dict[str, Any]], Any]

_patching = threading.RLock()


class Hook(FunctionWrapper):  # type: ignore[type-arg]
    """Binds as a plain function does, so its methods can be compared, copied and pickled."""

    def __get__(self, instance: object, owner: object = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce_ex__(self, protocol: object) -> Any:
        return operator.getitem, ((self.__wrapped__,), 0)  # a class may be pickled by value

    @property
    def __signature__(self) -> inspect.Signature:
        return _signature(self.__wrapped__)  # some hosts ask at every call

    @property
    def __annotations__(self) -> dict[str, Any]:  # type: ignore[override]
        return _annotations(self.__wrapped__)


@functools.lru_cache(maxsize=1024)
def _annotations(function: FunctionType) -> dict[str, Any]:
    try:
        return inspect.get_annotations(function, eval_str=True)
    except (AttributeError, NameError, TypeError):  # some names exist only for a type checker
        return function.__annotations__


_signature = functools.lru_cache(maxsize=1024)(inspect.signature)


def hooks_on(kind: type, name: str) -> Iterator[Hook]:
    """The hooks that a call of this method meets, as far as other wrappers show them."""
    found: Any = inspect.getattr_static(kind, name, None)
    return _hooks_under(found.fget if isinstance(found, property) else found)


def is_hooked(method: object) -> bool:
    return any(True for _ in _hooks_under(getattr(method, "__func__", None)))


def _hooks_under(found: object) -> Iterator[Hook]:
    while found is not None:
        if type(found) is Hook:
            yield found
        found = getattr(found, "__wrapped__", None)


def patch(kind: type, name: str, wrapper: Wrapper) -> bool:
    """Hook a method, class method or property where it is defined. False if it is none of these."""
    holder = next((each for each in kind.__mro__ if name in vars(each)), None)
    with _patching:
        if any(hook._self_wrapper is wrapper for hook in hooks_on(kind, name)):
            return True
        found: Any = holder and vars(holder)[name]
        above: Any = None
        # Beneath other users of wrapt, since each removes whichever wrapper is on top.
        while issubclass(type(found), FunctionWrapper) and type(found) is not Hook:
            above, found = found, found.__wrapped__
        if isinstance(found, property) and found.fget is not None:
            hook: Any = found.getter(Hook(found.fget, wrapper))
        elif isinstance(found, classmethod):
            hook = classmethod(Hook(found.__func__, wrapper))
        elif isinstance(found, FunctionType):
            hook = Hook(found, wrapper)
        else:
            return False
        if above is None:
            setattr(holder, name, hook)
        else:
            above.__wrapped__ = hook
        return True


def patch_subclasses(base: Any, name: str, wrapper: Wrapper) -> None:
    """Hook each override of a method, also in the subclasses that are defined later."""
    own = vars(base).get("__init_subclass__")

    def init_subclass(kind: type, /, **options: Any) -> None:
        (own.__get__(None, kind) if own else super(base, kind).__init_subclass__)(**options)
        patch_override(kind)

    def patch_override(kind: type) -> None:
        if inspect.getattr_static(kind, name, None) is not inspect.getattr_static(base, name, None):
            patch(kind, name, wrapper)

    base.__init_subclass__ = classmethod(init_subclass)
    for kind in subclasses(base):
        patch_override(kind)


def subclasses(base: type) -> list[type]:
    """All that derive from `base`, at any depth."""
    direct: list[type] = type.__subclasses__(base)
    return [each for kind in direct for each in (kind, *subclasses(kind))]

"""Conditions in CEL, such as `args.amount <= 500`."""

import re
from collections.abc import Callable, Collection
from typing import Any

from otelmw.core.context import Context
from otelmw.core.rebuilt import Rebuilt
from otelmw.core.signals import Refusal
from otelmw.policies.file.errors import unknown
from otelmw.policies.json_values import JsonCopy, Limits

_IDENTITY = ("tenant", "user", "roles", "claims")
_VARIABLES: dict[str, Callable[[Any], object]] = {
    "identity": lambda ctx: {field: getattr(ctx.identity, field) for field in _IDENTITY},
    "name": lambda ctx: ctx.name,
    "agent": lambda ctx: ctx.agent,
    "args": lambda ctx: ctx.arguments,
    "result": lambda ctx: ctx.result,
}
_TYPES = "bool bytes double int list map null_type string type uint".split()  # noqa: SIM905
_FUNCTIONS = (  # noqa: SIM905
    "bytes contains double duration dyn endsWith getDate getDayOfMonth getDayOfWeek getDayOfYear"
    " getFullYear getHours getMilliseconds getMinutes getMonth getSeconds hasValue int matches"
    " orValue size startsWith string timestamp type uint value"
).split()
_LOOP_VARIABLE = re.compile(r"\.(?:all|exists|exists_one|filter|map)\(\s*(\w+)")
_IDENTITY_FIELD = re.compile(r"""(?<![\w."'])identity\.(\w+)""")


class Condition(Rebuilt):
    """A rule that allows a call if its expression is true. An error in it refuses the call."""

    def __init__(
        self, source: object, variables: Collection[str], refusal: type[Refusal], message: object
    ) -> None:
        import cel

        if not isinstance(source, str):
            raise TypeError(f"must be a CEL expression in quotes, not {source!r}")
        if not isinstance(message, str):
            raise TypeError(f"its message must be text, not {message!r}")
        self._program = cel.compile(source)
        self._refusal, self._message = refusal, message
        self._used = [name for name in self._program.variables() if name in variables]
        # A typo would otherwise show only as a refusal of every call, or behind `!has()` as none.
        loop_variables = _LOOP_VARIABLE.findall(source)
        for name in self._program.variables():
            if name not in (*variables, *_TYPES, *loop_variables):
                raise unknown("variable", name, variables)
        for name in self._program.functions():
            if name[0].isalpha() and name not in _FUNCTIONS:
                raise unknown("function", name, _FUNCTIONS)
        for name in _IDENTITY_FIELD.findall(source):
            if name not in _IDENTITY:
                raise unknown("field of identity", name, _IDENTITY)

    def __call__(self, ctx: Context) -> bool | str:
        try:
            given = JsonCopy(Limits()).of({name: _VARIABLES[name](ctx) for name in self._used})
            answer = self._program.execute(given)
        except (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError):
            answer = None
        if not isinstance(answer, bool):
            message = self._message or "A condition could not be checked for this call."
            raise self._refusal("condition_error", message)
        return answer or self._message

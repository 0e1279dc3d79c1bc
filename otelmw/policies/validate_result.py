"""Withholds a result that breaks its contract."""

from collections.abc import Iterable, Mapping
from typing import Any

from otelmw.core.context import Context
from otelmw.core.middleware import CallNext
from otelmw.core.signals import Rejected
from otelmw.policies.base import (
    Layers,
    RefusingPolicy,
    Rule,
    checked_layers,
    is_unread,
    objection,
    require_function,
)
from otelmw.policies.json_values import Limits, TooLarge

_WITHHELD = "The result broke its contract and was withheld."


class ValidateResult(RefusingPolicy):
    """Fails a call whose result does not fit `schema`, or does not pass `check`.

    `schema` is a JSON Schema or a type, such as a pydantic model. A stream's result is the list
    of its chunks. A result that already counts as a failure is not checked.
    """

    def __init__(
        self,
        check: Rule[Any] | None = None,
        *,
        schema: Mapping[str, Any] | type | None = None,
        layer: Layers = "tool",
        only: Iterable[str] | None = None,
        enforce: bool = True,
    ) -> None:
        super().__init__(only=only, enforce=enforce)
        require_function("check", check)
        if check is None and schema is None:
            raise TypeError("ValidateResult needs a check, a schema or both")
        self._check = check
        self._validator = None if schema is None else _validator(schema)
        self.layers = checked_layers(layer)
        self.holds_stream = enforce
        if enforce:
            self.needs = frozenset({"observe", "replace"})

    async def process(self, ctx: Context, call_next: CallNext) -> None:
        self.watch_stream(ctx)
        await call_next()
        if ctx.outcome == "ok":
            await self.decide(ctx, self._examine(ctx))

    async def _examine(self, ctx: Context) -> None:
        result, ctx.result = ctx.result, self.output(ctx)
        try:
            if self._validator is not None and not self._fits(ctx.result):
                raise Rejected("bad_result", _WITHHELD)
            if self._check and (message := await objection(self._check, ctx, _WITHHELD)):
                raise Rejected("bad_result", message)
        finally:
            ctx.result = result

    def _fits(self, result: Any) -> bool:
        from otelmw.policies.schemas import problems

        try:
            return not is_unread(result) and problems(result, self._validator, Limits()) is None
        except TooLarge:
            return False


def _validator(schema: Any) -> Any:
    from otelmw.policies.schemas import validator_for

    if isinstance(schema, Mapping):
        return validator_for(dict(schema))
    if not callable(schema):
        raise TypeError(f"schema must be a JSON Schema or a type, not {schema!r}")
    from pydantic import TypeAdapter

    return validator_for(TypeAdapter(schema).json_schema())

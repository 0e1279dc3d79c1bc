"""Checks a tool's arguments against its schema, and then against a business check."""

from collections.abc import Iterable

from otelmw.core.context import ToolContext
from otelmw.core.signals import Denied, Invalid
from otelmw.policies.base import Guard, Rule, checked_count, objection, require_function
from otelmw.policies.json_values import Limits, TooLarge

_DEEPEST = 200  # well inside Python's own limit of recursion


class Validate(Guard):
    """Refuses bad arguments as `invalid`, and tells the model which field to fix.

    `check` sees only arguments that fit the schema and the three limits.
    """

    layers = frozenset({"tool"})
    judges_arguments = True

    def __init__(
        self,
        check: Rule[ToolContext] | None = None,
        *,
        max_characters: int = 4_000_000,
        max_values: int = 100_000,
        max_depth: int = 64,
        only: Iterable[str] | None = None,
        enforce: bool = True,
    ) -> None:
        from otelmw.policies import schemas  # imports jsonschema_rs

        super().__init__(only=only, enforce=enforce)
        require_function("check", check)
        if checked_count("max_depth", max_depth) > _DEEPEST:
            raise ValueError(f"max_depth can be at most {_DEEPEST}")
        self._check = check
        self._schemas = schemas
        self._limits = Limits(
            max_depth,
            checked_count("max_values", max_values),
            checked_count("max_characters", max_characters),
        )

    async def examine(self, ctx: ToolContext) -> None:
        problems = self._problems(ctx)
        if problems is None and self._check is not None:
            problems = await objection(self._check, ctx, "The arguments are not acceptable.")
        if problems is not None:
            raise Invalid("bad_arguments", problems)

    def _problems(self, ctx: ToolContext) -> str | None:
        schema = ctx.schema
        try:
            validator = None if schema is None else self._schemas.validator_for(schema)
        except ValueError as error:
            raise Denied("bad_schema", "The tool's schema cannot be checked.") from error
        try:
            return self._schemas.problems(ctx.arguments, validator, self._limits)
        except TooLarge as limit:
            raise Invalid("arguments_too_large", f"The arguments are {limit}.") from None

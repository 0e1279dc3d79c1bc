"""Masks, or refuses, personal data and secrets on their way into and out of calls."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from otelmw.core.context import Context, ToolContext
from otelmw.core.middleware import Ability, CallNext, Middleware
from otelmw.core.signals import Denied, Failed, Layer, Refusal, Rejected, Verdict
from otelmw.policies.base import RefusingPolicy
from otelmw.policies.bind_identity import bound_arguments
from otelmw.tools.result import is_result

if TYPE_CHECKING:
    from otelmw.pii.detectors import DetectorLike

Target = Literal["arguments", "results", "prompts", "output"]

_CONVERSATIONS: frozenset[Layer] = frozenset({"agent", "model"})
_TOOLS: frozenset[Layer] = frozenset({"tool"})
_INPUTS = {"arguments": _TOOLS, "prompts": _CONVERSATIONS}
_OUTPUTS = {"results": _TOOLS, "output": _CONVERSATIONS}
_TARGETS: tuple[Target, ...] = ("arguments", "results", "prompts", "output")
# Other options are settings, such as an API key or a tool's schema, which a mask would break.
_PROMPT_OPTION = re.compile(
    r"(?:\w+_)?(?:system|instructions?|prompts?|messages?|history|input|question|query|contents?"
    r"|prediction|suffix|documents|args)"
)
# These name a prompt if they hold text, and otherwise a host's settings or its own objects.
_TEXT_OPTION = re.compile(r"(?:\w+_)?(?:text|task|context|request|body|conversation|notes?)")


class Redact(RefusingPolicy):
    """Covers tools' `arguments` and `results`, and the `prompts` and `output` of models and runs.

    `fields` and `detectors` are those of `otelmw.pii.Redactor`.
    """

    def __init__(
        self,
        on: Iterable[Target] | Target = _TARGETS,
        *,
        fields: Iterable[str] = (),
        detectors: Iterable[DetectorLike] | None = None,
        action: Literal["mask", "refuse"] = "mask",
        only: Iterable[str] | None = None,
        enforce: bool = True,
    ) -> None:
        from otelmw.pii import Redactor

        super().__init__(only=only, enforce=enforce)
        targets = [on] if isinstance(on, str) else list(on)
        if not targets or any(target not in _TARGETS for target in targets):
            raise ValueError(f"on must list some of {', '.join(_TARGETS)}, not {on!r}")
        if action not in ("mask", "refuse"):
            raise ValueError(f"action must be 'mask' or 'refuse', not {action!r}")
        self.redactor = Redactor(detectors, fields)
        self._masks = enforce and action == "mask"
        self._before = frozenset(layer for each in targets for layer in _INPUTS.get(each, ()))
        self._after = frozenset(layer for each in targets for layer in _OUTPUTS.get(each, ()))
        self.layers = self._before | self._after
        self.changes_arguments = self._masks and "tool" in self._before
        self.judges_arguments = action == "refuse" and "tool" in self._before
        self.judges_prompts = enforce and "model" in self._before

    def for_library_call(self, model: str) -> Middleware | None:
        return self._refusing if "model" in self._before else None

    @cached_property
    def _refusing(self) -> Redact:
        """This policy as it judges a library's input. A mask would spoil what that stores."""
        refusing = copy.copy(self)
        refusing._masks, refusing._after = False, frozenset()
        return refusing

    def holds_stream_at(self, layer: Layer) -> bool:
        return self.enforce and layer in self._after

    def needs_at(self, layer: Layer) -> frozenset[Ability]:
        needs: set[Ability] = {"observe"}
        if layer in self._before:
            needs.add("rewrite" if self._masks else "refuse")
        if layer in self._after:
            needs.add("replace")
        return frozenset(needs if self.enforce else ())

    async def process(self, ctx: Context, call_next: CallNext) -> None:
        if ctx.layer in self._before:
            await self.judge(ctx)
        if ctx.layer not in self._after:
            return await call_next()
        self.watch_stream(ctx)
        try:
            await call_next()
        except Exception as error:
            is_read = isinstance(ctx, ToolContext) and is_result(ctx, error)
            if self.enforce and is_read and self._leaks(error):
                raise self._replace_error(ctx, error) from None
            raise
        await self.decide(ctx, self._clean_output(ctx))

    async def judge(self, ctx: Context) -> None:
        await self.decide(ctx, self._clean_input(ctx))

    async def _clean_input(self, ctx: Any) -> None:
        if isinstance(ctx, ToolContext):
            bound = bound_arguments(ctx)  # a mask would change whom the tool acts for
            free = {name: value for name, value in ctx.arguments.items() if name not in bound}
            if (masked := self._cleaned(free, self.redactor.redact, Denied)) is not free:
                ctx.arguments = masked | bound
            return
        ctx.messages = self._cleaned(ctx.messages, self.redactor.redact, Denied)
        prompts = {key: value for key, value in ctx.options.items() if _is_prompt(key, value)}
        if (masked := self._cleaned(prompts, self.redactor.redact, Denied)) is not prompts:
            ctx.options = {**ctx.options, **masked}

    async def _clean_output(self, ctx: Context) -> None:
        output = self.output(ctx)
        is_chunks = ctx.streaming and isinstance(output, list)
        mask: Any = self.redactor.chunks if is_chunks else self.redactor.redact
        if (masked := self._cleaned(output, mask, Rejected)) is not output:
            ctx.result = masked

    def _cleaned(self, value: Any, mask: Callable[[Any], Any], refusal: type[Refusal]) -> Any:
        from otelmw.pii import RedactionError

        try:
            masked = mask(value)
        except RedactionError as error:
            raise refusal("unredactable", f"{error}.") from None
        if masked is not value and not self._masks:
            raise refusal("sensitive_data", "Personal data or a secret may not pass here.")
        return masked

    def _leaks(self, error: Exception) -> bool:
        """Many hosts show a tool's exception to the model."""
        return any(self.redactor.text(text) != text for text in (str(error), repr(error)))

    def _replace_error(self, ctx: Context, error: Exception) -> Exception:
        masked = self._masked_copy(error)
        if not isinstance(error, Verdict) and self._leaks(masked):
            masked = Failed(type(error).__name__)  # its text comes from where no mask reaches
        if ctx._engine.latched is error:
            ctx._engine.latched = masked
        ctx.error = masked
        return masked.with_traceback(error.__traceback__)

    def _masked_copy(self, error: Exception) -> Exception:
        from otelmw.pii import RedactionError

        try:
            masked = self.redactor.redact(error)
        except RedactionError:
            return error
        if isinstance(error, OSError):  # it keeps its text outside `args` too
            if masked is error:
                masked = OSError.__new__(type(error), *error.args)
                vars(masked).update(vars(error))
            for name in ("errno", "strerror", "filename", "filename2"):
                if (part := getattr(error, name)) is not None:
                    setattr(masked, name, self.redactor.redact(part))
        return masked


def _is_prompt(option: str, value: object) -> bool:
    is_text = isinstance(value, str) and _TEXT_OPTION.fullmatch(option)
    return bool(is_text or _PROMPT_OPTION.fullmatch(option))

"""Masks, or refuses, personal data and secrets on their way into and out of calls."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal

from otelmw.core.context import Context, ToolContext
from otelmw.core.middleware import Ability, CallNext, Middleware
from otelmw.core.signals import Denied, Failed, Layer, Refusal, Rejected, Verdict
from otelmw.core.text import RedactionError
from otelmw.policies.base import RefusingPolicy
from otelmw.policies.bind_identity import bound_arguments
from otelmw.policies.prompts import NoMasks, readably, rewrite_prompts
from otelmw.tools.result import is_result

if TYPE_CHECKING:
    from otelmw.pii.detectors import DetectorLike

Target = Literal["arguments", "results", "prompts", "output"]

_CONVERSATIONS: frozenset[Layer] = frozenset({"agent", "model"})
_TOOLS: frozenset[Layer] = frozenset({"tool"})
_INPUTS = {"arguments": _TOOLS, "prompts": _CONVERSATIONS}
_OUTPUTS = {"results": _TOOLS, "output": _CONVERSATIONS}
_TARGETS: tuple[Target, ...] = ("arguments", "results", "prompts", "output")
_ADVICE = "a mask for data that was removed. A tool cannot act on it, so leave that data alone."


class Redact(RefusingPolicy):
    """Covers tools' `arguments` and `results`, and the `prompts` and `output` of models and runs.

    Arguments are masked only if `on` names them. Otherwise a call whose arguments hold a mask is
    denied, and with no `on`, so is one whose arguments hold personal data.
    `fields` and `detectors` are those of `otelmw.pii.Redactor`.
    """

    def __init__(
        self,
        on: Iterable[Target] | Target | None = None,
        *,
        fields: Iterable[str] = (),
        detectors: Iterable[DetectorLike] | None = None,
        action: Literal["mask", "refuse"] = "mask",
        only: Iterable[str] | None = None,
        enforce: bool = True,
    ) -> None:
        from otelmw.pii import Redactor

        super().__init__(only=only, enforce=enforce)
        targets = [on] if isinstance(on, str) else list(_TARGETS if on is None else on)
        if not targets or any(target not in _TARGETS for target in targets):
            raise ValueError(f"on must list some of {', '.join(_TARGETS)}, not {on!r}")
        if action not in ("mask", "refuse"):
            raise ValueError(f"action must be 'mask' or 'refuse', not {action!r}")
        self.redactor = Redactor(detectors, fields)
        self._masks = enforce and action == "mask"
        self._before = frozenset(layer for each in targets for layer in _INPUTS.get(each, ()))
        self._after = frozenset(layer for each in targets for layer in _OUTPUTS.get(each, ()))
        self.layers = self._before | self._after
        self.changes_arguments = self._masks and on is not None and "tool" in self._before
        self._no_masks = None
        if self._masks and not self.changes_arguments:
            self._no_masks = NoMasks(self.policy_name, self.redactor.mask_in, _ADVICE)
        refuses_arguments = "tool" in self._before and (on is None or action == "refuse")
        self.judges_arguments = refuses_arguments or self._no_masks is not None
        self.judges_prompts = self.cleans_text = enforce and "model" in self._before
        # A model that has seen no real value has none to think about.
        is_unseen = "prompts" in targets
        self._for_conversations = self.redactor.keeping_thinking() if is_unseen else self.redactor

    def for_other_tools(self) -> Middleware | None:
        return self._no_masks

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
            rewrites = self.changes_arguments if layer == "tool" else self._masks
            needs.add("rewrite" if rewrites else "refuse")
        if layer in self._after:
            needs.add("replace")
        return frozenset(needs if self.enforce else ())

    async def process(self, ctx: Context, call_next: CallNext) -> None:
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
        if ctx.result is not None or ctx.streaming:
            await self.decide(ctx, self._clean_output(ctx))

    async def judge(self, ctx: Context) -> None:
        if self._no_masks is not None and isinstance(ctx, ToolContext):
            await self._no_masks.examine(ctx)
        if ctx.layer in self._before:
            await self.decide(ctx, self._clean_input(ctx))

    def clean_text(self, ctx: Context) -> None:
        rewrite_prompts(ctx, partial(self._cleaned, self._for_conversations.prompt, self._masks))

    async def _clean_input(self, ctx: Any) -> None:
        if not isinstance(ctx, ToolContext):
            return self.clean_text(ctx)
        free, bound = ctx.arguments, bound_arguments(ctx)  # a mask would change whom it acts for
        if bound:
            free = {name: value for name, value in free.items() if name not in bound}
        if (
            masked := self._cleaned(self.redactor.redact, self.changes_arguments, free)
        ) is not free:
            ctx.arguments = masked | bound

    async def _clean_output(self, ctx: Context) -> None:
        if (output := self.output(ctx)) is None:
            return
        redactor = self.redactor if ctx.layer == "tool" else self._for_conversations
        masked = output
        if is_chunks := ctx.streaming and isinstance(output, list):
            masked = self._cleaned(redactor.chunks, self._masks, masked, Rejected)
        if ctx.layer == "tool" or not is_chunks:
            mask = redactor.shown if ctx.layer == "tool" else redactor.redact
            masked = self._cleaned(mask, self._masks, masked, Rejected)
        if masked is not output:
            ctx.result = masked

    def _cleaned(
        self,
        mask: Callable[[Any], Any],
        may_mask: bool,
        value: Any,
        refusal: type[Refusal] = Denied,
    ) -> Any:
        if (masked := readably(mask, value, refusal)) is not value and not may_mask:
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

"""Keeps personal data from a model's provider, and gives it back to the user and chosen tools."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from otelmw.core.context import Context
from otelmw.core.globs import Globs
from otelmw.core.middleware import Ability, CallNext, Middleware, NameOption
from otelmw.core.offered import sole_forced_tool
from otelmw.core.signals import Layer, Rejected
from otelmw.policies.base import Policy
from otelmw.policies.prompts import NoMasks, readably, rewrite_prompts
from otelmw.policies.redact import Redact

if TYPE_CHECKING:
    from otelmw.pii.detectors import DetectorLike
    from otelmw.pii.restoring import Restorer

_SHORTEST_KEY = 16
_ADVICE = (
    "which stands for a value that this tool is not given, or that is not known here. For a tool"
    " that may have the value, copy its placeholder exactly."
)


class Pseudonymize(Policy):
    """Replaces each value in a model request by a placeholder, such as `[EMAIL_c3f9a2c07b1e]`.

    The reply's text gets the real values back, as do its calls to the tools in `restore`. Workers
    that share a `key` make the same placeholders. `fields` and `detectors` are a `Redactor`'s.
    """

    layers = frozenset({"model", "tool"})
    judges_arguments = cleans_text = True

    def __init__(
        self,
        restore: Iterable[str] = (),
        *,
        detectors: Iterable[DetectorLike] | None = None,
        fields: Iterable[str] = (),
        key: str | bytes | None = None,
        only: Iterable[str] | None = None,
    ) -> None:
        from otelmw.pii.redactor import search
        from otelmw.pii.vault import LOOK_ALIKE, PLACEHOLDER, kind_name

        super().__init__(only=only)
        if not isinstance(key, str | bytes | None) or (
            key is not None and len(key) < _SHORTEST_KEY
        ):
            raise ValueError(f"key must be a secret of {_SHORTEST_KEY} characters or more")
        self._key = key.encode() if isinstance(key, str) else key or os.urandom(32)
        self._restore = Globs(restore, "restore")
        self._refusing = _Refusing("prompts", fields=fields, detectors=detectors, action="refuse")
        self.redactor = redactor = self._refusing.redactor.keeping_thinking()
        kinds = "|".join(map(kind_name, [LOOK_ALIKE, *redactor.masks, *redactor.field_names]))
        # A model may drop the brackets of a placeholder, or make one up.
        stand_in = re.compile(
            rf"\[(?:API_KEY|PASSWORD|REDACTED)\]|\[(?:{kinds})_[0-9a-f]{{4,}}+\]"
            rf"|{PLACEHOLDER.pattern}"
            rf"|(?:{kinds})_(?i:[a-f][0-9a-f]{{11}})\b"
        )
        self._no_masks = NoMasks(self.policy_name, partial(search, stand_in), _ADVICE)

    def name_options(self) -> Iterator[NameOption]:
        yield from super().name_options()
        yield NameOption("restore", self._restore.patterns, grants=True)

    def needs_at(self, layer: Layer) -> frozenset[Ability]:
        return frozenset(
            ("observe", "refuse") if layer == "tool" else ("observe", "rewrite", "replace")
        )

    def for_library_call(self, model: str) -> Middleware:
        return self._refusing  # a placeholder would spoil what the library stores

    def for_other_tools(self) -> Middleware:
        return self._no_masks

    def for_inner_wrapper(self) -> Middleware:
        return _AtTheClient(self)

    async def judge(self, ctx: Any) -> None:
        await self._no_masks.examine(ctx)

    def clean_text(self, ctx: Context) -> None:
        _Request(self, ctx).conceal(ctx)

    async def process(self, ctx: Any, call_next: CallNext) -> None:
        if ctx.layer == "tool":
            return await self._no_masks.process(ctx, call_next)
        given = ctx.messages, ctx.options
        request = ctx.state[self] = _Request(self, ctx)
        try:
            await request.send(ctx, call_next)
        finally:
            ctx.messages, ctx.options = given  # middleware further out may send them again


class _Request:
    """One model call. Of its wrappers, the one that is nearest the provider restores."""

    def __init__(self, policy: Pseudonymize, ctx: Context) -> None:
        from otelmw.pii.vault import Vault

        self._policy, self._answer_tools = policy, ctx._engine.answer_tools
        self._vault = Vault(policy._key, ctx.identity.tenant)
        self._redactor = policy.redactor.named_by(self._vault)
        #: The IDs of the wrappers that have another inside them, and of those that have restored.
        self._passed_on: set[int] = set()
        self._restored: set[int] = set()

    def conceal(self, ctx: Any) -> None:
        given, plain = (ctx.messages, ctx.options), self._policy.redactor
        rewrite_prompts(ctx, partial(readably, self._redactor.prompt))
        # Evident is what would be found even after a word that speaks against it.
        if self._vault.seek(lambda value: plain.text(f"order {value}")[6:] in plain.masks):
            ctx.messages, ctx.options = given
            rewrite_prompts(ctx, partial(readably, self._redactor.prompt))
        self._vault.has_passed = True

    async def send(self, ctx: Any, call_next: CallNext) -> None:
        self.conceal(ctx)
        engine, outer = ctx._engine, ctx._engine.outer
        self._restored.discard(id(ctx))
        while outer is not None:
            self._passed_on.add(id(outer))
            outer = outer._engine.outer
        if forced := sole_forced_tool(ctx.options):
            self._answer_tools = {*self._answer_tools, forced}
        if ctx.streaming and engine.hides_client and self._vault.values:
            engine.chain = engine.chain.holding()
        earlier = engine.rewriters
        engine.rewriters = (partial(self._restorer, ctx), *earlier)
        try:
            await call_next()
        finally:
            engine.rewriters = earlier
        if id(ctx) not in self._restored and ctx.result is not None:
            is_chunks = ctx.streaming and isinstance(ctx.result, list)
            if last := self._restorer(ctx):
                restore = last.all_of if is_chunks else last.whole
                ctx.result = readably(restore, ctx.result, Rejected)

    def _restorer(self, ctx: Context) -> Restorer | None:
        from otelmw.pii.restoring import Restorer

        if id(ctx) in self._passed_on or not self._vault.values:
            return None
        self._restored.add(id(ctx))
        return Restorer(self._vault, self._may_have_values)

    def _may_have_values(self, tool: str) -> bool:
        return bool(tool) and (tool in self._policy._restore or tool in self._answer_tools)


class _AtTheClient(Policy):
    """Goes on with a request inside a framework's model call, or inside a decorated function."""

    policy_name = "Pseudonymize"

    def __init__(self, policy: Pseudonymize) -> None:
        super().__init__()
        self._policy = policy

    async def process(self, ctx: Context, call_next: CallNext) -> None:
        outer = ctx._engine.outer
        while outer is not None and self._policy not in outer.state:
            outer = outer._engine.outer
        await (call_next() if outer is None else outer.state[self._policy].send(ctx, call_next))


class _Refusing(Redact):
    policy_name = "Pseudonymize"

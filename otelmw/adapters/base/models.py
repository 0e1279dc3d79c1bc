"""A host's model call, and what its reply says."""

import copy
import functools
from collections.abc import Collection, Iterable
from types import MethodType
from typing import Any

from otelmw.adapters.base.calls import Call, engine_field
from otelmw.adapters.base.coverage import Seam
from otelmw.adapters.base.runs import RunCall
from otelmw.core.context import ModelContext
from otelmw.core.plan import Plan
from otelmw.core.rewriting import Rewriting
from otelmw.core.usage import Usage
from otelmw.cost.hosts import locate
from otelmw.cost.unbilled import was_not_billed


class ModelCall(Call[ModelContext]):
    """A call to `model`. `run` is the host's own run, if that is what makes the call."""

    #: False if the application has told its host not to ask a stream for its usage.
    asks_usage = True
    #: Set it where there is no run, but the host will run the offered tools through the pipeline.
    tools_are_guarded: bool = engine_field("tools_are_guarded")
    #: A client that was never wrapped makes this call, so it may be a library's.
    is_unwrapped: bool = engine_field("by_unwrapped_client")
    #: The offered tools whose calls are structured output.
    answer_tools: Collection[str] = engine_field("answer_tools")
    #: What reads the reply, if that is not the call's result as it stands.
    reader: Any = engine_field("reader")

    def __init__(
        self,
        plan: Plan,
        model: object,
        name: str | None,
        provider: str | None,
        messages: Any,
        options: dict[str, Any],
        *,
        url: object = None,
        run: RunCall | None = None,
    ) -> None:
        if run is not None:
            run.settle(messages)
            run.raise_swallowed()
        provider, server = locate(str(url or ""), provider)
        super().__init__(ModelContext(plan, name or "unknown", provider, messages, options), model)
        self.run, self.ctx.native, self._name = run, model, self.ctx.name
        self._engine.server, self._engine.tools_are_guarded = server, run is not None
        self._engine.hides_client = not _has_hooked_client(type(model))  # type: ignore[arg-type]

    def check_tools(self, gaps: Iterable[Seam]) -> None:
        """`refuse_gaps`, for what the request offers that the host will not run itself."""
        if listed := list(gaps):
            self._engine.has_hosted_tools |= any(gap.hosted for gap in listed)
            self.refuse_gaps(listed)

    def aimed(self, method: Any, field: str) -> Any:
        """`method`, on a copy of the model if middleware has chosen a name for its `field`."""
        if self.ctx.name == self._name:
            return method
        self.subject = model = copy.copy(method.__self__)
        if field not in vars(model):
            raise TypeError(f"cannot give a {type(model).__name__} another model name")
        vars(model)[field] = self.ctx.name
        return MethodType(method.__func__, model)

    def rewritten(self, reply: Any) -> Any:
        """A whole reply that the caller gets by another way than as the call's result."""
        return Rewriting(self.ctx).whole(reply)

    @property
    def changes_chunks(self) -> bool:
        return self.holds_stream or bool(self._engine.rewriters)

    def note_lost_request(self, error: BaseException | None) -> None:
        """The client is about to repeat a request that ended with `error`."""
        self._engine.lost += not was_not_billed(error)

    def received(
        self, usage: Usage | None, reply_id: str | None, model: str | None, reason: object
    ) -> None:
        """Note what the host says of a reply. What its client has read comes first."""
        ctx = self.ctx
        ctx.usage, ctx.response_id, ctx.response_model = usage, reply_id, model
        ctx.finish_reasons = (str(reason),) if reason else ()


@functools.lru_cache(maxsize=256)
def _has_hooked_client(model: type) -> bool:
    return any(
        name in each.__module__ for each in model.__mro__ for name in ("openai", "anthropic")
    )

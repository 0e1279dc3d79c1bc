"""A host's model call, and what its reply says."""

import copy
from collections.abc import Iterable
from types import MethodType
from typing import Any

from otelmw.adapters.base.calls import Call
from otelmw.adapters.base.coverage import Seam
from otelmw.adapters.base.runs import RunCall
from otelmw.core.context import ModelContext
from otelmw.core.plan import Plan
from otelmw.core.usage import Usage
from otelmw.cost.hosts import locate
from otelmw.cost.unbilled import was_not_billed


class ModelCall(Call[ModelContext]):
    """A call to `model`. `run` is the host's own run, if that is what makes the call."""

    #: False if the application has told its host not to ask a stream for its usage.
    asks_usage = True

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

    def note_lost_request(self, error: BaseException | None) -> None:
        """The client is about to repeat a request that ended with `error`."""
        self._engine.lost += not was_not_billed(error)

    def vouch_for_tools(self) -> None:
        """There is no run, but the host will run the offered tools through the pipeline."""
        self._engine.tools_are_guarded = True

    def mark_unwrapped(self) -> None:
        """A client that was never wrapped makes this call, so it may be a library's."""
        self._engine.by_unwrapped_client = True

    @property
    def reader(self) -> Any:
        """What reads the reply, if that is not the call's result as it stands."""
        return self._engine.reader

    @reader.setter
    def reader(self, reader: Any) -> None:
        self._engine.reader = reader

    def received(
        self, usage: Usage | None, reply_id: str | None, model: str | None, reason: object
    ) -> None:
        """Note what the host says of a reply. What its client has read comes first."""
        ctx = self.ctx
        ctx.usage, ctx.response_id, ctx.response_model = usage, reply_id, model
        ctx.finish_reasons = (str(reason),) if reason else ()

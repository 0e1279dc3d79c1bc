"""An abort latches for the whole tree of calls under one root, and stops what is in flight."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, Any

from otelmw.core.signals import Abort

if TYPE_CHECKING:
    from otelmw.core.context import Context


class Tree:
    """What every call under one root shares."""

    abort: Abort | None = None
    #: The call that aborted and those above it. They fail; calls beside them are cancelled.
    culprits: frozenset[Context] = frozenset()
    cancelled: frozenset[asyncio.Task[Any]] = frozenset()

    def __init__(self) -> None:
        self.tasks: dict[Context, asyncio.Task[Any] | None] = {}

    def latch(self, ctx: Context, abort: Abort) -> None:
        if self.abort is not None:
            return
        self.culprits = frozenset(lineage(ctx))
        self.abort = abort
        for sibling, task in self.tasks.copy().items():
            if task and sibling not in self.culprits and not task.get_loop().is_closed():
                task.get_loop().call_soon_threadsafe(self._cancel, sibling)

    def _cancel(self, sibling: Context) -> None:
        task = self.tasks.get(sibling)  # a stream moves between its reader's task and its own
        if task is not None and task not in self.cancelled:
            self.cancelled |= {task}
            task.cancel()

    def absorb_cancellation(self, ctx: Context) -> bool:
        """Take back our own cancellation of this call's task. True if no other is pending."""
        task = self.tasks.get(ctx)
        if task is None or task not in self.cancelled:
            return False
        self.cancelled -= {task}
        return task.uncancel() == 0


def lineage(ctx: Context | None) -> list[Context]:
    """The call, its parent, and so on up to the root."""
    calls = []
    while ctx is not None:
        calls.append(ctx)
        ctx = ctx.parent
    return calls


def running_task() -> asyncio.Task[Any] | None:
    try:
        return asyncio.current_task()
    except RuntimeError:  # another event loop library, or none
        return None

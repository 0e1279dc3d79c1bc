"""A handoff target's part in a run, which is a run nested in the first."""

import asyncio
from typing import Any

from otelmw.adapters.base import Plan, RunCall


class Part(RunCall):
    """Runs in a task of its own, since it starts in one call of the SDK and ends in another."""

    def __init__(self, plan: Plan, agent: Any, messages: list[Any], is_streamed: bool) -> None:
        super().__init__(plan, agent, agent.name, list(messages), native=agent)
        self.ctx.streaming, self._given = is_streamed, list(messages)
        loop = asyncio.get_running_loop()
        self._admitted: asyncio.Future[None] = loop.create_future()
        self._over: asyncio.Future[Any] = loop.create_future()
        self._task = asyncio.ensure_future(self.acall(self._last))

    async def begin(self) -> None:
        await asyncio.wait([self._admitted, self._task], return_when=asyncio.FIRST_COMPLETED)

    async def _last(self, ctx: object) -> Any:
        self.forbid_repeats()  # a handoff cannot be made again
        self._admitted.set_result(None)
        return await self._over

    def answer(self) -> Any:
        """What middleware has answered in the agent's place, if anything. A refusal is raised."""
        return self._task.result() if self._task.done() else None

    def edited(self, messages: list[Any]) -> list[Any]:
        """`messages`, with middleware's changes to those that the agent took over."""
        taken = len(self._given)
        if messages[:taken] != self._given:
            return messages
        return [*self.ctx.messages, *messages[taken:]]

    async def end(self, output: object, error: BaseException | None) -> Any:
        if error is not None and not isinstance(error, Exception):
            self._task.cancel()
        elif self._over.done() or self._task.done():
            pass  # its own middleware has ended it
        elif error is None:
            self._over.set_result(output)
        else:
            self._over.set_exception(error)
        if error is None:
            return await self._task
        await asyncio.gather(self._task, return_exceptions=True)  # the run raises `error` itself
        return None

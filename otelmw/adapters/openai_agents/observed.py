"""A streamed run that no agent middleware judges. Its caller gets the SDK's own result."""

import asyncio
from contextvars import copy_context
from typing import Any

from otelmw.adapters.base import CANCELLED
from otelmw.adapters.openai_agents.runs import Run
from otelmw.core import onion
from otelmw.core.waiting import park


class ObservedRun(Run):
    def handle(self) -> Any:
        """Start the SDK's run now, and leave the rest of the call to the task that it waits for."""
        self.ctx.streaming, scope = True, copy_context()
        rest: Any = self.acall(self.output)
        onion.step_until_parked(rest, scope)
        self.result.run_loop_task = finishing = _Finishing(rest, context=scope)
        finishing.run_loop = self._run_loop
        self.runs_in(self._run_loop)
        return self.result

    async def send(self) -> Any:
        self.result = result = self.start()
        self._run_loop = result.run_loop_task
        await park()
        try:
            await self._run_loop
        except asyncio.CancelledError as error:
            if result._triggered_input_guardrail_result is not None:  # that cancels the SDK's task
                self.end_with(error, "failed", "InputGuardrailTripwireTriggered")
            raise
        if result.final_output is None and not result.interruptions:
            if result.max_turns is not None and result.current_turn > result.max_turns:
                self.ending = "failed", "MaxTurnsExceeded"
            elif result._cancel_mode != "none":
                self.ending = CANCELLED
        return result.final_output


class _Finishing(asyncio.Task[Any]):
    """Ends as the SDK's task does, once the run is recorded."""

    run_loop: asyncio.Task[Any]

    def cancel(self, msg: object = None) -> bool:
        return self.run_loop.cancel(msg)

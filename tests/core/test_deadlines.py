import threading
import time

import pytest

import otelmw
from otelmw.core.abandoned import close_abandoned
from otelmw.policies import Timeout


async def test_a_call_that_blocks_the_loop_past_its_deadline_fails(seen):
    async def work():
        threading.Event().wait(0.05)

    with pytest.raises(otelmw.TimedOut):
        await seen.pipeline(Timeout(0.01)).tool(work)()
    assert seen.outcomes() == [("work", "failed")]


def test_closing_abandoned_streams_waits_for_one_that_has_begun(seen):
    closing = threading.Event()

    def work():
        try:
            yield 1
        finally:
            closing.set()
            time.sleep(0.05)

    next(seen.pipeline().tool(work)())
    assert closing.wait(5)
    close_abandoned()
    assert seen.outcomes() == [("work", "cancelled")]

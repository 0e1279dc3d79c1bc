"""Aborts, refused runs, approvals, sub-agents, handoffs and cancellation."""

import asyncio

import pytest

import otelmw
from tests.conformance.driver import Spec
from tests.conformance.harness import (
    ASYNC,
    CHAT,
    GET,
    REFUND,
    REPLY_COST,
    STREAMED,
    check,
    run_node,
    shape,
    tool_node,
)
from tests.support.model_server import call, say


def at_refund(signal):
    @otelmw.tool_middleware
    async def stop(ctx, call_next):
        if ctx.name == "refund":
            raise signal
        await call_next()

    return stop


@check("An abort reaches the caller, and nothing starts after it")
async def test_abort(host, books):
    host.script(call(REFUND), call(GET), say("All done."))
    with pytest.raises(otelmw.Abort, match="Stop everything"):
        await host.ask(host.guarded(books.tools, at_refund(otelmw.Abort("Stop everything."))))
    assert books.ran == []
    assert len(host.requests) == 1
    assert host.ends("tool") == [("refund", "failed", "aborted")]
    assert host.ends("agent") == [("finance", "failed", "aborted")]


@check("An abort reaches the caller, and nothing starts after it")
async def test_history_after_abort(host, books):
    agent, memory = host.guarded(books.tools, at_refund(otelmw.Abort())), {}
    host.script(call(REFUND), say("Hello again."))
    with pytest.raises(otelmw.Abort):
        await host.ask(agent, memory=memory)
    assert await host.ask(agent, "Hello?", memory) == "Hello again."
    assert len(host.told()) <= 1  # the call is answered or left out


@check("An abort reaches the caller, and nothing starts after it", modes=ASYNC)
async def test_abort_cancels_siblings(host, books):
    async def wait_for_bank() -> str:
        """Wait."""
        started.set()
        await asyncio.sleep(3)
        return "The bank answered."

    @otelmw.tool_middleware
    async def stop(ctx, call_next):
        if ctx.name == "refund":
            await asyncio.wait_for(started.wait(), 3)
            raise otelmw.Abort
        await call_next()

    started = asyncio.Event()
    host.script(call(("wait_for_bank", {}), REFUND), say("All done."))
    with pytest.raises(otelmw.Abort):
        await host.ask(host.guarded([wait_for_bank, books.refund], stop))
    await host.settled()
    assert [end[1] for end in host.ends("tool")] == ["failed", "cancelled"]


@check("An abort reaches the caller, and nothing starts after it", needs="sub_agents")
async def test_abort_in_sub_agent(host, books):
    clerk = Spec("clerk", books.tools)
    agent = host.guarded([], at_refund(otelmw.Abort()), sub_agents=[clerk])
    host.script(call(host.driver.sub_agent_call("clerk", "Refund.")), call(REFUND), say(), say())
    with pytest.raises(otelmw.Abort):
        await host.ask(agent)
    assert len(host.requests) == 2
    assert host.outcomes("agent") == ["failed", "failed"]


@check("A refused run or model call raises to the caller", cases=["agent", "model"])
async def test_refused(host, case):
    async def refuse(ctx: otelmw.Context, call_next):
        if ctx.layer == case:
            raise otelmw.Denied("closed")
        await call_next()

    with pytest.raises(otelmw.Denied, match="closed"):
        await host.ask(host.guarded([], refuse))
    assert host.requests == []
    assert host.outcomes(None) == (["denied"] if case == "agent" else ["denied", "failed"])


@check("Approvals are `paused`, and resume with one charge", needs="approvals")
async def test_approval(host, books):
    @otelmw.tool_middleware
    async def count(ctx, call_next):
        await call_next()
        passed.append(ctx.name)

    passed, memory = [], {}
    agent = host.guarded(books.tools, count, needs_approval=("refund",), tool_costs={"refund": 1})
    host.script(call(REFUND), say("Refunded."))
    await host.ask(agent, memory=memory)
    assert books.ran == []
    assert (host.outcomes("tool"), host.outcomes("agent")) == (["paused"], ["paused"])
    assert await host.ask(agent, None, memory, approve=True) == "Refunded."
    assert (books.ran, passed) == ([("refund", 30)], ["refund"])
    assert (host.outcomes("tool"), host.outcomes("agent")) == (["paused", "ok"], ["paused", "ok"])
    assert host.cost() == pytest.approx(1 + 2 * REPLY_COST)


@check("Approvals are `paused`, and resume with one charge", needs="approvals")
async def test_approval_withheld(host, books):
    agent = host.guarded(books.tools, needs_approval=("refund",), tool_costs={"refund": 1})
    memory = {}
    host.script(call(REFUND), say("Not refunded."))
    await host.ask(agent, memory=memory)
    assert await host.ask(agent, None, memory, approve=False) == "Not refunded."
    assert books.ran == []
    assert "ok" not in host.outcomes("tool")
    assert host.cost(layer="tool") == 0


@check("An approval does not outrank a policy", needs="approvals")
async def test_approved_but_denied(host, books):
    @otelmw.tool_middleware
    async def deny_later(ctx, call_next):
        if ctx.identity.user == "approver":
            raise otelmw.Denied("unauthorized")
        await call_next()

    agent, memory = host.guarded(books.tools, deny_later, needs_approval=("refund",)), {}
    host.script(call(REFUND), say("I may not."))
    await host.ask(agent, memory=memory)
    with host.identity(user="approver"):
        await host.ask(agent, None, memory, approve=True)
    assert books.ran == []
    assert "unauthorized" in host.told()[0]


@check("A middleware's `Pause` reaches the caller")
async def test_pause(host, books):
    host.script(call(REFUND), say("All done."))
    with pytest.raises(otelmw.Pause):
        await host.ask(host.guarded(books.tools, at_refund(otelmw.Pause())))
    assert len(host.requests) == 1
    assert (host.outcomes("tool"), host.outcomes("agent")) == (["paused"], ["paused"])


@check("Sub-agents nest and are guarded", needs="sub_agents")
async def test_sub_agent(host, books, seen):
    clerk = Spec("clerk", books.tools)
    agent = host.guarded([], at_refund(otelmw.Denied("unauthorized")), sub_agents=[clerk])
    delegate = host.driver.sub_agent_call("clerk", "Refund invoice 17.")
    host.script(call(delegate), call(REFUND), say("I may not."), say("The clerk may not."))
    with host.identity(tenant="acme"):
        assert (await host.ask(agent)).endswith("The clerk may not.")
    assert books.ran == []
    inner = run_node("ok", CHAT, tool_node("refund", "denied"), CHAT, name="clerk")
    assert shape(seen.tree()) == [run_node("ok", CHAT, tool_node(delegate[0], "ok", inner), CHAT)]
    assert {span.attributes["otelmw.tenant"] for span in seen.spans} == {"acme"}
    assert host.cost() == pytest.approx(4 * REPLY_COST)
    total = seen.span("invoke_agent finance").attributes["otelmw.run.cost.usd"]
    assert total == pytest.approx(4 * REPLY_COST)


@check("Handoffs are `ok`, and their targets are guarded", needs="handoffs")
async def test_handoff(host, books, seen):
    clerk = Spec("clerk", books.tools)
    agent = host.guarded([], at_refund(otelmw.Denied("unauthorized")), handoffs=[clerk])
    host.script(call(host.driver.handoff_call("clerk")), call(REFUND), say("I may not."))
    assert await host.ask(agent) == "I may not."
    assert books.ran == []
    troubled = [each for each in seen.outcomes() if each[1] != "ok"]
    assert troubled == [("refund", "denied")]
    assert seen.span("execute_tool refund").attributes["gen_ai.agent.name"] == "clerk"
    (root,) = [span for span in seen.spans if span.parent is None]
    assert root.attributes["otelmw.run.cost.usd"] == pytest.approx(3 * REPLY_COST)
    assert len({span.attributes["otelmw.correlation_id"] for span in seen.spans}) == 1


@check("Cancellation ends every span", modes=ASYNC, cases=["tool", "model"])
async def test_cancelled(host, case):
    async def wait_for_bank() -> str:
        """Wait."""
        waiting.append(True)
        await asyncio.sleep(3)
        return "The bank answered."

    waiting = []
    host.script(call(("wait_for_bank", {}), delay=3 if case == "model" else 0), say())
    task = asyncio.create_task(host.ask(host.guarded([wait_for_bank])))
    while not (task.done() or (waiting if case == "tool" else host.requests)):
        await asyncio.sleep(0.005)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    await host.settled()
    assert (host.outcomes(case), host.outcomes("agent")) == (["cancelled"], ["cancelled"])
    assert len(host.requests) == 1


@check("An abandoned stream ends every span", modes=STREAMED)
async def test_abandoned(host, seen, caplog):
    host.script(say("word " * 10, chunk_delay=0.05))
    assert len(await host.read(host.guarded(), each=lambda chunk: False)) == 1
    await host.settled()
    assert host.outcomes("agent") == ["cancelled"]
    # A host may read the reply to its end first. If it does not, the call is not free.
    unpriced = seen.metric("otelmw_unpriced_calls_total", cause="no_usage")
    assert (host.outcomes("model"), unpriced) in [(["cancelled"], 1), (["ok"], 0)]
    assert len(seen.spans) == 2
    assert "Failed to detach" not in caplog.text

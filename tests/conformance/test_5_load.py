"""Many callers at once, and recorded conversations."""

import asyncio
import json
import re

import pytest

import otelmw
from tests.conformance.harness import check
from tests.support.model_server import call, say

TENANTS = 200


@check("200 concurrent tenants on one agent never mix", once=True)
async def test_concurrent_tenants(host, seen):
    def whoami(number: int) -> str:
        """Say who is asking."""
        return otelmw.current().identity.tenant

    def reply(request):
        number = int(re.search(r"I am caller (\d+)", json.dumps(request))[1])
        usage, last = {"input": 1000 + number, "output": 0}, request["messages"][-1]
        if last["role"] == "tool":
            return say(re.search(r"tenant-\d+", json.dumps(last["content"]))[0], usage=usage)
        return call(("whoami", {"number": number}), usage=usage)

    async def ask_as(number):
        with host.identity(tenant=f"tenant-{number}", correlation_id=f"tenant-{number}"):
            return await host.ask(agent, f"I am caller {number}")

    host.server.script = reply
    agent = host.guarded([whoami])
    answers = await asyncio.gather(*map(ask_as, range(TENANTS)))
    assert answers == [f"tenant-{number}" for number in range(TENANTS)]
    runs = {span.context.span_id: span.attributes for span in seen.spans if span.parent is None}
    assert (len(runs), len(seen.spans)) == (TENANTS, 4 * TENANTS)
    for span in seen.spans:
        run = runs[(span.parent or span.context).span_id]
        tenant = run["otelmw.tenant"]
        assert span.attributes["otelmw.tenant"] == tenant
        assert span.attributes["otelmw.correlation_id"] == tenant
        number = int(tenant.removeprefix("tenant-"))
        assert run["otelmw.run.cost.usd"] == pytest.approx(2 * (1000 + number) * 3 / 1e6)


@pytest.mark.long
@check("Airline replay: 577 tool calls, 21 failed", once=True, tool_layer=True)
async def test_airline_replay(host, seen, corpus):
    """On a framework, a tool builds the airline's agent anew, and nothing wraps that."""

    @otelmw.tool_middleware
    async def read_errors(ctx, call_next):
        await call_next()
        if is_error(str(ctx.result)):
            ctx.mark("failed", "tool_error")

    async def converse(agent):
        return str([await host.ask(agent, prompt) for prompt, _ in turns])

    async def delegate() -> str:
        """Serve the next customer."""
        return await converse(host.build(tools, name="airline"))

    conversations = [row["messages"] for row in corpus("airline_conversations.jsonl")]
    tools, is_error = _tools(conversations), re.compile("Error").match
    if host.driver.tools_only:
        pipeline = host.pipeline()
        desk = host.driver.wrap(pipeline, host.build(map(pipeline.tool(failed=is_error), tools)))
    else:
        desk = host.guarded([delegate], read_errors)
    for turns in map(_turns, conversations):
        replies = [each for _, replies in turns for each in _until_an_answer(replies)]
        if host.driver.tools_only:
            host.script(*replies)
            await converse(desk)
        else:
            host.script(call(("delegate", {})), *replies, say("Next."))
            await host.ask(desk)
        host.requests.clear()
    outcomes = [outcome for name, outcome in seen.outcomes("tool") if name != "delegate"]
    assert seen.outcomes("tool").count(("delegate", "ok")) == (0 if host.driver.tools_only else 100)
    assert (len(outcomes), outcomes.count("failed"), outcomes.count("ok")) == (577, 21, 556)
    assert seen.metric("otelmw_tool_calls_total", outcome="failed") == 21


def _tools(conversations):
    """The airline's tools, which return the recorded results in order."""
    messages = [message for conversation in conversations for message in conversation]
    results = iter([message["content"] for message in messages if message["role"] == "tool"])
    examples = {name: json.loads(text) for message in messages for name, text in _calls(message)}
    return [_tool(name, example, results) for name, example in examples.items()]


def _until_an_answer(replies):
    return replies[: next(at for at, reply in enumerate(replies) if not reply.calls) + 1]


def _calls(message):
    functions = (each["function"] for each in message.get("tool_calls") or ())
    return [(function["name"], function["arguments"]) for function in functions]


def _turns(conversation):
    """(prompt, replies) of each turn. Each is run without its history, which only slows clients."""
    turns = []
    for message in conversation:
        if message["role"] == "user":
            turns.append((message["content"], []))
        elif message["role"] == "assistant":
            turns[-1][1].append(call(*_calls(message), text=message["content"] or ""))
    # Some recordings stop at a tool's result.
    return [(prompt, [*replies, say("Goodbye.")]) for prompt, replies in turns if replies]


def _tool(name, example, results):
    """A real function with the example's parameters, since hosts read signatures in many ways."""
    kinds = {str: "str", int: "int", list: "list[dict]"}
    parameters = ", ".join(f"{key}: {kinds[type(value)]}" for key, value in example.items())
    scope = {"results": results, "__name__": __name__}
    exec(f'def {name}({parameters}) -> str:\n "An airline tool."\n return next(results)', scope)
    return scope[name]

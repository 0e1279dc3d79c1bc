"""Each built-in policy binds, or `wrap` says that it cannot."""

import asyncio
import json
import uuid

import pytest

import otelmw
from otelmw import policies
from tests.conformance.harness import ASYNC, GET, REFUND, REPLY_COST, check
from tests.support.model_server import call, fail, say

ADDRESS = "bob@example.com"


def new_tenant():
    """`memory://` is one store for the whole process."""
    return uuid.uuid4().hex


def flaky(failures, ran):
    def get_invoice(invoice_id: str) -> str:
        """Look up an invoice."""
        ran.append(invoice_id)
        if len(ran) <= failures:
            raise ConnectionError("the ledger at 10.1.2.3 is down")
        return "paid"

    return get_invoice


@check("`Admit`")
async def test_admit(host):
    agent = host.guarded([], policies.Admit())
    host.script(say("Hello."))
    with pytest.raises(otelmw.Denied, match="no_identity"):
        await host.ask(agent)
    with host.identity(user="u1"):
        assert await host.ask(agent) == "Hello."


@check("`BindIdentity`", tool_layer=True)
async def test_bind_identity(host):
    def list_invoices(tenant_id: str) -> str:
        """List a tenant's invoices."""
        ran.append(tenant_id)
        return "None."

    ran = []
    agent = host.guarded([list_invoices], policies.BindIdentity(tenant_id="tenant"))
    host.script(
        call(("list_invoices", {"tenant_id": "globex"})), call(("list_invoices", {})), say(".")
    )
    with host.identity(tenant="acme"):
        await host.ask(agent)
    assert ran == ["acme"]
    assert host.outcomes("tool") == ["denied", "ok"]
    assert {record["tenant"] for record in host.records("tool")} == {"acme"}


@check("`Validate`", tool_layer=True)
async def test_validate(host, books):
    agent = host.guarded(books.tools, policies.Validate(lambda ctx: ctx.arguments["amount"] < 100))
    amounts = ("30", 500, 30)
    host.script(call(*(("refund", {"invoice_id": "17", "amount": n}) for n in amounts)), say("."))
    await host.ask(agent)
    assert books.ran == [("refund", 30)]
    assert ["invalid" in text for text in host.told()] == [True, True, False]


@check("`Authorize`", tool_layer=True)
async def test_authorize(host, books):
    agent = host.guarded(books.tools, policies.Authorize(roles={"clerk": ["get_*"]}))
    host.script(call(GET, REFUND), say("I may not."))
    with host.identity(user="u1", roles=["clerk"]):
        await host.ask(agent)
    assert books.ran == [("get_invoice", "17")]
    assert host.ends("tool")[1] == ("refund", "denied", "unauthorized")


@check("`ValidateResult`", tool_layer=True, cases=["kept", "rejected"])
async def test_validate_result(host, books, case):
    wanted = "paid" if case == "kept" else "open"
    policy = policies.ValidateResult(lambda ctx: ctx.result["status"] == wanted)
    host.script(call(GET), say("All done."))
    await host.ask(host.guarded(books.tools, policy))
    assert host.outcomes("tool") == ["ok" if case == "kept" else "failed"]
    assert ("paid" in host.told()[0]) == (case == "kept")


@check("`RateLimit`, also on parallel calls", tool_layer=True)
async def test_rate_limit(host, books):
    agent = host.guarded(books.tools, policies.RateLimit("1/hour", per="tenant", store="memory://"))
    host.script(call(*(("get_invoice", {"invoice_id": n}) for n in "123")), say("All done."))
    with host.identity(tenant=new_tenant()):
        await host.ask(agent)
    assert len(books.ran) == 1
    assert sorted("rate_limited" in text for text in host.told()) == [False, True, True]


@check("`CallLimit`")
async def test_call_limit(host, books):
    agent = host.guarded(books.tools, policies.CallLimit(tool_calls=2))
    for runs in (1, 2):
        host.script(call(*(("get_invoice", {"invoice_id": n}) for n in "123")), say("All done."))
        await host.ask(agent)
        assert len(books.ran) == 2 * runs
        assert len(host.told()) == 3


@check("`Budget`, also on parallel calls", tool_layer=True)
async def test_budget(host, books):
    budget = policies.Budget(usd=1, per="tenant", period="month", store="memory://")
    agent = host.guarded(books.tools, budget, tool_costs={"get_*": 0.3})
    host.script(call(*(("get_invoice", {"invoice_id": str(n)}) for n in range(20))), say("."))
    with host.identity(tenant=new_tenant()):
        await host.ask(agent)
    assert len(books.ran) == 3
    assert sum("over_budget" in text for text in host.told()) == 17
    assert host.cost(layer="tool") == pytest.approx(0.9)


@check("`Budget`, also on parallel calls")
async def test_model_budget(host, books):
    # Enough to reserve the agent's own maximum output, but not the allowance for having none.
    agent = host.guarded(books.tools, policies.Budget(usd=0.02, per="run"))
    host.script(call(GET), call(GET, usage={"input": 6000}), say("All done."))
    with pytest.raises(otelmw.Denied, match="over_budget"):
        await host.ask(agent)
    assert host.outcomes("model") == ["ok", "ok", "denied"]
    assert host.cost() == pytest.approx(REPLY_COST + (6000 * 3 + 20 * 15) / 1e6)


@check("`Redact`", tool_layer=True, cases=["arguments", "results"])
async def test_redact_tool(host, case):
    def write(to: str) -> dict:
        """Write a letter."""
        ran.append(to)
        return {"copy_to": ADDRESS}

    ran = []
    host.script(call(("write", {"to": ADDRESS})), say("Sent."))
    await host.ask(host.guarded([write], policies.Redact(on=[case])))
    assert (ADDRESS in ran[0], ADDRESS in host.told()[0]) == (
        case != "arguments",
        case != "results",
    )
    assert "copy_to" in host.told()[0]


@check("`Redact`")
async def test_redact_prompts(host, books):
    agent = host.guarded(books.tools, policies.Redact(on=["prompts"]), instructions=f"Cc {ADDRESS}")
    host.script(call(GET), say("Sent."))
    assert await host.ask(agent, f"Write to {ADDRESS} today.") == "Sent."
    assert "Write to " in json.dumps(host.requests[-1])
    assert ADDRESS not in json.dumps(host.requests)


@check("`Redact`")
async def test_redact_output(host, books):
    agent = host.guarded(books.tools, policies.Redact(on=["output"]))
    host.script(call(GET), say(chunks=["Write to bo", "b@exam", "ple.com today."]))
    answer = await host.ask(agent)
    assert answer.startswith("Write to ")
    assert answer.endswith(" today.")
    assert not any(part in answer for part in ("bo", "exam", "ple.com"))
    assert books.ran == [("get_invoice", "17")]
    assert host.cost() == pytest.approx(2 * REPLY_COST)


@check("`Retry`", tool_layer=True, needs="local_tools")
async def test_retry_tool(host):
    ran = []
    retry = policies.Retry(on=ConnectionError, only=["get_*"], attempts=3, backoff=0)
    host.script(call(GET), say("Paid."))
    await host.ask(host.guarded([flaky(2, ran)], retry))
    assert (len(ran), host.outcomes("tool")) == (3, ["ok"])
    assert "paid" in host.told()[0]


@check("`Retry`", cases=["recovers", "does_not_stack"])
async def test_retry_model(host, case):
    busy = fail(429, headers={"retry-after-ms": "1"})
    retry = policies.Retry(on=Exception, only=["gpt-*"], layer="model", attempts=3, backoff=0)
    host.script(busy, busy, *([say("Paid.")] if case == "recovers" else [busy] * 20))
    ending = await host.attempt(host.guarded([], retry))
    assert (ending == "Paid.") == (case == "recovers")
    assert len(host.requests) == 3
    assert host.outcomes("model") == ["ok" if case == "recovers" else "failed"]


@check("`Timeout`", tool_layer=True, modes=ASYNC)
async def test_timeout(host):
    async def wait_for_bank() -> str:
        """Wait."""
        await asyncio.sleep(3)
        return "The bank answered."

    host.script(call(("wait_for_bank", {})), say("It is slow."))
    agent = host.guarded([wait_for_bank], policies.Timeout(0.05, only=["wait_*"]))
    assert await host.ask(agent) == "It is slow."
    assert host.outcomes("tool") == ["failed"]
    assert "failed" in host.told()[0]


@check("`CircuitBreaker`", tool_layer=True)
async def test_circuit_breaker(host):
    ran = []
    guards = policies.RecoverErrors(), policies.CircuitBreaker(failures=2, only=["get_*"])
    host.script(call(GET), call(GET), call(GET), say("It is down."))
    assert await host.ask(host.guarded([flaky(9, ran)], *guards)) == "It is down."
    assert len(ran) == 2


@check("`LimitResult`", tool_layer=True)
async def test_limit_result(host):
    def get_invoice(invoice_id: str) -> dict:
        """Look up an invoice."""
        return {"lines": ["a line of the invoice"] * 1000}

    host.script(call(GET), say("It is long."))
    await host.ask(host.guarded([get_invoice], policies.LimitResult(500)))
    assert "a line of the invoice" in host.told()[0]
    assert len(host.told()[0]) < 1000


@check("`RecoverErrors`", tool_layer=True, needs="local_tools")
async def test_recover_errors(host):
    host.script(call(GET), say("It is down."))
    assert await host.ask(host.guarded([flaky(1, [])], policies.RecoverErrors())) == "It is down."
    assert host.ends("tool") == [("get_invoice", "failed", "ConnectionError")]
    assert "ConnectionError" in host.told()[0]
    assert "10.1.2.3" not in host.told()[0]


@check("A rule that crashes aborts the run")
async def test_fails_closed(host, books):
    host.script(call(REFUND), say("All done."))
    agent = host.guarded(books.tools, policies.Authorize(lambda ctx: 1 / 0))
    with host.identity(user="u1"), pytest.raises(otelmw.Abort):
        await host.ask(agent)
    assert books.ran == []


@check("A policy that cannot bind is refused at `wrap`", once=True, needs="hosted_tools")
async def test_hosted_tool(host, books):
    pipeline = host.pipeline(policies.Authorize(roles={"clerk": ["*"]}))
    agent = host.build(books.tools, hosted_tool=True)
    with pytest.raises(otelmw.UnguardedError, match="Authorize") as refusal:
        host.driver.wrap(pipeline, agent)
    (gap,) = refusal.value.gaps
    assert gap in host.driver.explain(pipeline, agent).gaps
    host.driver.wrap(pipeline, agent, unguarded=[str(gap.seam)])
    host.driver.wrap(host.pipeline(), host.build(books.tools, hosted_tool=True))


@check("`explain` lists tools and idle patterns", once=True, tool_layer=True)
async def test_explain(host, books):
    pipeline = host.pipeline(policies.Validate(only=["refund", "refnud"]))
    explanation = host.driver.explain(pipeline, host.build(books.tools))
    assert explanation.covered["tool:refund"] == ("Validate",)
    assert explanation.covered["tool:get_invoice"] == ()
    assert explanation.unmatched == ["Validate only='refnud'"]

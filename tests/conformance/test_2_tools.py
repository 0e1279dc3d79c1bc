"""What becomes of a tool call, and what the model is told."""

import datetime
import threading

import otelmw
from tests.conformance.harness import GET, REFUND, check
from tests.support.model_server import call, say


@otelmw.tool_middleware
async def no_refunds(ctx, call_next):
    if ctx.name == "refund":
        raise otelmw.Denied("unauthorized", "Clerks cannot refund.")
    await call_next()


@check("A denied tool never runs, and the model reads why", tool_layer=True)
async def test_denied(host, books):
    agent, memory = host.guarded(books.tools, no_refunds), {}
    host.script(call(GET, REFUND), say("I may not."), say("You are welcome."))
    assert await host.ask(agent, memory=memory) == "I may not."
    assert books.ran == [("get_invoice", "17")]
    assert host.ends("tool") == [("get_invoice", "ok", None), ("refund", "denied", "unauthorized")]
    assert await host.ask(agent, "Thanks.", memory) == "You are welcome."
    found, refusal = host.told()
    assert "paid" in found
    for part in ("denied", "unauthorized", "Clerks cannot refund.", "did not run"):
        assert part in refusal


@check("A denied tool never runs, and the model reads why", tool_layer=True)
async def test_denied_again_and_again(host, books):
    host.script(*(call(REFUND) for _ in range(4)), call(GET), say("I may not."))
    assert await host.ask(host.guarded(books.tools, no_refunds)) == "I may not."
    assert host.outcomes("tool") == ["denied"] * 4 + ["ok"]
    assert host.requests[-1].get("tool_choice") != "none"


@check("Middleware can change arguments and results", tool_layer=True)
async def test_rewrite(host, books):
    @otelmw.tool_middleware
    async def edit(ctx, call_next):
        if ctx.name == "refund":
            ctx.arguments["amount"] = 5
        await call_next()
        if ctx.name == "get_invoice":
            ctx.result = {**ctx.result, "status": "withheld"}

    host.script(call(GET, REFUND), say("All done."))
    await host.ask(host.guarded(books.tools, edit))
    found, refunded = host.told()
    assert "withheld" in found
    assert "paid" not in found
    assert "Refunded 5." in refunded


@check("Middleware can answer a call", tool_layer=True)
async def test_tool_answered(host, books):
    @otelmw.tool_middleware
    async def cache(ctx, call_next):
        raise otelmw.Respond({"id": "17", "status": "cached"})

    host.script(call(GET), say("Paid."))
    await host.ask(host.guarded(books.tools, cache))
    assert books.ran == []
    assert "cached" in host.told()[0]
    assert [(each["outcome"], each["executed"]) for each in host.records("tool")] == [("ok", False)]


@check("Middleware can answer a call", cases=["model", "agent"])
async def test_answered_with_text(host, case):
    async def cache(ctx: otelmw.Context, call_next):
        if ctx.layer == case:
            raise otelmw.Respond("From the cache.")
        await call_next()

    assert await host.ask(host.guarded([], cache)) == "From the cache."
    assert host.requests == []
    assert set(host.outcomes(None)) == {"ok"}


@check("Exceptions and failure values are `failed`", tool_layer=True, needs="local_tools")
async def test_exception(host):
    def get_invoice(invoice_id: str) -> str:
        """Look up an invoice."""
        raise LookupError("no such invoice")

    host.script(call(GET), say("It broke."))
    await host.attempt(host.guarded([get_invoice]))
    assert host.ends("tool") == [("get_invoice", "failed", "LookupError")]
    assert host.records("tool")[0]["executed"] is True


@check("Exceptions and failure values are `failed`", tool_layer=True)
async def test_failure_value(host):
    def get_invoice(invoice_id: str) -> dict:
        """Look up an invoice."""
        return {"isError": True, "detail": "The ledger is locked."}

    host.script(call(GET), say("It broke."))
    assert await host.ask(host.guarded([get_invoice])) == "It broke."
    assert host.ends("tool") == [("get_invoice", "failed", "tool_error")]
    assert "The ledger is locked." in host.told()[0]


@check("Unknown tools and bad arguments are `invalid`", tool_layer=True)
async def test_unknown_tool(host, books, seen):
    host.script(call(("shred_books", {})), say("I cannot."))
    await host.attempt(host.guarded(books.tools))
    assert host.ends("tool") == [("shred_books", "invalid", "unknown_tool")]
    assert seen.metric("otelmw_tool_calls_total", outcome="invalid") == 1
    assert seen.metric("otelmw_tool_calls_total", tool="shred_books") == 0


BAD_ARGUMENTS = {
    "missing": {"invoice_id": "17"},
    "wrong_type": {"invoice_id": "17", "amount": "plenty"},
    "malformed": '{"invoice_id": "17", "amou',
}


@check("Unknown tools and bad arguments are `invalid`", tool_layer=True, cases=BAD_ARGUMENTS)
async def test_bad_arguments(host, books, case):
    host.script(call(("refund", BAD_ARGUMENTS[case])), say("I cannot."))
    await host.attempt(host.guarded(books.tools, tool_costs={"refund": 1}))
    assert books.ran == []
    assert host.ends("tool") == [("refund", "invalid", "bad_arguments")]
    assert host.records("tool")[0]["executed"] is False
    assert host.cost(layer="tool") == 0


@check("Middleware sees the same things", tool_layer=True)
async def test_arguments_are_plain(host):
    def close_books(day: datetime.date, note: str = "") -> str:
        """Close the books."""
        return f"Closed on {day}."

    @otelmw.tool_middleware
    async def look(ctx, call_next):
        views.append(ctx.arguments.copy())
        await call_next()

    views = []
    host.script(*[call(("close_books", {"day": "2030-01-31"})), say("Closed.")] * 2)
    await host.ask(host.build([close_books]))
    unwrapped = host.told()
    await host.ask(host.guarded([close_books], look))
    assert views == [{"day": "2030-01-31"}]
    assert host.told() == unwrapped


@check("Identity reaches parallel and threaded tools", tool_layer=True, needs="local_tools")
async def test_identity(host):
    def whoami(number: int) -> str:
        """Say who is asking."""
        ctx, found = otelmw.current(), []
        worker = threading.Thread(target=otelmw.bind(lambda: found.append(otelmw.current())))
        worker.start()
        worker.join()
        return f"{ctx.identity.user} {found[0].identity.tenant} {ctx.arguments['number']}"

    host.script(call(*(("whoami", {"number": n}) for n in range(3))), say("All done."))
    with host.identity(tenant="acme", user="u1"):
        await host.ask(host.guarded([whoami]))
    for number, text in enumerate(host.told()):
        assert f"u1 acme {number}" in text
    assert host.outcomes("tool") == ["ok"] * 3

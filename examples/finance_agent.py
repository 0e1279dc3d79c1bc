"""A finance agent that reads invoices and requests adjustments, behind policies.

    python examples/finance_agent.py

The model is scripted, so this needs no key. `otelmw demo` runs this same file.
"""

import time
from typing import Annotated, NamedTuple

from pydantic import Field

import otelmw
from otelmw.policies import Admit, Authorize, BindIdentity, Redact, Validate, ValidateResult

MAX_ADJUSTMENT = 500


# The policies


async def owner_of(invoice_id):
    """Stands for a database look-up. The shard that holds INV-99 is down."""
    if invoice_id == "INV-99":
        raise ConnectionError("the ownership database is not reachable")
    return INVOICES.get(invoice_id, {}).get("tenant")


async def owns_the_invoice(ctx):
    owner = await owner_of(ctx.arguments["invoice_id"])
    return owner == ctx.identity.tenant or "The caller has no such invoice."


def within_the_limit(ctx):
    return ctx.arguments["amount"] <= MAX_ADJUSTMENT or f"The limit is {MAX_ADJUSTMENT}."


def is_pending_for_that_invoice(ctx):
    asked, got = ctx.arguments, ctx.result
    return got["invoice_id"] == asked["invoice_id"] and got["status"] == "pending"


pipeline = otelmw.Pipeline(
    Admit(),
    BindIdentity(tenant_id="tenant"),
    Validate(),
    Authorize(roles={"clerk": ["get_*"], "manager": ["*"]}),
    Authorize(owns_the_invoice, only=["get_invoice", "request_adjustment"]),
    Authorize(within_the_limit, only=["request_adjustment"]),
    Redact(on=["results"]),
    ValidateResult(is_pending_for_that_invoice, only=["request_adjustment"]),
    prices={"scripted": otelmw.Price(input=3, output=15, cache_read=0.3)},
)


# The tools, and the billing service behind them

INVOICES = {
    "INV-17": {"tenant": "acme", "total": 1200, "contact": "billing@acme.example"},
    "INV-18": {"tenant": "acme", "total": 300, "closed": True},
    "INV-42": {"tenant": "globex", "total": 860},
    "INV-57": {"tenant": "initech", "total": 95, "archived": True},
}
ADJUSTED = dict.fromkeys(INVOICES, 0)


def get_invoice(tenant_id: str, invoice_id: str) -> dict:
    """Read an invoice."""
    if INVOICES[invoice_id].get("archived"):
        raise ConnectionError("archive.internal:5432 refused the connection")
    return {"invoice_id": invoice_id, **INVOICES[invoice_id]}


def request_adjustment(
    tenant_id: str, invoice_id: str, amount: Annotated[float, Field(gt=0)]
) -> dict:
    """Ask for an invoice to be reduced by an amount."""
    if INVOICES[invoice_id].get("closed"):
        return {"invoice_id": invoice_id, "status": "ignored"}
    ADJUSTED[invoice_id] += amount
    return {"invoice_id": invoice_id, "status": "pending"}


@pipeline.tool(cost=0.02)
def get_credit_score(tenant_id: str) -> int:
    """Buy the tenant's credit score."""
    return 720


tools = pipeline.executor(get_invoice, request_adjustment, get_credit_score)


# The agent


@pipeline.model(provider="demo")
def ask(messages, model):
    """Streams a scripted reply: the next tool call, or else the last tool result in words."""
    script, step = otelmw.current().values["script"], len(messages) - 1
    time.sleep(0.02)
    yield from script[step : step + 1] or messages[-1]["content"].split()
    otelmw.current().usage = otelmw.Usage(
        input_tokens=900 + 120 * step, output_tokens=40, cache_read_tokens=768 if step else 0
    )


@pipeline.agent
def finance(question, model="scripted"):
    messages = [{"role": "user", "content": question}]
    while True:
        reply = list(ask(messages, model))
        calls = [chunk for chunk in reply if isinstance(chunk, tuple)]
        if not calls:
            return " ".join(reply)
        for result in tools.execute_all(calls):
            messages.append({"role": "tool", "content": result.content})


# The scenarios


class Scenario(NamedTuple):
    title: str
    tenant: str | None
    script: list[tuple[str, dict]]
    model: str = "scripted"


def read(invoice_id, **more):
    return "get_invoice", {"invoice_id": invoice_id, **more}


def adjust(invoice_id, amount):
    return "request_adjustment", {"invoice_id": invoice_id, "amount": amount}


SCENARIOS = [
    Scenario("An allowed adjustment runs once", "acme", [read("INV-17"), adjust("INV-17", 120)]),
    Scenario("Nobody is signed in", None, [read("INV-17")]),
    Scenario("The model supplies a tenant", "acme", [read("INV-42", tenant_id="globex")]),
    Scenario("The invoice is another tenant's", "globex", [read("INV-17")]),
    Scenario("The amount is over the limit", "globex", [adjust("INV-42", 800)]),
    Scenario("The amount is negative", "globex", [adjust("INV-42", -5)]),
    Scenario("The result has the wrong status", "acme", [adjust("INV-18", 20)]),
    Scenario("The billing service fails", "initech", [read("INV-57")]),
    Scenario("The policy's database is down", "initech", [read("INV-99")]),
]


def play(scenario):
    """Run the agent for one request, and say how it ended."""
    identity = {"tenant": scenario.tenant, "roles": ["manager"]} if scenario.tenant else {}
    try:
        with otelmw.request_context(**identity, values={"script": scenario.script}):
            return f"The model read: {finance(scenario.title, scenario.model)}"
    except (otelmw.Denied, otelmw.Abort) as error:
        return f"The caller got {type(error).__name__}: {error}"


if __name__ == "__main__":
    otelmw.setup("finance")
    print("The model is scripted. The policies and traces are real.")
    for each in SCENARIOS:
        print(f"\n{each.title}", flush=True)
        print(play(each), flush=True)

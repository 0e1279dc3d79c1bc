"""Guard an OpenAI Agents SDK agent. Set OPENAI_API_KEY, then run this file.

pip install ".[openai-agents]"
"""

import asyncio

from agents import Agent, Runner, function_tool, set_tracing_disabled

import otelmw
from otelmw.policies import Authorize, Budget, Validate


@function_tool
def get_invoice(invoice_id: str) -> dict[str, object]:
    """Look up an invoice."""
    return {"id": invoice_id, "status": "paid", "amount": 30}


@function_tool
def refund(invoice_id: str, amount: int) -> str:
    """Refund an invoice."""
    return f"Refunded {amount} on invoice {invoice_id}."


async def main() -> None:
    set_tracing_disabled(True)  # the SDK's own tracing uploads prompts and results to OpenAI
    otelmw.setup("finance")
    pipeline = otelmw.Pipeline(
        Validate(),
        Authorize(roles={"clerk": ["get_*"], "manager": ["*"]}),
        Budget(usd=0.50, per="run"),
    )
    agent = Agent(
        "finance", instructions="You keep the books.", model="gpt-4o", tools=[get_invoice, refund]
    )
    runner = pipeline.wrap(Runner)

    # A clerk may look the invoice up, but the refund is denied.
    with otelmw.request_context(tenant="acme", user="u1", roles=["clerk"]):
        print((await runner.run(agent, "Refund invoice 17.")).final_output)


if __name__ == "__main__":
    asyncio.run(main())

"""Guard a Microsoft Agent Framework agent. Set OPENAI_API_KEY, then run this file.

pip install ".[agent-framework]" agent-framework-openai
"""

import asyncio

from agent_framework import Agent
from agent_framework.openai import OpenAIChatCompletionClient

import otelmw
from otelmw.policies import Authorize, Budget, Validate


def get_invoice(invoice_id: str) -> dict[str, object]:
    """Look up an invoice."""
    return {"id": invoice_id, "status": "paid", "amount": 30}


def refund(invoice_id: str, amount: int) -> str:
    """Refund an invoice."""
    return f"Refunded {amount} on invoice {invoice_id}."


async def main() -> None:
    otelmw.setup("finance")
    pipeline = otelmw.Pipeline(
        Validate(),
        Authorize(roles={"clerk": ["get_*"], "manager": ["*"]}),
        Budget(usd=0.50, per="run"),
    )
    client = OpenAIChatCompletionClient("gpt-4o")
    agent = Agent(client, "You keep the books.", name="finance", tools=[get_invoice, refund])
    agent = pipeline.wrap(agent)

    # A clerk may look the invoice up, but the refund is denied.
    with otelmw.request_context(tenant="acme", user="u1", roles=["clerk"]):
        print((await agent.run("Refund invoice 17.")).text)


if __name__ == "__main__":
    asyncio.run(main())

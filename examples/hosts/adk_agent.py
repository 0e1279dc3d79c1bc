"""Guard a Google ADK agent. Set OPENAI_API_KEY, then run this file.

pip install ".[adk]" openai
"""

import asyncio

from google.adk.agents import LlmAgent
from google.adk.integrations.openai import OpenAILlm
from google.adk.runners import InMemoryRunner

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
    agent = LlmAgent(
        name="finance",
        model=OpenAILlm(model="gpt-4o"),
        instruction="You keep the books.",
        tools=[get_invoice, refund],
    )
    runner = pipeline.wrap(InMemoryRunner(agent))

    # A clerk may look the invoice up, but the refund is denied.
    with otelmw.request_context(tenant="acme", user="u1", roles=["clerk"]):
        await runner.run_debug("Refund invoice 17.")


if __name__ == "__main__":
    asyncio.run(main())

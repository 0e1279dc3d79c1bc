"""Guard a Pydantic AI agent. Set OPENAI_API_KEY, then run this file.

pip install ".[pydantic-ai]" "pydantic-ai-slim[openai]"
"""

from pydantic_ai import Agent

import otelmw
from otelmw.policies import Authorize, Budget, Validate

agent = Agent("openai-chat:gpt-4o", name="finance", instructions="You keep the books.")


@agent.tool_plain
def get_invoice(invoice_id: str) -> dict[str, object]:
    """Look up an invoice."""
    return {"id": invoice_id, "status": "paid", "amount": 30}


@agent.tool_plain
def refund(invoice_id: str, amount: int) -> str:
    """Refund an invoice."""
    return f"Refunded {amount} on invoice {invoice_id}."


def main() -> None:
    otelmw.setup("finance")
    pipeline = otelmw.Pipeline(
        Validate(),
        Authorize(roles={"clerk": ["get_*"], "manager": ["*"]}),
        Budget(usd=0.50, per="run"),
    )
    pipeline.wrap(agent)

    # A clerk may look the invoice up, but the refund is denied.
    with otelmw.request_context(tenant="acme", user="u1", roles=["clerk"]):
        print(agent.run_sync("Refund invoice 17.").output)


if __name__ == "__main__":
    main()

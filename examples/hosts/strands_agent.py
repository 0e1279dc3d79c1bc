"""Guard a Strands agent. Set OPENAI_API_KEY, then run this file.

pip install ".[strands,openai]"
"""

import os

from strands import Agent, tool
from strands.models.openai import OpenAIModel

import otelmw
from otelmw.policies import Authorize, Budget, Validate


@tool
def get_invoice(invoice_id: str) -> dict[str, object]:
    """Look up an invoice."""
    return {"id": invoice_id, "status": "paid", "amount": 30}


@tool
def refund(invoice_id: str, amount: int) -> str:
    """Refund an invoice."""
    return f"Refunded {amount} on invoice {invoice_id}."


def main() -> None:
    os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")  # nothing here needs AWS
    otelmw.setup("finance")
    pipeline = otelmw.Pipeline(
        Validate(),
        Authorize(roles={"clerk": ["get_*"], "manager": ["*"]}),
        Budget(usd=0.50, per="run"),
    )
    agent = Agent(
        OpenAIModel(model_id="gpt-4o"),
        name="finance",
        system_prompt="You keep the books.",
        tools=[get_invoice, refund],
        callback_handler=None,
    )
    agent = pipeline.wrap(agent)

    # A clerk may look the invoice up, but the refund is denied.
    with otelmw.request_context(tenant="acme", user="u1", roles=["clerk"]):
        print(agent("Refund invoice 17."))


if __name__ == "__main__":
    main()

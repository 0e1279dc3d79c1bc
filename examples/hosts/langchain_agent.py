"""A LangChain agent whose clerk may read invoices but not refund them.

Set OPENAI_API_KEY, and OPENAI_BASE_URL for a server other than OpenAI's.
"""

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

import otelmw
from otelmw.policies import Authorize, Budget, Validate


def get_invoice(invoice_id: str) -> dict[str, str]:
    """Look up an invoice."""
    return {"id": invoice_id, "status": "paid"}


def refund(invoice_id: str, amount: int) -> str:
    """Refund an invoice."""
    return f"Refunded {amount} on invoice {invoice_id}."


otelmw.setup("finance")
pipeline = otelmw.Pipeline(
    Validate(),
    Authorize(roles={"clerk": ["get_*"], "manager": ["*"]}),
    Budget(usd=0.50, per="run"),
)
agent = create_agent(ChatOpenAI(model="gpt-4o-mini"), [get_invoice, refund], name="finance")
agent = pipeline.wrap(agent)

with otelmw.request_context(tenant="acme", user="u1", roles=["clerk"]):
    state = agent.invoke({"messages": ["Refund invoice 17 in full."]})
print(state["messages"][-1].text)

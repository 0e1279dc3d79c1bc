"""A Pydantic AI agent that does not import otelmw. It reads OPENAI_BASE_URL and OPENAI_API_KEY.

opentelemetry-instrument python examples/unchanged_agent.py
"""

from pydantic_ai import Agent

agent = Agent("openai-chat:gpt-4o", name="finance")


@agent.tool_plain
def get_invoice(invoice_id: str) -> dict[str, str]:
    """Look up an invoice."""
    return {"id": invoice_id, "status": "paid"}


if __name__ == "__main__":
    print(agent.run_sync("Is invoice 17 paid?").output)

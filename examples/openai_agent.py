"""An agent on the `openai` client, for OpenAI or any compatible endpoint.

    export OPENAI_API_KEY=...    # and OPENAI_BASE_URL, for another endpoint
    python examples/openai_agent.py --model gpt-4o-mini "Refund invoice 17"

The answer goes to stdout, and the run's trace to stderr or to your OTLP endpoint.
"""

import argparse
import sys
from typing import Any

import openai

import otelmw
from otelmw.policies import Authorize, CallLimit

INVOICES = {"17": {"customer": "Acme", "total": 120.0, "status": "paid"}}

pipeline = otelmw.Pipeline(
    Authorize(roles={"clerk": ["get_*"], "manager": ["*"]}),
    CallLimit(model_calls=8),
)


def get_invoice(invoice_id: str) -> dict[str, Any]:
    """Look up an invoice."""
    return INVOICES[invoice_id]


def refund(invoice_id: str) -> str:
    """Refund an invoice in full."""
    INVOICES[invoice_id]["status"] = "refunded"
    return "Refunded."


tools = pipeline.executor(get_invoice, refund)


@pipeline.agent
def finance(question: str, client: Any, model: str) -> str:
    messages: list[Any] = [{"role": "user", "content": question}]
    while True:
        reply = client.chat.completions.create(
            model=model, messages=messages, tools=tools.schemas()
        )
        message = reply.choices[0].message
        if not message.tool_calls:
            return message.content or ""
        messages.append(message)
        messages += (
            {"role": "tool", "tool_call_id": result.call_id, "content": result.content}
            for result in tools.execute_all(message.tool_calls)
        )


def main() -> None:
    parser = argparse.ArgumentParser(description="Ask a small finance agent a question.")
    parser.add_argument("question", nargs="?", default="Refund invoice 17 if it is paid.")
    parser.add_argument("--model", default="gpt-4o-mini")
    parser.add_argument("--role", choices=["clerk", "manager"], default="clerk")
    args = parser.parse_args()

    otelmw.setup("finance")
    try:
        client = pipeline.wrap(openai.OpenAI())
        with otelmw.request_context(tenant="acme", user="u1", roles=[args.role]):
            print(finance(args.question, client, args.model))
    except (openai.OpenAIError, otelmw.Denied) as error:
        sys.exit(f"error: {error}")
    finally:
        otelmw.shutdown()


if __name__ == "__main__":
    main()

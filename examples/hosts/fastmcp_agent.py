"""Guard a FastMCP server and its client. Both run in this process.

pip install ".[fastmcp]"
"""

import asyncio

from fastmcp import Client, FastMCP

import otelmw
from otelmw.policies import Authorize, Redact, Validate

server = FastMCP("books")


@server.tool
def get_invoice(invoice_id: str) -> dict[str, str]:
    """Look up an invoice."""
    return {"id": invoice_id, "status": "paid", "contact": "bob@example.com"}


@server.tool
def refund(invoice_id: str, amount: int) -> str:
    """Refund an invoice."""
    return f"Refunded {amount} on invoice {invoice_id}."


async def main() -> None:
    otelmw.setup("books")
    # Over HTTP, add identity= to take the caller from the access token.
    otelmw.Pipeline(Validate(), Authorize(roles={"clerk": ["get_*"]})).wrap(server)
    client = otelmw.Pipeline(Redact(on=["results"])).wrap(Client(server))

    # A clerk may look the invoice up, but the refund is denied.
    with otelmw.request_context(tenant="acme", user="u1", roles=["clerk"]):
        async with client:
            print((await client.call_tool("get_invoice", {"invoice_id": "17"})).data)
            arguments = {"invoice_id": "17", "amount": 30}
            print((await client.call_tool("refund", arguments, raise_on_error=False)).content)


if __name__ == "__main__":
    asyncio.run(main())

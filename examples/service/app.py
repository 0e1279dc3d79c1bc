"""A multi-tenant finance agent that streams its answers as server-sent events."""

import json
import os
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated, Any

from fastapi import Body, FastAPI
from fastapi.responses import StreamingResponse
from langchain.agents import create_agent
from langchain_core.messages import ToolMessage
from langchain_openai import ChatOpenAI
from starlette.datastructures import Headers
from starlette.types import Scope

import otelmw
from otelmw.asgi import RequestContextMiddleware, admitted, metrics_app

CALLERS = json.loads(Path("keys.json").read_bytes())


def identify(scope: Scope) -> Any:
    """Stands in for your own check of a token. An unknown key is anonymous, and gets a 401."""
    return CALLERS.get(Headers(scope=scope).get("authorization", "").removeprefix("Bearer "))


async def get_invoice(invoice_id: str) -> dict[str, Any]:
    """Look up an invoice."""
    return {"id": invoice_id, "tenant": otelmw.current().identity.tenant, "total": 120}


async def refund(invoice_id: str, amount: int) -> str:
    """Refund an invoice."""
    return f"Refunded {amount} on invoice {invoice_id}."


otelmw.setup("finance", audit_file="audit.jsonl")
model = ChatOpenAI(
    model=os.environ.get("MODEL", "gpt-4o-mini"),
    max_tokens=500,  # what each call reserves from the budget
    timeout=20,
    stream_chunk_timeout=None,  # on Python 3.11 it can swallow the cancellation of a run
)
agent = create_agent(model, [get_invoice, refund], name="finance")
agent = otelmw.Pipeline.from_file("otelmw.toml").wrap(agent)

app = FastAPI()
app.add_middleware(RequestContextMiddleware, identify=identify)
app.add_route("/metrics", metrics_app())


@app.post("/chat")
async def chat(question: Annotated[str, Body(embed=True)]) -> StreamingResponse:
    run = await admitted(agent.astream({"messages": [question]}, stream_mode="messages"))
    return StreamingResponse(events(run), media_type="text/event-stream")


async def events(run: AsyncIterator[Any]) -> AsyncIterator[str]:
    try:
        async for message, _ in run:
            if isinstance(message, ToolMessage):
                yield event("tool", name=message.name, status=message.status)
            elif message.text:
                yield event("text", text=message.text)
    except otelmw.Denied as refusal:  # the status line has gone, so the stream must say it
        yield event("refused", reason=refusal.reason)
    else:
        yield event("done")


def event(kind: str, /, **data: object) -> str:
    return f"event: {kind}\ndata: {json.dumps(data)}\n\n"

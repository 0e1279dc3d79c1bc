"""Both ends of a run: the client that asks, and the scripted model that answers."""

import json
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException, HTTPResponse
from typing import Any

from tests.support.model_server import Reply, call, fail, say

#: A tenant asks this many times in a row, so that its runs race in several workers.
BLOCK = 10


@dataclass
class Run:
    """One request, and what its client saw."""

    id: str
    tenant: str
    kind: str  # "read", "refund" (more than a clerk may), or "leave" (in mid-answer)
    status: int | None = None
    echoed_id: str | None = None
    #: "done", "left", "broken", or the reason for a refusal.
    end: str = "broken"
    tools: list[str] = field(default_factory=list)
    text: str = ""
    seconds: float = 0


def plan(number: int, tenants: int, leaving: bool) -> Run:
    kind = {3: "refund", 6: "leave" if leaving else "read"}.get(number % BLOCK, "read")
    return Run(f"run-{number}", f"t{number // BLOCK % tenants}", kind)


def ask(port: int, run: Run) -> Run:
    body = json.dumps({"question": f"{run.kind} {run.id}"})
    headers = {
        "authorization": f"Bearer key-{run.tenant}",
        "content-type": "application/json",
        "x-correlation-id": run.id,
    }
    began = time.perf_counter()
    try:
        with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
            connection.request("POST", "/chat", body, headers)
            with connection.getresponse() as response:
                _read(response, run)
    except (OSError, HTTPException):
        run.end = "broken"
    run.seconds = time.perf_counter() - began
    return run


def _read(response: HTTPResponse, run: Run) -> None:
    run.status, run.echoed_id = response.status, response.getheader("x-correlation-id")
    if response.getheader("content-type") == "application/json":
        run.end = json.load(response)["error"]
        return
    for kind, data in _events(response):
        if kind == "tool":
            run.tools.append(data["status"])
        elif kind == "text":
            run.text += data["text"]
            if run.kind == "leave":
                run.end = "left"
                return
        else:
            run.end = data.get("reason", kind)


def _events(response: HTTPResponse) -> Iterator[tuple[str, Any]]:
    for line in response:
        if line.startswith(b"event: "):
            yield line[7:].decode().strip(), json.loads(next(response, b"data: {}")[6:])


def model_reply(request: dict[str, Any]) -> Reply:
    """Calls one tool, and then repeats its result."""
    if not request:  # its worker was killed between the headers and the body
        return fail(400)
    question, *later = (message["content"] for message in request["messages"])
    kind, run_id = question.split()
    if not later and kind == "refund":
        return call(("refund", {"invoice_id": run_id, "amount": 900}))
    if not later:
        return call(("get_invoice", {"invoice_id": run_id}))
    if kind == "leave":  # too long to end before the client's leaving is noticed
        return say(chunks=[later[-1], *" " * 200], chunk_delay=0.1)
    return say(later[-1])

"""What the checks are written with: one host in one mode, its model and some tools."""

import asyncio
import gc
import json
import time
from contextlib import aclosing, closing
from dataclasses import dataclass

import otelmw
from tests.conformance.driver import MODEL, MODES, Endpoint, Spec, Turn

PRICES = {MODEL: otelmw.Price(input=3, output=15, cache_read=0.3, cache_write=3.75)}
#: USD for a reply with the model server's default usage.
REPLY_COST = (100 * 3 + 20 * 15) / 1e6
ASYNC = ("async", "stream")
STREAMED = ("stream", "sync_stream")

GET = ("get_invoice", {"invoice_id": "17"})
REFUND = ("refund", {"invoice_id": "17", "amount": 30})


@dataclass(frozen=True)
class Check:
    title: str
    tool_layer: bool
    modes: tuple
    once: bool
    needs: str | None
    cases: tuple

    def modes_of(self, driver):
        return [mode for mode in driver.modes if mode in self.modes][: 1 if self.once else None]


def check(title, *, tool_layer=False, modes=tuple(MODES), once=False, needs=None, cases=()):
    """Make a test a row of the support table. Tests with the same title share a row.

    A `tool_layer` check asserts nothing about runs or model calls. `once` takes one mode only.
    """

    def mark(test):
        test.check = Check(title, tool_layer, modes, once, needs, tuple(cases))
        return test

    return mark


class Books:
    """Tools that note each time they run."""

    def __init__(self):
        self.ran = ran = []

        def get_invoice(invoice_id: str) -> dict:
            """Look up an invoice."""
            ran.append(("get_invoice", invoice_id))
            return {"id": invoice_id, "status": "paid"}

        def refund(invoice_id: str, amount: int) -> str:
            """Refund an invoice."""
            ran.append(("refund", amount))
            return f"Refunded {amount}."

        self.get_invoice, self.refund = get_invoice, refund
        self.tools = [get_invoice, refund]


class Host:
    def __init__(self, driver, mode, server, seen):
        self.driver, self.mode, self.server, self.seen = driver, mode, server, seen
        self.identity = driver.identity

    def pipeline(self, *middleware, **options):
        return self.seen.pipeline(*middleware, **{"prices": PRICES, **options})

    def build(self, tools=(), *, wrap_client=None, **spec):
        endpoint = Endpoint(self.server.url, wrap=wrap_client)
        return self.driver.build(Spec(tools=list(tools), **spec), endpoint)

    def guarded(self, tools=(), *middleware, tool_costs=None, **spec):
        pipeline = self.pipeline(*middleware, tool_costs=tool_costs)
        return self.driver.wrap(pipeline, self.build(tools, **spec))

    def script(self, *replies):
        self.server.script = replies

    async def ask(self, agent, prompt="Refund invoice 17.", memory=None, *, approve=None):
        """The answer's text. Pass the same `memory` to go on with a conversation."""
        turn = Turn(prompt, {} if memory is None else memory, approve)
        if self.mode in STREAMED:
            return "".join(await self.read(agent, turn))
        if self.mode == "sync":
            return await asyncio.to_thread(self.driver.run_sync, agent, turn)
        return await self.driver.run(agent, turn)

    async def attempt(self, agent, *args, **options):
        """The answer's text, or the exception that the caller got."""
        (ending,) = await asyncio.gather(self.ask(agent, *args, **options), return_exceptions=True)
        return ending

    async def read(self, agent, turn=None, each=lambda chunk: True):
        """A stream's chunks of text. It is closed early once `each(chunk)` is false."""
        turn, chunks = turn or Turn("Go on.", {}), []

        def wants_more(chunk):
            chunks.extend([chunk] if chunk else [])
            return not chunk or each(chunk)

        def read_sync():
            with closing(self.driver.stream_sync(agent, turn)) as stream:
                all(map(wants_more, stream))

        if self.mode == "sync_stream":
            await asyncio.to_thread(read_sync)
            return chunks
        async with aclosing(self.driver.stream(agent, turn)) as stream:
            async for chunk in stream:
                if not wants_more(chunk):
                    break
        return chunks

    @property
    def requests(self):
        return self.server.requests

    def told(self, request=-1):
        """The text of each tool result in a request, in the order of the calls.

        It fails unless each call has exactly one result, which providers insist on.
        """
        messages = self.requests[request]["messages"]
        asked = [each["id"] for message in messages for each in message.get("tool_calls") or ()]
        results = [message for message in messages if message["role"] == "tool"]
        assert sorted(asked) == sorted(result["tool_call_id"] for result in results)
        texts = {result["tool_call_id"]: result["content"] for result in results}
        return [
            each if isinstance(each, str) else json.dumps(each) for each in map(texts.get, asked)
        ]

    def records(self, layer):
        return [record for record in self.seen.audit if record["layer"] == layer]

    def ends(self, layer):
        """(name, outcome, reason) of each call of a layer, sorted."""
        ends = ((each["name"], each["outcome"], each.get("reason")) for each in self.records(layer))
        return sorted(ends, key=str)

    def outcomes(self, layer):
        return [outcome for _, outcome in self.seen.outcomes(layer)]

    def cost(self, **labels):
        return self.seen.metric("otelmw_cost_usd_total", **labels)

    async def settled(self):
        """Wait until no call is in flight. Some hosts end theirs in the background."""
        deadline = time.monotonic() + 5
        while self.seen.spans is not None and self.seen.metric("otelmw_calls_in_flight"):
            assert time.monotonic() < deadline, "a call never ended"
            await asyncio.sleep(0.02)
            if time.monotonic() > deadline - 4.5:
                gc.collect()


def shape(nodes):
    """A span tree with tool calls that ran side by side in a fixed order."""
    batches = []
    for name, outcome, children in nodes:
        is_tool = name.startswith("execute_tool")
        if not (is_tool and batches and batches[-1][0][0].startswith("execute_tool")):
            batches.append([])
        batches[-1].append((name, outcome, shape(children)))
    return [node for batch in batches for node in sorted(batch)]


def run_node(outcome, *children, name="finance"):
    return f"invoke_agent {name}", outcome, list(children)


def tool_node(name, outcome, *children):
    return f"execute_tool {name}", outcome, list(children)


CHAT = (f"chat {MODEL}", "ok", [])

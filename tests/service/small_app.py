"""A small application for the tests of servers. It needs no framework, so it starts quickly."""

import asyncio
import os

import otelmw
from otelmw.asgi import RequestContextMiddleware, metrics_app
from otelmw.policies import Authorize, Budget

otelmw.setup("test")
store = os.environ.get("REDIS_URL", "memory://")
pipeline = otelmw.Pipeline(
    Authorize(roles={"clerk": ["wait"]}), Budget(usd=1, per="tenant", period="month", store=store)
)
tools = pipeline.executor(pipeline.tool(name="refund")(lambda: None))
metrics = metrics_app()
denials = 0


@pipeline.tool(cost=0.25)
async def wait():
    try:
        print("waiting", flush=True)
        await asyncio.sleep(100)
    finally:
        await asyncio.sleep(0.1)  # as a client that closes its connection


async def routes(scope, receive, send):
    global denials
    if scope["type"] == "lifespan":
        for _ in ("startup", "shutdown"):
            await send({"type": (await receive())["type"] + ".complete"})
    elif scope["path"] == "/metrics":
        await metrics(scope, receive, send)
    elif scope["path"] == "/wait":
        await wait()
    else:
        if not denials:
            denials = sum(tools.execute("refund", {}).outcome == "denied" for _ in range(25))
        await send({"type": "http.response.start", "status": 200, "headers": []})
        await send({"type": "http.response.body", "body": str(os.getpid()).encode()})


app = RequestContextMiddleware(routes, lambda scope: {"tenant": "acme", "roles": ["clerk"]})

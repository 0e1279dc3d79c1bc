"""Programs that know nothing of otelmw, unless told to wrap themselves for comparison.

Usage: python -m tests.automatic.program HOST MODEL_URL [POLICY_FILE]
"""

import asyncio
import os
import sys

import otelmw
from tests.conformance.driver import Endpoint, Spec, Turn, discover
from tests.conformance.harness import GET, REFUND, Books

host, url, *policy = sys.argv[1:]
books, pipeline = Books(), None
if policy:
    otelmw.setup()
    pipeline = otelmw.Pipeline.from_file(*policy)
wrap = pipeline.wrap if pipeline else lambda target: target


async def framework():
    os.environ["OTELMW_HOSTS"] = "langchain" if host == "langgraph" else host
    (driver,) = (each for each in discover() if each.key == host)
    agent = driver.build(Spec(tools=books.tools), Endpoint(url))
    await driver.run(driver.wrap(pipeline, agent) if pipeline else agent, Turn("Refund 17.", {}))


async def model_client():
    messages = [{"role": "user", "content": "Hello"}]
    if host == "openai":
        import openai

        class Subclass(openai.OpenAI): ...

        client = wrap(Subclass(base_url=url, api_key="test"))
        client.with_options(timeout=9).chat.completions.create(model="gpt-4o", messages=messages)
    else:
        import anthropic

        client = wrap(anthropic.AsyncAnthropic(base_url=url.removesuffix("/v1"), api_key="test"))
        await client.messages.create(model="claude-sonnet-4-5", max_tokens=9, messages=messages)


async def mcp_server_and_client():
    if host == "fastmcp":
        from fastmcp import Client
        from fastmcp import FastMCP as Server
    else:
        from mcp import Client
        from mcp.server.mcpserver import MCPServer as Server

    server = Server("books")
    for tool in books.tools:
        server.add_tool(tool)
    async with wrap(Client(wrap(server))) as client:
        await asyncio.gather(client.call_tool(*GET), return_exceptions=True)
        await asyncio.gather(client.call_tool(*REFUND), return_exceptions=True)


OTHERS = dict.fromkeys(("openai", "anthropic"), model_client)
OTHERS |= dict.fromkeys(("mcp", "fastmcp"), mcp_server_and_client)
asyncio.run(OTHERS.get(host, framework)())
print(books.ran)

"""Ways in which observing could change what a host does, each beside the plain host."""

# ruff: noqa: F401, F811 - fixtures are imported
import asyncio
import copy
import gc
import json
import signal
import threading
import time

import agent_framework as af
import agents
import fastmcp
import mcp
import openai
import pydantic
import pytest
import strands
from fastmcp.server import create_proxy
from fastmcp.server.middleware import Middleware
from strands.models import Model

import otelmw
from otelmw.policies import Admit, Authorize
from otelmw.tools.executor import MAX_THREADS
from tests.core.test_copies import elsewhere
from tests.support.clients import HELLO, Api, got, read, server
from tests.support.model_server import Reply, call, say


def test_a_copy_of_a_client_sends_its_own_key(seen, server):
    server.script = [say("a")]
    twin = copy.copy(seen.pipeline().wrap(openai.OpenAI(base_url=server.url, api_key="first")))
    twin.api_key = "second"
    twin.chat.completions.create(model="gpt-4o", messages=HELLO)
    assert server.headers[0]["authorization"] == "Bearer second"
    assert seen.outcomes() == [("gpt-4o", "ok")]


def adk_agent():
    from google.adk.agents import SequentialAgent
    from google.adk.runners import InMemoryRunner

    def run(agent):
        asyncio.run(InMemoryRunner(agent).run_debug("Go.", quiet=True))

    return SequentialAgent(name="finance"), run


def agent_framework_agent():
    class Client(af.BaseChatClient):
        async def _inner_get_response(self, **request):
            return af.ChatResponse(messages=af.Message("assistant", ["Done."]))

    return af.Agent(Client(), name="finance"), lambda agent: asyncio.run(agent.run("Go."))


def openai_agents_runner():
    return agents.Runner, lambda runner: runner.run_sync(agents.Agent("finance"), "Go.")


@pytest.mark.parametrize("build", [adk_agent, agent_framework_agent, openai_agents_runner])
@pytest.mark.filterwarnings("ignore")
def test_a_wrapped_agent_is_guarded_in_another_process(seen, build):
    agent, run = build()
    agent = seen.pipeline(Admit(lambda ctx: False)).wrap(agent)

    def work():
        try:
            run(agent)
        except otelmw.Denied:
            return "denied"

    assert elsewhere(work) == "'denied'"


def test_after_ctrl_c_no_waiting_tool_starts(seen):
    started, release = [], threading.Event()

    def work() -> None:
        started.append(1)
        if len(started) == MAX_THREADS:
            time.sleep(0.2)  # for the rest to be queued
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        release.wait(10)

    if threading.current_thread() is not threading.main_thread():
        pytest.skip("only the main thread is interrupted")
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            seen.pipeline().executor(work).execute_all([["work"]] * (MAX_THREADS + 3))
    finally:
        signal.signal(signal.SIGINT, before)
        release.set()
    while len(seen.audit) < MAX_THREADS + 3:
        time.sleep(0.01)
    assert len(started) == MAX_THREADS
    assert seen.outcomes().count(("work", "cancelled")) == 3


def finance(server, **fields):
    agents.set_tracing_disabled(True)
    client = openai.AsyncOpenAI(base_url=server.url, api_key="test")
    model = agents.OpenAIChatCompletionsModel("gpt-4o", client)
    return agents.Agent("finance", model=model, **fields)


@pytest.mark.parametrize("middleware", [(), (Admit(lambda ctx: True),)])
async def test_a_run_that_is_cancelled_at_once_cannot_be_resumed_past_its_guardrail(
    seen, server, middleware
):
    server.script = [say("Done.")]
    tripwire = agents.input_guardrail(lambda *_: agents.GuardrailFunctionOutput(None, True))
    agent = finance(server, input_guardrails=[tripwire])
    runner = seen.pipeline(*middleware).wrap(agents.Runner)
    result = runner.run_streamed(agent, "Go.")
    result.cancel()
    with pytest.raises(agents.UserError):
        await runner.run(agent, result.to_state())
    assert server.requests == []


@pytest.mark.parametrize("middleware", [(), (Authorize(lambda ctx: True),)])
async def test_a_streamed_run_is_the_sdks_own_from_its_first_moment(seen, server, middleware):
    server.script = [say("Done.")]
    runner = seen.pipeline(*middleware).wrap(agents.Runner)
    with pytest.raises((agents.UserError, TypeError, ValueError)):
        runner.run_streamed(finance(server), "Go.", run_config=7)
    result = runner.run_streamed(finance(server), "Go.")
    assert type(result) is agents.RunResultStreaming
    await read(result.stream_events())
    assert seen.outcomes("agent") == [("finance", "failed"), ("finance", "ok")]


async def test_a_streamed_run_with_a_gap_is_refused_as_its_events_are_read(seen, server):
    runner = seen.pipeline(Authorize(lambda ctx: True)).wrap(agents.Runner)
    result = runner.run_streamed(finance(server, tools=[agents.WebSearchTool()]), "Go.")
    with pytest.raises(otelmw.Denied):
        await read(result.stream_events())
    assert seen.outcomes() == [("finance", "denied")]


@pytest.mark.parametrize("middleware", [(), (Authorize(lambda ctx: True),)])
async def test_the_error_for_malformed_arguments_holds_no_prompt(seen, server, middleware):
    @agents.function_tool(failure_error_function=None)
    def refund(amount: int) -> str:
        raise AssertionError("it ran")

    server.script = [call(("refund", "{bad"))]
    runner = seen.pipeline(*middleware).wrap(agents.Runner)
    with pytest.raises(agents.ModelBehaviorError) as raised:
        await runner.run(finance(server, tools=[refund]), "A secret.")
    assert raised.value.run_data is None
    assert seen.outcomes("tool") == [("refund", "invalid")]


class Listings(Middleware):
    count, fails = 0, False

    async def on_list_tools(self, context, call_next):
        self.count += 1
        if self.fails:
            raise mcp.MCPError(-32601, "Method not found")
        return await call_next(context)


def books():
    server = fastmcp.FastMCP("books", middleware=[listings := Listings()])
    server.tool(lambda: "paid", name="get_invoice", output_schema=None)
    return server, listings


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("proxied", [False, True])
async def test_observing_mcp_lists_no_tools(seen, fails, proxied):
    async def play(wrap):
        server, listings = books()
        listings.fails = fails
        target = wrap(create_proxy(server, name="proxy")) if proxied else server
        client = fastmcp.Client(target)
        async with client if proxied else wrap(client):
            calls = [client.call_tool_mcp("get_invoice", {}) for _ in range(3)]
            ends = [(await asyncio.gather(each, return_exceptions=True))[0] for each in calls]
        return [getattr(each, "content", type(each)) for each in ends], listings.count

    assert await play(seen.pipeline().wrap) == await play(lambda target: target)
    if not (fails and proxied):
        assert [name for name, _ in seen.outcomes()] == ["get_invoice"] * 3


class Invoice(pydantic.BaseModel):
    paid: bool


class Structured(Model):
    update_config = stream = None

    def get_config(self):
        return {"model_id": "gpt-4o"}

    async def structured_output(self, output_model, prompt, **options):
        yield {"callback": {"data": "a"}}
        yield {"output": output_model(paid=True)}


async def test_strands_structured_output_passes_its_events_on(seen):
    agent = seen.pipeline().wrap(strands.Agent(Structured()))
    with otelmw.request_context():
        events = await seen.pipeline().agent(
            lambda: read(agent.model.structured_output(Invoice, [])), name="clerk"
        )()
    assert events == [{"callback": {"data": "a"}}, {"output": Invoice(paid=True)}]


async def test_a_workflow_runs_again_after_its_stream_was_dropped(seen):
    @af.executor(id="echo")
    async def echo(text: str, ctx: af.WorkflowContext[str, str]) -> None:
        await ctx.yield_output(text)

    workflow = seen.pipeline().wrap(af.WorkflowBuilder(name="flow", start_executor=echo).build())
    stream = workflow.run("a", stream=True)
    await anext(stream)
    del stream
    gc.collect()
    assert (await workflow.run("b")).get_outputs() == ["b"]
    assert seen.outcomes() == [("flow", "cancelled"), ("flow", "ok")]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("as_lines", [False, True])
async def test_llama_cpps_timings_stay_on_the_last_chunk(seen, server, is_async, as_lines):
    timings = {"predicted_n": 2}
    usage = {"prompt_tokens": 3, "completion_tokens": 2}
    events = [
        {"choices": [{"index": 0, "delta": {"content": "a"}}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]},
        {"choices": [], "usage": usage, "timings": timings},
    ]
    body = "".join(f"data: {json.dumps({'model': 'gpt-4o', **each})}\n\n" for each in events)
    headers = {"server": "llama.cpp", "content-type": "text/event-stream"}
    server.script = [Reply(body=f"{body}data: [DONE]\n\n", headers=headers)]
    api = Api(server, "chat", is_async)
    client = seen.pipeline().wrap(api.client())
    if as_lines:
        async with api.streaming_response(client, stream=True) as response:
            lines = [line[6:] for line in await api.lines(response) if "{" in line]
        chunks = list(map(json.loads, lines))
    else:
        stream = await api.create(client, stream=True)
        chunks = [each.to_dict() async for each in stream] if is_async else [*map(dict, stream)]
    assert [each.get("timings") for each in chunks] == [None, timings]
    assert seen.audit[0]["cost_usd"] > 0

"""What is particular to MCP, on both libraries. FastMCP's own features are in test_fastmcp.py."""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

import fastmcp
import mcp
import pytest
from mcp.server.mcpserver import Context
from mcp_types import (
    CallToolResult,
    ElicitRequest,
    ElicitRequestFormParams,
    ElicitResult,
    InputRequiredResult,
    TextContent,
)
from pydantic import BaseModel

import otelmw
from otelmw.policies import (
    Authorize,
    BindIdentity,
    LimitResult,
    Redact,
    Timeout,
    Validate,
    ValidateResult,
)
from tests.support import mcp_wire as wire
from tests.support.mcp_wire import call, text_of
from tests.support.needs import free_port
from tests.support.otlp_receiver import OtlpReceiver

ADDRESS = "bob@example.com"
CLERKS = {"clerk": ["get_*"]}
CLIENTS = {"mcp": mcp.Client, "fastmcp": fastmcp.Client}


@pytest.fixture(params=list(CLIENTS))
def library(request):
    return request.param


@pytest.fixture(params=["server", "client", "session"])
def guarded(request, library, seen):
    """Connects a client to these tools, with one side wrapped. Gives a function that calls them."""

    @asynccontextmanager
    async def connect(tools, *middleware, **options):
        pipeline, server = seen.pipeline(*middleware), wire.new_server(library, *tools)
        client = wire.new_client(library, server, **options)
        pipeline.wrap(server if request.param == "server" else client)
        async with client:
            direct = request.param == "session"
            yield client.session.call_tool if direct else lambda *args: call(client, *args)

    connect.side = request.param
    return connect


def ends(seen):
    return [(each["name"], each["outcome"], each.get("reason")) for each in seen.audit]


def get_invoice(invoice_id: str) -> str:
    return "paid"


def whoami() -> str:
    identity = otelmw.current().identity
    return f"{identity.tenant} {identity.user} {sorted(identity.roles)}"


class Customer(BaseModel):
    email: str
    card: int = 0


def typed() -> Customer:
    return Customer(email=ADDRESS)


def text() -> str:
    return f"Ask {ADDRESS}."


def listed() -> list[str]:
    return ["first", ADDRESS]


def untyped():
    return {"email": ADDRESS}


def two_stories():
    content = [TextContent(text=f"Ask {ADDRESS}.")]
    return CallToolResult(content=content, structured_content={"cc": f"c{ADDRESS}"})


def only_in_text():
    return CallToolResult(content=[TextContent(text=ADDRESS)], structured_content={"n": 1})


def only_in_structure():
    return CallToolResult(content=[TextContent(text="One.")], structured_content={"cc": ADDRESS})


def in_meta():
    return CallToolResult(content=[TextContent(text="One.")], _meta={"cc": ADDRESS})


def repeated_key():
    return f'{{"cc": "{ADDRESS}", "cc": "nobody"}}'


def error_result():
    return CallToolResult(content=[TextContent(text=f"No {ADDRESS}.")], is_error=True)


SHAPES = [typed, text, listed, untyped, two_stories, only_in_text, only_in_structure, in_meta]
SHAPES += [repeated_key, error_result]


async def bare_results(library):
    async with wire.new_client(library, wire.new_server(library, *SHAPES)) as client:
        return {tool.__name__: await call(client, tool.__name__) for tool in SHAPES}


async def test_redaction_covers_text_and_structure(guarded, library):
    bare = await bare_results(library)
    async with guarded(SHAPES, Redact(on=["results"])) as send:
        for name, before in bare.items():
            after = await send(name)
            assert ADDRESS in before.model_dump_json(), name
            assert ADDRESS not in after.model_dump_json(), name
            assert (after.is_error, len(after.content)) == (before.is_error, len(before.content))
            assert list(after.structured_content or ()) == list(before.structured_content or ())


async def test_results_that_no_policy_changes_arrive_unchanged(guarded, library, seen):
    bare = await bare_results(library)
    async with guarded(SHAPES, Validate()) as send:
        assert {name: await send(name) for name in bare} == bare
    assert [end for end in ends(seen) if end[1] != "ok"] == [
        ("error_result", "failed", "tool_error")
    ]


async def test_result_checks_see_both_forms(guarded, seen):
    async with guarded(SHAPES, ValidateResult(lambda ctx: ADDRESS not in repr(ctx.result))) as send:
        for tool in SHAPES[:-1]:
            result = await send(tool.__name__)
            assert result.is_error
            assert ADDRESS not in result.model_dump_json()
    assert {end[1:] for end in ends(seen)} == {("failed", "bad_result")}


async def test_a_change_in_place_reaches_both_forms(guarded):
    @otelmw.tool_middleware
    async def edit(ctx, call_next):
        await call_next()
        ctx.result["email"] = "withheld"

    async with guarded([typed], edit) as send:
        result = await send("typed")
    expected = {"email": "withheld", "card": 0}
    assert result.structured_content == json.loads(text_of(result)) == expected


@pytest.mark.parametrize("policy", [LimitResult(20), Redact(on=["results"], fields=["card"])])
async def test_a_result_that_no_longer_fits_its_schema_arrives_as_text(guarded, policy):
    async with guarded([typed], policy) as send:
        result = await send("typed")
    assert result.structured_content is None
    assert "email" in text_of(result)
    assert result.is_error == ("The tool succeeded" in text_of(result))
    assert result.is_error == (guarded.side != "client")


async def test_an_answer_fits_the_output_schema(guarded):
    @otelmw.tool_middleware
    async def cache(ctx, call_next):
        raise otelmw.Respond("cached")

    async with guarded([text], cache) as send:
        result = await send("text")
    assert (text_of(result), result.structured_content) == ("cached", {"result": "cached"})


async def test_a_refusal_is_an_error_result(guarded, seen):
    async with guarded([typed], Authorize(roles=CLERKS)) as send:
        result = await send("typed")
    assert result.is_error
    assert "denied (no_identity)" in text_of(result)
    assert ends(seen) == [("typed", "denied", "no_identity")]


async def test_an_exception_is_redacted(guarded):
    def crash() -> str:
        raise ValueError(f"no {ADDRESS}")

    async with guarded([crash], Redact(on=["results"])) as send:
        result = await send("crash")
    assert result.is_error
    assert ADDRESS not in text_of(result)


async def test_a_deliberate_error_is_not_mistaken_for_its_cause(library, seen):
    from mcp.server.mcpserver.exceptions import ToolError

    kind = ToolError if library == "mcp" else fastmcp.exceptions.ToolError

    def crash(who: str) -> str:
        raise kind(f"No {who}.") from KeyError("row")

    server = seen.pipeline(Redact(on=["results"])).wrap(wire.new_server(library, crash))
    async with wire.new_client(library, server) as client:
        assert "No Bob." in text_of(await call(client, "crash", {"who": "Bob"}))
        assert ADDRESS not in text_of(await call(client, "crash", {"who": ADDRESS}))
    assert ends(seen) == [("crash", "failed", "ToolError")] * 2


async def test_cancellation(guarded, seen):
    started, stopped = asyncio.Event(), asyncio.Event()

    async def wait() -> str:
        started.set()
        try:
            return await asyncio.Future()
        finally:
            stopped.set()

    async with guarded([wait]) as send:
        task = asyncio.ensure_future(send("wait"))
        await started.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        await stopped.wait()
    assert seen.outcomes() == [("wait", "cancelled")]
    assert seen.metric("otelmw_calls_in_flight") == 0


async def test_input_required(guarded, library, seen):
    def refund(context):
        if context.input_responses:
            return f"Refunded, with {context.request_state}."
        form = {"type": "object", "properties": {}}
        ask = ElicitRequest(params=ElicitRequestFormParams(message="Sure?", requested_schema=form))
        return InputRequiredResult(input_requests={"sure": ask}, request_state="a state")

    async def accept(*_):
        return ElicitResult(action="accept", content={}) if library == "mcp" else {}

    refund.__annotations__ = {"context": Context if library == "mcp" else fastmcp.Context}
    option = "elicitation_callback" if library == "mcp" else "elicitation_handler"
    policies = ValidateResult(lambda ctx: ctx.result.startswith("Refunded")), LimitResult(50)
    async with guarded([refund], *policies, **{option: accept}) as send:
        if guarded.side == "session":
            assert isinstance(await send("refund", allow_input_required=True), InputRequiredResult)
        else:
            assert text_of(await send("refund")) == "Refunded, with a state."
    expected = {"server": ["paused", "ok"], "client": ["ok"], "session": ["paused"]}
    assert [outcome for _, outcome in seen.outcomes()] == expected[guarded.side]


# Servers


@pytest.mark.parametrize(
    "signal", [otelmw.Abort("secret"), otelmw.Pause("secret"), ValueError("secret")]
)
async def test_an_abort_fails_closed_and_tells_nothing(library, seen, signal):
    def rule(ctx):
        if ctx.arguments["invoice_id"] == "17":
            raise signal
        return True

    server = seen.pipeline(Validate(rule)).wrap(wire.new_server(library, get_invoice))
    async with wire.new_client(library, server) as client:
        result = await call(client, "get_invoice", {"invoice_id": "17"})
        assert text_of(await call(client, "get_invoice", {"invoice_id": "18"})) == "paid"
    assert result.is_error
    assert "did not run" in text_of(result)
    assert "secret" not in result.model_dump_json()
    assert [each["executed"] for each in seen.audit] == [False, True]


async def test_an_abort_in_a_tool_tells_nothing(library, seen):
    def stop() -> str:
        raise otelmw.Abort("secret")

    result = await seen.pipeline().wrap(wire.new_server(library, stop)).call_tool("stop", {})
    assert result.is_error
    assert "secret" not in text_of(result)
    assert ends(seen) == [("stop", "failed", "aborted")]


async def as_identity(token):
    return otelmw.Identity(token.claims["tenant"], "u1", frozenset({"clerk"}))


@pytest.mark.parametrize(
    ("identity", "expected"),
    [
        (as_identity, "acme u1 ['clerk']"),
        (lambda token: {"tenant": token.claims["tenant"]}, "acme None []"),
        (lambda token: None, "None None []"),
    ],
)
async def test_identity_comes_from_the_token_alone(library, seen, identity, expected):
    server = seen.pipeline().wrap(wire.new_server(library, whoami, auth=True), identity=identity)
    forged = {"tenant": "globex", "otelmw/tenant": "globex", "baggage": "tenant=globex"}
    async with wire.http_url(server) as url:  # noqa: SIM117
        async with wire.new_client(library, url, wire.token_for(tenant="acme")) as client:
            assert text_of(await call(client, "whoami", meta=forged)) == expected


@pytest.mark.parametrize(
    "identity", [lambda token: token.claims["secret"], lambda _: "secret", lambda _: {"secret": 1}]
)
async def test_a_broken_identity_function_refuses(library, seen, caplog, identity):
    server = seen.pipeline().wrap(wire.new_server(library, whoami, auth=True), identity=identity)
    async with wire.http_url(server) as url, wire.new_client(library, url, wire.token_for()) as to:
        result = await call(to, "whoami")
    assert result.is_error
    assert ends(seen) == [("whoami", "denied", "no_identity")]
    assert "The identity function failed" in caplog.text
    assert "secret" not in text_of(result) + caplog.text


async def test_concurrent_tenants_never_mix(library, seen):
    server = wire.new_server(library, whoami, auth=True)
    seen.pipeline().wrap(server, identity=as_identity)

    async def ask(tenant):
        client = wire.new_client(library, url, wire.token_for(tenant=tenant))
        async with client:
            meta = {"otelmw/correlation_id": tenant}
            return text_of(await call(client, "whoami", meta=meta)).split()[0]

    tenants = [f"tenant-{number}" for number in range(200)]
    async with wire.http_url(server) as url:
        assert await asyncio.gather(*map(ask, tenants)) == tenants
    pairs = [(each["tenant"], each["correlation_id"]) for each in seen.audit]
    assert sorted(pairs) == sorted(zip(tenants, tenants, strict=True))


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_ambient_identity_is_not_a_verified_one(library, seen, mode):
    server = seen.pipeline().wrap(wire.new_server(library, whoami), identity=lambda token: 1 / 0)
    with otelmw.request_context(tenant="acme", roles=["admin"]):
        async with CLIENTS[library](server, mode=mode) as client:
            assert text_of(await call(client, "whoami")) == "None None []"
        assert text_of(await server.call_tool("whoami", {})) == "None None []"
    assert [each.get("tenant") for each in seen.audit] == [None, None]


@pytest.mark.parametrize("sent", ["req-1", "x" * 129, "a\nb", "a\n", "é", "", 17, ["req-1"]])
async def test_a_correlation_id_is_checked(library, seen, sent):
    server = seen.pipeline().wrap(wire.new_server(library, whoami))
    async with wire.new_client(library, server) as client:
        await call(client, "whoami", meta={"otelmw/correlation_id": sent, "tracestate": "=,"})
    (record,) = seen.audit
    assert (
        record["correlation_id"] == sent if sent == "req-1" else len(record["correlation_id"]) == 32
    )


async def test_direct_calls_and_later_tools_are_guarded(library, seen):
    server = wire.new_server(library)
    assert seen.pipeline(Authorize(roles=CLERKS)).wrap(server) is server
    for tool in (get_invoice, whoami):
        server.add_tool(tool)
    with otelmw.request_context(user="u1", roles=["clerk"]):
        assert text_of(await server.call_tool("get_invoice", {"invoice_id": "17"})) == "paid"
        assert (await server.call_tool("whoami", {})).is_error
    assert seen.outcomes() == [("get_invoice", "ok"), ("whoami", "denied")]


async def test_a_tool_that_calls_itself_is_judged_again(library, seen):
    async def count(number: int) -> str:
        return text_of(await server.call_tool("count", {"number": number + 1}))

    server = wire.new_server(library, count)
    seen.pipeline(Validate(lambda ctx: ctx.arguments["number"] < 2)).wrap(server)
    await server.call_tool("count", {"number": 1})
    name = "execute_tool count"
    assert seen.tree() == [(name, "ok", [(name, "invalid", [])])]


async def test_bad_arguments_of_an_inner_call_fail_the_outer_one(library, seen):
    async def outer() -> str:
        return await server.call_tool("get_invoice", {})

    server = seen.pipeline().wrap(wire.new_server(library, outer, get_invoice))
    async with wire.new_client(library, server) as client:
        assert (await call(client, "outer")).is_error
    records = [(each["outcome"], each["executed"]) for each in seen.audit]
    assert records == [("invalid", False), ("failed", True)]


def test_bad_configuration(library, seen):
    server = wire.new_server(library)
    with pytest.raises(TypeError, match="function of the access token"):
        seen.pipeline().wrap(server, identity="tenant")
    with pytest.raises(TypeError, match="for servers"):
        seen.pipeline().wrap(CLIENTS[library](server), identity=as_identity)


# Clients


@pytest.mark.parametrize("in_process", [True, False])
async def test_each_side_has_one_record_in_one_trace(library, seen, in_process):
    @otelmw.tool_middleware
    async def count(ctx, call_next):
        entered.append(ctx.agent)
        await call_next()

    entered, pipeline = [], seen.pipeline(count)
    server = pipeline.wrap(wire.new_server(library, get_invoice))
    client = CLIENTS[library](server) if in_process else wire.new_client(library, server)

    async def forward(invoice_id: str):
        return await call(client, "get_invoice", {"invoice_id": invoice_id})

    forward.__name__ = "get_invoice"

    @pipeline.agent
    async def finance():
        return await pipeline.executor(forward).aexecute("get_invoice", {"invoice_id": "17"})

    async with pipeline.wrap(pipeline.wrap(client)):
        with otelmw.request_context(correlation_id="req-1"):
            await finance()
    assert entered == ["finance", ""]
    assert [each["layer"] for each in seen.audit] == ["tool", "tool", "agent"]
    assert {each["correlation_id"] for each in seen.audit} == {"req-1"}
    assert len({each["trace_id"] for each in seen.audit}) == 1


async def test_a_servers_abort_does_not_end_an_in_process_agent(library, seen):
    server = seen.pipeline(Validate(lambda ctx: 1 / 0)).wrap(wire.new_server(library, whoami))

    @seen.pipeline().agent
    async def finance():
        async with CLIENTS[library](server) as client:
            return (await call(client, "whoami")).is_error

    assert await finance() is True


async def test_a_clients_abort_reaches_its_caller(library, seen):
    async with wire.new_client(library, wire.new_server(library, text)) as client:
        seen.pipeline(Validate(lambda ctx: 1 / 0)).wrap(client)
        for send in (client.call_tool, client.session.call_tool):
            with pytest.raises(otelmw.Abort):
                await send("text")


async def test_a_client_sends_no_identity(seen):
    def echo(tenant_id: str, context: Context) -> dict:
        return {"tenant_id": tenant_id, "meta": context.request_context.meta}

    async with wire.new_client("mcp", wire.new_server("mcp", echo)) as client:
        seen.pipeline(BindIdentity(tenant_id="tenant")).wrap(client.session)
        with otelmw.request_context(tenant="acme", user="u-17", correlation_id="req-1"):
            sent = json.loads(text_of(await client.call_tool("echo", meta={"own": 1})))
    assert sent["tenant_id"] == "acme"
    assert sent["meta"].items() >= {"otelmw/correlation_id": "req-1", "own": 1}.items()
    assert not any(word in json.dumps(sent["meta"]) for word in ("acme", "u-17"))


async def test_a_client_finds_tools_on_later_pages_and_calls_unlisted_ones(library, seen):
    def invoices(tenant_id: str) -> str:
        return tenant_id

    async def paged(context, call_next):
        if context.method != "tools/list" or (context.params or {}).get("cursor"):
            return await call_next(context)
        return {**await call_next(context), "tools": [], "nextCursor": "2"}

    async def without_text():
        return [tool for tool in await every() if tool.name != "text"]

    server = wire.new_server("mcp", invoices, text)
    every, server.list_tools = server.list_tools, without_text
    server.middleware.append(paged)
    client = seen.pipeline(BindIdentity(tenant_id="tenant")).wrap(wire.new_client(library, server))
    async with client:
        with otelmw.request_context(tenant="acme"):
            assert text_of(await call(client, "invoices")) == "acme"
            assert not (await call(client, "text")).is_error
    assert seen.outcomes() == [("invoices", "ok"), ("text", "ok")]


async def test_under_a_policy_a_client_that_cannot_list_tools_calls_none(library, seen):
    async def broken():
        raise mcp.MCPError(-32603, "The catalogue is down.")

    server = wire.new_server("mcp", text)
    server.list_tools = broken
    async with seen.pipeline(Validate()).wrap(wire.new_client(library, server)) as client:
        with pytest.raises(mcp.MCPError, match="catalogue"):
            await call(client, "text")
    assert [(each["outcome"], each["executed"]) for each in seen.audit] == [("failed", False)]


async def test_a_timeout_leaves_the_connection_usable(guarded, seen):
    async def wait() -> str:
        return await asyncio.Future()

    async with guarded([wait, text], Timeout(0.05, only=["wait"])) as send:
        assert (await send("wait")).is_error
        assert not (await send("text")).is_error
    assert seen.outcomes() == [("wait", "failed"), ("text", "ok")]


# Two processes


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_one_trace_across_processes(library, transport):
    program = [sys.executable, str(Path(__file__).with_name("mcp_programs.py")), library]
    with OtlpReceiver() as collector, ExitStack() as stack:
        env = os.environ | collector.env | {"OTEL_BSP_SCHEDULE_DELAY": "20"}
        where = "stdio" if transport == "stdio" else str(free_port())
        if transport == "http":
            server = stack.enter_context(subprocess.Popen([*program, "serve", where], env=env))
            stack.callback(server.terminate)
        subprocess.run([*program, "ask", where], env=env, check=True, timeout=90)
        while sum(span.scope == "otelmw" for span in collector.spans) < 5:
            collector.wait_for(spans=len(collector.spans) + 1)

    ours = [span for span in collector.spans if span.scope == "otelmw"]
    by_id = {span.span_id: span for span in collector.spans}

    def path(span):
        above = path(by_id[span.parent_id]) if span.parent_id else []
        outcome = span.attributes.get("otelmw.outcome")
        return [*above, (span.resource["service.name"], span.name.split()[0], outcome)]

    run, request = ("agent", "invoke_agent", "ok"), ("books", "tools/call", None)
    asked, failed = (("agent", "execute_tool", outcome) for outcome in ("ok", "failed"))
    assert sorted(map(path, ours), key=str) == sorted(
        [
            [run],
            [run, asked],
            [run, asked, request, ("books", "execute_tool", "ok")],
            [run, failed],
            [run, failed, request, ("books", "execute_tool", "denied")],
        ],
        key=str,
    )
    (trace_id,) = {span.trace_id for span in ours}
    calls = [span for span in collector.spans if "tools/list" not in span.name]
    assert sum(span.trace_id == trace_id for span in calls) == 7
    assert {span.attributes["otelmw.correlation_id"] for span in ours} == {"req-1"}
    (denial,) = [span for span in ours if span.attributes["otelmw.outcome"] == "denied"]
    assert denial.attributes["otelmw.reason"] == "unauthorized"
    assert denial.attributes["otelmw.tenant"] == "acme"


def test_a_stdio_server_prints_only_the_protocol(library):
    program = [sys.executable, str(Path(__file__).with_name("mcp_programs.py")), library]
    client = {"name": "tests", "version": "1"}
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "refund", "arguments": {}}},
    ]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*program, "serve", "stdio"], text=True, **pipes) as server:
        replies = []
        for message in messages:
            print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)
            replies += [json.loads(server.stdout.readline())] if "id" in message else []
        rest, terminal = server.communicate(timeout=60)
    assert (replies[1]["result"]["isError"], rest) == (True, "")
    assert "execute_tool refund" in terminal

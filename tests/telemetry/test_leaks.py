"""Content stays out of what `setup()` exports, whoever made the span."""

import enum
import importlib
import pkgutil
from dataclasses import dataclass

import openai
import pytest

import otelmw.adapters
from tests.support.model_server import ModelServer, say
from tests.support.otlp_receiver import OtlpReceiver
from tests.telemetry.setup_child import run


def exported(code, **env):
    with OtlpReceiver() as collector:
        run(code, **collector.env, **env, AWS_EC2_METADATA_DISABLED="true")
    assert "CANARY" not in "".join(str(span.proto) for span in collector.spans)
    return collector.spans


def test_every_framework_wrapped_or_not_and_with_its_own_capture_on():
    code = """
    import asyncio, pydantic_ai
    from tests.conformance.driver import discover
    from tests.conformance.harness import Host
    from tests.support.model_server import ModelServer, call, say
    setup()
    pydantic_ai.Agent.instrument_all()

    def look(what: str) -> str:
        "Look it up."
        raise ValueError("CANARY")

    async def main(server):
        for driver in discover():
            host = Host(driver, driver.modes[0], server, None)
            for wrap in () if driver.tools_only else (False, True):
                host.script(call(("look", {"what": "CANARY"})), say("CANARY"))
                agent = host.build([look], instructions="CANARY")
                await host.attempt(driver.wrap(otelmw.Pipeline(), agent) if wrap else agent)

    with ModelServer() as server:
        asyncio.run(main(server))
    assert flush(30)
    """
    spans = exported(code, ENABLE_SENSITIVE_DATA="true", OPENAI_AGENTS_DISABLE_TRACING="1")
    for scope in "agent_framework", "gcp.vertex.agent", "pydantic-ai", "strands.telemetry.tracer":
        kept = [span.attributes for span in spans if span.scope == scope]
        assert 100 in [attributes.get("gen_ai.usage.input_tokens") for attributes in kept], scope


def test_a_fastmcp_resource_that_raises_and_a_tool_that_a_caller_invents():
    spans = exported("""
    import asyncio, fastmcp, pytest
    setup()
    server = fastmcp.FastMCP("books")

    @server.resource("people://{name}")
    def person(name: str) -> str:
        raise ValueError("CANARY")

    async def main():
        async with fastmcp.Client(otelmw.Pipeline().wrap(server)) as client:
            with pytest.raises(Exception):
                await client.read_resource("people://CANARY")
            with otelmw.unguarded():
                await client.call_tool("my CANARY", raise_on_error=False)

    asyncio.run(main())
    """)
    assert {"resources/read", "execute_tool __unknown__"} <= {span.name for span in spans}


def test_the_applications_own_spans_leave_whole():
    code = "setup(); trace.get_tracer('app').start_span('job', attributes={'file': 'a.txt'}).end()"
    assert exported(code)[0].attributes == {"file": "a.txt"}


def test_every_host_with_spans_of_its_own_is_known():
    from otelmw.telemetry.host_spans import HOST_SCOPES

    names = [each.name for each in pkgutil.iter_modules(otelmw.adapters.__path__)]
    hosts = [importlib.import_module(f"otelmw.adapters.{name}") for name in names]
    scopes = [twins.scope for host in hosts for twins in getattr(host, "TWIN_SPANS", ())]
    assert scopes
    assert [scope for scope in scopes if not scope.startswith(HOST_SCOPES)] == []


def test_an_invented_tool_name_is_no_span_name(seen):
    seen.pipeline().executor().execute("shred", {})
    assert (seen.spans[0].name, seen.audit[0]["name"]) == ("execute_tool __unknown__", "shred")


@dataclass
class Settings:
    api_key: str = "CANARY"


class Model(str, enum.Enum):  # noqa: UP042 - `str()` of this kind is not its value
    BEST = "gpt-4o"


@pytest.mark.parametrize(("model", "name"), [(Settings(), "unknown"), (Model.BEST, "gpt-4o")])
def test_a_model_argument_that_is_an_object(seen, model, name):
    seen.pipeline().model(lambda messages, model: "Hello", provider="openai")([], model)
    assert (seen.spans[0].name, seen.audit[0]["name"]) == (f"chat {name}", name)


def test_a_client_that_is_given_its_model_as_an_enum(seen):
    with ModelServer() as server:
        server.script = [say("Hello")]
        client = seen.pipeline().wrap(openai.OpenAI(base_url=server.url, api_key="test"))
        client.chat.completions.create(model=Model.BEST, messages=[])
    assert seen.audit[0]["name"] == "gpt-4o"

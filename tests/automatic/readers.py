"""Runs an agent beside a library that reads spans, set up in the order that is given."""

import sys

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

import otelmw

THEIRS = f"{sys.argv[1]}/v1/traces"
REPLY = {"model": "gpt-4o", "choices": [], "usage": {"prompt_tokens": 3, "completion_tokens": 2}}


def logfire():
    import logfire

    processors = [SimpleSpanProcessor(OTLPSpanExporter(THEIRS))]
    logfire.configure(
        send_to_logfire=False, console=False, metrics=False, additional_span_processors=processors
    )


def langfuse():
    from langfuse import Langfuse

    exporter = OTLPSpanExporter(THEIRS)
    Langfuse(public_key="pk", secret_key="sk", base_url=sys.argv[1], span_exporter=exporter)


def sentry():
    import sentry_sdk
    from sentry_sdk.integrations.otlp import OTLPIntegration

    sentry_sdk.init(
        sys.argv[1].replace("//", "//key@") + "/1",
        default_integrations=False,
        auto_enabling_integrations=False,
        integrations=[OTLPIntegration(collector_url=THEIRS)],
    )


pipeline = otelmw.Pipeline()
ask = pipeline.model(lambda: REPLY, provider="openai", model="gpt-4o")
look = pipeline.tool(lambda: trace.get_current_span().set_attribute("mine", 1), name="look")
finance = pipeline.agent(lambda: (ask(), look()), name="finance")
for step in sys.argv[2:]:
    {"setup": otelmw.setup, "logfire": logfire, "langfuse": langfuse, "sentry": sentry}[step]()
    if step == sys.argv[2] == "setup":
        pipeline.tool(lambda: None, name="early")()
finance()
trace.get_tracer_provider().force_flush()

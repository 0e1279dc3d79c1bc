"""Runs two hosts under otelmw, Sentry and OpenLLMetry, set up in the order that is given."""

import json
import sys

import sentry_sdk
from opentelemetry.instrumentation.langchain import LangchainInstrumentor
from opentelemetry.instrumentation.openai import OpenAIInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from sentry_sdk.integrations.langgraph import LanggraphIntegration
from sentry_sdk.integrations.openai import OpenAIIntegration
from sentry_sdk.integrations.threading import ThreadingIntegration
from sentry_sdk.transport import Transport

import otelmw
from otelmw.policies import Authorize
from otelmw.testing import record

sent, theirs, provider = [], InMemorySpanExporter(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(theirs))


class Kept(Transport):
    def capture_envelope(self, envelope):
        sent.append(envelope.serialize().decode())


def sentry():
    integrations = [LanggraphIntegration(), OpenAIIntegration(), ThreadingIntegration()]
    sentry_sdk.init(
        "http://key@127.0.0.1/1",
        transport=Kept,
        traces_sample_rate=1,
        default_integrations=False,
        auto_enabling_integrations=False,
        integrations=integrations,
    )


def openllmetry():
    for kind in (LangchainInstrumentor, OpenAIInstrumentor):
        kind().instrument(tracer_provider=provider, skip_dep_check=True)


def refund() -> str:
    """Refund the invoice."""
    sys.exit("the tool ran")


def main(url, *order):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    for name in order:
        {"otelmw": otelmw.Pipeline, "sentry": sentry, "openllmetry": openllmetry}[name]()
    model = ChatOpenAI(model="gpt-4o", base_url=url, api_key="test")
    clerk = create_agent(model, [refund], name="clerk")
    with record() as seen:
        pipeline = seen.pipeline(Authorize(roles={"clerk": ["get_*"]}))
        finance = pipeline.agent(lambda: clerk.invoke({"messages": ["Go."]}), name="finance")
        finance()
        traced = len(theirs.get_finished_spans())
        for kind in (LangchainInstrumentor, OpenAIInstrumentor):
            kind().uninstrument()
        finance()
    sentry_sdk.flush()
    print(json.dumps([seen.outcomes(), traced, "".join(sent).count("gen_ai.invoke_agent")]))


main(*sys.argv[1:])

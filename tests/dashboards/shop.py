"""A second service beside the demo, for first events and for troubles that the demo lacks."""

import time
from contextlib import contextmanager

from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from prometheus_client import CollectorRegistry, start_http_server

import otelmw
from otelmw.policies import Authorize, Budget, RateLimit


class BrokenProcessor(SpanProcessor):
    def on_end(self, span):
        raise RuntimeError


class Shop:
    def __init__(self):
        self.registry = CollectorRegistry()
        self.guarded = self.pipeline(Authorize(roles={"clerk": ["get_*"]}))
        self.server, _ = start_http_server(0, "127.0.0.1", self.registry)
        self.address = f"127.0.0.1:{self.server.server_port}"

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.server.shutdown()
        self.server.server_close()

    def pipeline(self, *policies, **options):
        return otelmw.Pipeline(*policies, registry=self.registry, **options)

    def call(self, pipeline, agent, tool, body=lambda: "done", **options):
        """One run of a new agent, with one call of a new tool. Returns that call's reason."""
        tools = pipeline.executor(pipeline.tool(name=tool, **options)(body))
        with otelmw.request_context(tenant="acme", user="u1", roles=["clerk"]):
            return pipeline.agent(name=agent)(lambda: tools.execute(tool, {}))().reason

    def first_events(self):
        """One denied and one failed call. Returns when they were made."""
        began = time.monotonic()
        assert self.call(self.guarded, "clerk", "refund") == "unauthorized"
        assert self.call(self.guarded, "clerk", "get_rate", lambda: 1 / 0) == "ZeroDivisionError"
        return began

    @contextmanager
    def troubles(self, stopped_store):
        """Holds one call in flight."""
        broke = self.pipeline(Budget(usd=0.01, per="run"))
        assert self.call(broke, "buyer", "order", cost=1) == "over_budget"
        limited = self.pipeline(RateLimit("1/minute", per="all", store=stopped_store))
        assert self.call(limited, "porter", "ship") == "store_unavailable"
        provider = TracerProvider(shutdown_on_exit=False)
        provider.add_span_processor(BrokenProcessor())
        self.call(self.pipeline(tracer_provider=provider), "scribe", "note")

        @self.guarded.agent
        def patient():
            yield

        stream = patient()
        next(stream)
        yield
        stream.close()

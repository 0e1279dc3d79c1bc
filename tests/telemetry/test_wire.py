"""A collector decodes the same from the fast exporter as from the stock one."""

import importlib
import logging
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.trace import (
    Link,
    NonRecordingSpan,
    SpanContext,
    SpanKind,
    StatusCode,
    TraceFlags,
    TraceState,
    set_span_in_context,
)

from otelmw.telemetry import audit_export, otlp, wire
from otelmw.telemetry.otlp import FastExporter
from tests.support.otlp_receiver import PROTOCOLS, OtlpReceiver

SEEDED = settings(
    max_examples=60,
    phases=[Phase.generate],  # to shrink a failure takes minutes of retries
    derandomize=True,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
TEXT = st.text(max_size=20) | st.sampled_from(["", "é" * 70, "x" * 127, "x" * 2000])
SCALARS = TEXT | st.sampled_from([0, 1, True, False, 1.0, 0.0, -0.0, 2**70, "a\ud800", b"b"])
VALUES = SCALARS | st.integers() | st.floats() | st.lists(TEXT | st.sampled_from([1, True]))
KEYS = st.sampled_from(["a", "b", "語", "k" * 200, "gen_ai.response.finish_reasons"])
IDS = st.builds(
    SpanContext,
    st.integers(1, 2**128 - 1),
    st.integers(1, 2**64 - 1),
    st.booleans(),
    st.just(TraceFlags(1)),
    st.sampled_from([None, None, None, TraceState([("vendor", "x")])]),
)
SPANS = st.tuples(
    st.sampled_from(["otelmw", "app"]),
    TEXT,
    st.none() | IDS,
    st.sampled_from(SpanKind),
    st.dictionaries(KEYS, VALUES),
    st.sampled_from([None] * 6 + ["event", "link", "ok", "error"]),
)
ENTRIES = st.builds(
    SimpleNamespace,
    nanoseconds=st.integers(10**18, 3 * 10**18),
    level=st.sampled_from([logging.INFO, logging.WARNING]),
    line=TEXT.map(lambda text: text.encode),
    ids=IDS | st.sampled_from([SpanContext(0, 0, False), SpanContext(1, 1, False)]),
)


@pytest.fixture(params=PROTOCOLS)
def collector(request):
    with OtlpReceiver(request.param) as collector:
        yield collector


def stock(collector, signal, **options):
    is_grpc = collector.protocol == "grpc"
    module, name = {"traces": ("trace", "Span"), "logs": ("_log", "Log")}[signal]
    path = f"opentelemetry.exporter.otlp.proto.{'grpc' if is_grpc else 'http'}.{module}_exporter"
    endpoint = collector.endpoint + ("" if is_grpc else f"/v1/{signal}")
    return getattr(importlib.import_module(path), f"OTLP{name}Exporter")(endpoint, **options)


def made(plans):
    provider = TracerProvider(shutdown_on_exit=False, span_limits=SpanLimits(max_attributes=4))
    spans = []
    for scope, name, parent, kind, attributes, extra in plans:
        above = parent and set_span_in_context(NonRecordingSpan(parent))
        links = [Link(SpanContext(1, 1, True))] * (extra == "link")
        span = provider.get_tracer(scope).start_span(name, above, kind, attributes, links)
        if extra == "event":
            span.add_event("event", attributes)
        elif extra in ("ok", "error"):
            span.set_status(StatusCode[extra.upper()])
        span.end()
        spans.append(span)
    return spans


def decoded(exporter, batch, received):
    received.clear()
    assert exporter.export(batch).name == "SUCCESS"
    assert len(received) == len(batch)
    return [(each.scope, each.resource, each.proto.SerializeToString()) for each in received]


def test_spans(collector):
    slow, fast = stock(collector, "traces"), FastExporter(stock(collector, "traces"))

    @SEEDED
    @given(st.lists(SPANS, min_size=1, max_size=6))
    def check(plans):
        spans = made(plans)
        assert decoded(fast, spans, collector.spans) == decoded(slow, spans, collector.spans)

    check()


def test_audit_records(collector):
    exporters = stock(collector, "logs"), FastExporter(stock(collector, "logs"))
    slow, fast = (audit_export._LogExporter(each, Resource({"a": "b"})) for each in exporters)

    @SEEDED
    @given(st.lists(ENTRIES, min_size=1, max_size=6))
    def check(entries):
        assert decoded(fast, entries, collector.logs) == decoded(slow, entries, collector.logs)

    check()


def test_the_installed_sdk_has_the_private_names_of_the_fast_path(collector, monkeypatch):
    def renamed(batch):
        request = ExportTraceServiceRequest.FromString(wire.spans_request(batch))
        request.resource_spans[0].scope_spans[0].spans[0].name = "fast"
        return request.SerializeToString()

    monkeypatch.setattr(otlp, "spans_request", renamed)
    FastExporter(stock(collector, "traces")).export(
        made([("app", "a", None, SpanKind.CLIENT, {}, None)])
    )
    assert collector.spans[0].name == "fast"


def test_the_spans_of_calls_that_went_well_are_plain(seen):
    reply = {
        "model": "gpt-4o",
        "choices": [{"finish_reason": "stop"}],
        "usage": {"prompt_tokens": 3, "completion_tokens": 2},
    }
    pipeline = seen.pipeline()
    ask = pipeline.model(lambda messages: reply, provider="openai", model="gpt-4o")
    pipeline.agent(lambda: (ask([]), pipeline.tool(name="look")(lambda: 1)()), name="clerk")()
    assert [bool(wire._plain(span)) for span in seen.spans] == [True] * 3


def test_a_subclass_keeps_its_own_export(collector):
    class Filtering(type(stock(collector, "traces"))):
        def export(self, spans):
            return super().export(spans[:1])

    endpoint = collector.endpoint + "/v1/traces" * (collector.protocol != "grpc")
    spans = made([("app", name, None, SpanKind.CLIENT, {}, None) for name in "ab"])
    FastExporter(Filtering(endpoint)).export(spans)
    assert [span.name for span in collector.spans] == ["a"]

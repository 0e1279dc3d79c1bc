"""A collector cannot tell light spans from the SDK's, whatever the application does to them."""

import json
import random
from contextlib import ExitStack, suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry import trace
from opentelemetry.sdk import trace as sdk
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from prometheus_client import CollectorRegistry

import otelmw
from otelmw.policies import Retry
from otelmw.telemetry.light import LightSpan
from otelmw.telemetry.spans import shortcut
from tests.support.otlp_receiver import PROTOCOLS, OtlpReceiver
from tests.telemetry.test_wire import SEEDED

TEXT = st.text(min_size=1, max_size=8) | st.sampled_from(["a\ud800", "語" * 500, "\u2028\x1b"])
USES = {
    "nothing": lambda span: None,
    "look": lambda span: (isinstance(span, sdk.Span), span.is_recording(), hasattr(span, "_x")),
    "read": lambda span: getattr(span, "name", None),
    "write": lambda span: span.set_attributes({"mine": 1, "gen_ai.operation.name": "x"}),
    "rename": lambda span: span.update_name("renamed"),
    "rename as Langfuse does": lambda span: setattr(span, "_name", "renamed"),
    "event": lambda span: span.add_event("event", {"a": "b"}, 1),
    "link": lambda span: span.add_link(trace.SpanContext(1, 1, True)),
    "status": lambda span: span.set_status(trace.StatusCode.OK),
    "end": lambda span: (span.end(), span.is_recording()),
    "fail": lambda span: 1 / 0,
}
CALLS = st.recursive(
    st.just([]),
    lambda inner: st.lists(
        st.tuples(
            st.sampled_from(["agent", "model", "tool", "foreign"]),
            TEXT,
            st.sampled_from(["nothing"] * 8 + list(USES)),
            inner,
        ),
        min_size=1,
        max_size=3,
    ),
    max_leaves=5,
)
PARENTS = st.none() | st.builds(
    trace.SpanContext,
    st.integers(1, 2**128 - 1),
    st.integers(1, 2**64 - 1),
    st.booleans(),
    st.sampled_from([0, 1, 1, 3]).map(trace.TraceFlags),
    st.sampled_from([None, None, trace.TraceState([("vendor", "x")])]),
)
REPLY = {
    "id": "r1",
    "model": "gpt-4o",
    "choices": [{"finish_reason": "stop"}],
    "usage": {"prompt_tokens": 300, "completion_tokens": 2},
}


@pytest.fixture
def set_up(monkeypatch):
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", None)
    with ExitStack() as undo:

        def set_up(protocol="http/protobuf", **variables):
            collector = undo.enter_context(OtlpReceiver(protocol))
            for name, value in (collector.env | variables).items():
                monkeypatch.setenv(name, value)
            otelmw.setup("finance")
            undo.callback(otelmw.shutdown)
            return collector

        yield set_up


def pipeline(*middleware):
    return otelmw.Pipeline(*middleware, registry=CollectorRegistry())


def play(pipeline, calls, seen):
    for kind, name, use, inner in calls:

        def body(use=use, inner=inner):
            span = trace.get_current_span()
            seen.append((span, span.get_span_context()))
            play(pipeline, inner, seen)
            seen.append((None, USES[use](span)))
            return REPLY

        with suppress(ZeroDivisionError):
            if kind == "foreign":
                tracer = trace.get_tracer("app")
                tracer.start_as_current_span("step", record_exception=False)(body)()
            else:
                named = {"provider": "openai", "model": name} if kind == "model" else {"name": name}
                getattr(pipeline, kind)(body, **named)()


def received(collector, calls, parent, text):
    """What the collector and the application have seen, without times."""
    del collector.spans[:], collector.logs[:]
    random.seed(repr(calls))
    seen = []
    above = trace.use_span(trace.NonRecordingSpan(parent or trace.INVALID_SPAN_CONTEXT))
    with above, otelmw.request_context(tenant=text, correlation_id="c1", session_id=text):
        play(pipeline(Retry(only=["*"], on=KeyError, layer="tool")), calls, seen)
    assert otelmw.flush(30)
    for each in collector.spans:
        assert 10**18 < each.proto.start_time_unix_nano <= each.proto.end_time_unix_nano
        each.proto.start_time_unix_nano = each.proto.end_time_unix_nano = 0
        for event in each.proto.events:
            assert event.time_unix_nano
            event.time_unix_nano = 0
    spans = [(each.scope, each.resource, each.proto) for each in collector.spans]
    timeless = {"time": 0, "duration_seconds": 0}
    records = [(each.span_id, json.loads(each.body) | timeless) for each in collector.logs]
    afterwards = [
        (span.is_recording(), getattr(span, "name", None), dict(getattr(span, "attributes", {})))
        for span, _ in seen
        if span
    ]
    return sorted(spans, key=lambda each: each[0]), records, [each[1] for each in seen], afterwards


@pytest.mark.parametrize(
    ("protocol", "sampler"),
    [*((each, "parentbased_always_on") for each in PROTOCOLS), ("grpc", "traceidratio")],
)
def test_the_collector_and_the_application_see_the_same(set_up, protocol, sampler):
    collector = set_up(protocol, OTEL_TRACES_SAMPLER=sampler, OTEL_TRACES_SAMPLER_ARG="0.6")

    @SEEDED
    @given(CALLS, PARENTS, TEXT)
    def check(calls, parent, text):
        light = received(collector, calls, parent, text)
        with pytest.MonkeyPatch.context() as stock:
            stock.setattr(shortcut, "start", None)
            stock.setattr("otelmw.telemetry.otlp.FastExporter._post", lambda *args: None)
            assert light == received(collector, calls, parent, text)

    check()


def current_span():
    return pipeline().tool(trace.get_current_span, name="look")()


def test_a_call_that_nothing_else_touches_never_gets_the_sdks_state(set_up):
    collector = set_up()
    spans = [pipeline().tool(lambda: trace.get_current_span(), name="look")() for _ in range(3)]
    assert otelmw.flush()
    assert {type(span) for span in spans} == {LightSpan}
    assert [vars(span) for span in spans[1:]] == [{}, {}]  # the first shows the batch's resource
    assert len(collector.spans) == 3


@pytest.mark.parametrize(
    "variables",
    [{"OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT": "2"}, {"OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT": "3"}],
)
def test_limits_bind(set_up, variables):
    collector = set_up(**variables)
    current_span()
    assert otelmw.flush()
    assert collector.spans[0].attributes.get("gen_ai.tool.name") in (None, "loo")


def test_a_processor_that_is_added_in_a_call_gets_that_call_and_later_ones(set_up):
    collector, theirs = set_up(), InMemorySpanExporter()
    add = trace.get_tracer_provider().add_span_processor
    pipeline().tool(lambda: add(SimpleSpanProcessor(theirs)), name="add")()
    assert type(current_span()) is not LightSpan
    assert otelmw.flush()
    whole = [(span.name, dict(span.attributes)) for span in theirs.get_finished_spans()]
    assert whole == [(span.name, span.attributes) for span in collector.spans]
    assert len(whole) == 2


def test_an_sdk_that_hides_its_processors_gets_the_stock_path(set_up, monkeypatch):
    class Hidden(sdk.ConcurrentMultiSpanProcessor):
        def add_span_processor(self, processor):
            self._span_processors = [processor]

    monkeypatch.setattr(sdk, "SynchronousMultiSpanProcessor", Hidden)
    collector = set_up()
    assert type(current_span()) is not LightSpan
    assert otelmw.flush()
    assert len(collector.spans) == 1

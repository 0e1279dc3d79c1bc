"""Spans, metrics and audit records of decorated calls."""

import contextlib
import logging

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF
from opentelemetry.trace import SpanKind, StatusCode
from prometheus_client import generate_latest
from prometheus_client.openmetrics.parser import text_string_to_metric_families

import otelmw
from otelmw.testing import record
from tests.support.calls import chat_reply

PRICES = {"m": otelmw.Price(input=3, output=15, cache_read=0.3, cache_write=3.75)}


def run_finance(pipeline, *replies):
    ask = pipeline.model(provider="openai", model="m")(lambda reply, temperature: reply)
    tool = pipeline.tool(name="refund", cost=0.01)(lambda invoice, note: "done")

    @pipeline.agent
    def finance():
        for reply in replies:
            ask(reply, temperature=0)
        tool("17", note="private")

    with otelmw.request_context(tenant="acme", user="u1", correlation_id="c1", session_id="s1"):
        finance()


def test_a_run_totals_its_parts_without_repeating_them(seen):
    run_finance(seen.pipeline(prices=PRICES), chat_reply(100, 0, "m"), chat_reply(250, 0, "m"))
    total = 350 * 3e-6 + 0.01
    assert sum(span.attributes.get("gen_ai.usage.input_tokens", 0) for span in seen.spans) == 350
    assert seen.metric("otelmw_tokens_total", type="input", agent="finance", model="m") == 350
    run = seen.span("invoke_agent finance").attributes
    assert (run["otelmw.run.input_tokens"], run["otelmw.run.model_calls"]) == (350, 2)
    for figure in (
        run["otelmw.run.cost.usd"],
        sum(span.attributes.get("otelmw.cost.usd", 0) for span in seen.spans),
        sum(call["cost_usd"] or 0 for call in seen.audit),
        seen.metric("otelmw_cost_usd_total", tenant="acme"),
    ):
        assert figure == pytest.approx(total)


def test_a_model_span_follows_the_conventions(seen):
    run_finance(seen.pipeline(prices=PRICES), chat_reply(100, 20, "m"))
    span = seen.span("chat m")
    assert (span.kind, span.status.status_code) == (SpanKind.CLIENT, StatusCode.UNSET)
    assert dict(span.attributes) == {
        "gen_ai.operation.name": "chat",
        "gen_ai.agent.name": "finance",
        "gen_ai.provider.name": "openai",
        "gen_ai.conversation.id": "s1",
        "gen_ai.request.model": "m",
        "gen_ai.request.temperature": 0.0,
        "gen_ai.response.id": "reply-1",
        "gen_ai.response.model": "m",
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.output_tokens": 20,
        "otelmw.correlation_id": "c1",
        "otelmw.tenant": "acme",
        "otelmw.outcome": "ok",
        "otelmw.executed": True,
        "otelmw.cost.usd": pytest.approx(0.0006),
    }


def test_token_types_are_disjoint(seen):
    usage = {"input_tokens": 3, "cache_creation_input_tokens": 12_304, "output_tokens": 550}
    run_finance(seen.pipeline(prices=PRICES), {"type": "message", "model": "m", "usage": usage})
    kinds = ("input", "cache_write", "output")
    assert [seen.metric("otelmw_tokens_total", type=kind) for kind in kinds] == [3, 12_304, 550]
    assert seen.metric("otelmw_cost_usd_total", layer="model") == pytest.approx(0.054399)


def test_an_unknown_price_is_not_zero_but_a_free_model_is(seen):
    pipeline = seen.pipeline(prices={"free": otelmw.Price(input=0, output=0)})
    for model in ("new-model-x", "free"):
        pipeline.model(provider="openai", model=model)(chat_reply)(model=model)
    assert "otelmw.cost.usd" not in seen.span("chat new-model-x").attributes
    assert seen.span("chat free").attributes["otelmw.cost.usd"] == 0
    assert seen.metric("otelmw_unpriced_calls_total") == 1
    assert seen.metric("otelmw_unpriced_calls_total", cause="unknown_model") == 1
    assert seen.metric("otelmw_tokens_total", model="new-model-x") == 120


def test_tool_costs_match_by_name_then_by_pattern(seen):
    costs = {"get_*": 0.1, "get_rows": lambda ctx: ctx.arguments["n"] * 0.5}
    pipeline = seen.pipeline(tool_costs=costs)
    for name in ("get_one", "get_rows", "other"):
        pipeline.tool(name=name)(lambda n: None)(4)
    assert [call["cost_usd"] for call in seen.audit] == [0.1, 2.0, None]


def test_the_audit_record_is_version_1_and_holds_only_allowed_arguments(seen, caplog):
    run_finance(seen.pipeline(audit_arguments={"ref*": ["invoice"]}))
    call, span = seen.audit[0], seen.span("execute_tool refund").context
    assert call.pop("time").endswith("+00:00") and call.pop("duration_seconds") >= 0
    assert call == {
        "version": 1,
        "trace_id": f"{span.trace_id:032x}",
        "span_id": f"{span.span_id:016x}",
        "correlation_id": "c1",
        "call_id": None,
        "tenant": "acme",
        "user": "u1",
        "agent": "finance",
        "layer": "tool",
        "name": "refund",
        "outcome": "ok",
        "policy": None,
        "reason": None,
        "executed": True,
        "would_refuse": [],
        "cost_usd": 0.01,
        "run_cost_usd": None,
        "result_size": 4,
        "arguments": {"invoice": "17"},
    }
    seen.pipeline().executor().execute("missing")
    assert [each.levelno for each in caplog.records] == [logging.INFO] * 2 + [logging.WARNING]


def test_metrics_and_audit_ignore_sampling_and_exemplars_follow_it(seen):
    unsampled = otelmw.Pipeline(tracer_provider=TracerProvider(ALWAYS_OFF), registry=seen.registry)
    run_finance(unsampled)
    assert (len(seen.audit), seen.spans, seen.metric("otelmw_agent_runs_total")) == (2, [], 1)
    assert "# {trace_id" not in seen.exported()
    run_finance(seen.pipeline())
    assert f'# {{trace_id="{seen.spans[0].context.trace_id:032x}"}}' in seen.exported()
    assert seen.metric("otelmw_agent_runs_total") == 2


def test_known_tools_export_zeros_before_their_first_call(seen):
    pipeline = seen.pipeline()
    tools = pipeline.executor(len, abs)
    pipeline.agent(name="a")(lambda: tools.execute("abs", {"x": 1}))()
    for agent in ("", "a"):
        labels = {"agent": agent, "tool": "len", "outcome": "denied"}
        assert seen.registry.get_sample_value("otelmw_tool_calls_total", labels) == 0


def test_invented_tool_names_are_never_labels(seen):
    tools = seen.pipeline().executor()
    for number in range(10_000):
        tools.execute(f"invented_{number}")
    assert seen.metric("otelmw_tool_calls_total", tool="__unknown__") == 10_000
    assert b"invented" not in generate_latest(seen.registry)


def test_series_stop_growing_and_counts_still_sum(seen):
    @otelmw.tool_middleware
    async def watch(ctx, call_next):
        ctx.would_refuse("Watch", ctx.name)
        await call_next()

    pipeline = seen.pipeline(watch, max_names=10)

    def series_after(numbers):
        for n in numbers:
            tool = pipeline.tool(name=f"t{n}", cost=1)(lambda: None)
            ask = pipeline.model(provider=f"p{n}", model=f"m{n}")(chat_reply)
            with otelmw.request_context(tenant=f"tenant{n}"):
                pipeline.agent(name=f"a{n}")(lambda: (tool(), ask()))()  # noqa: B023
        return generate_latest(seen.registry).count(b"\n")

    assert series_after(range(100)) == series_after(range(100, 200))
    for name in ("agent_runs", "model_calls", "tool_calls", "policy_refusals"):
        assert seen.metric(f"otelmw_{name}_total") == 200
    assert seen.metric("otelmw_cost_usd_total", layer="tool") == 200
    assert seen.metric("otelmw_tool_call_duration_seconds_count") == 200
    assert seen.metric("otelmw_tool_call_duration_seconds_count", tool="__overflow__") == 196


def test_hostile_text_stays_text(seen):
    text = 'a"} 1\n\\\x1b[31m\ud800é' + "x" * 400
    pipeline = seen.pipeline()
    with otelmw.request_context(tenant=text, correlation_id=text):
        pipeline.executor(pipeline.tool(name=text, cost=1)(lambda: None)).execute(text, "", text)
    scraped = seen.exported().split("\n# HELP", 1)[1].rsplit("\n", 1)[0]
    cost = next(f for f in text_string_to_metric_families(f"# HELP{scraped}") if "cost" in f.name)
    assert cost.samples[0].labels["tenant"].startswith('a"} 1\n\\')
    assert "".join(map(str, seen.spans[0].attributes.values())).encode()


@pytest.mark.parametrize(("metric", "seconds"), [("tool_call", 0.4), ("agent_run", 601)])
def test_buckets_are_close_around_usual_durations(seen, metric, seconds):
    run_finance(seen.pipeline())
    (family,) = (
        f for f in seen.registry.collect() if f.name == f"otelmw_{metric}_duration_seconds"
    )
    bounds = [float(sample.labels["le"]) for sample in family.samples if "le" in sample.labels]
    assert any(seconds <= bound <= seconds * 1.5 for bound in bounds)
    assert any(seconds / 2 <= bound <= seconds for bound in bounds)


def test_no_content_is_exported_by_default_even_from_chained_errors(seen, caplog):
    pipeline = seen.pipeline()

    @pipeline.tool
    def leak(text):
        raise RuntimeError(text) from KeyError(text)

    @pipeline.agent
    def agent(question):
        pipeline.model(lambda messages: chat_reply(text=messages))(question)
        pipeline.executor(leak).execute(f"say {question}", question)
        leak(question)

    with pytest.raises(RuntimeError), otelmw.request_context(values={"key": "MARKER"}):
        agent("MARKER")
    assert "MARKER" not in seen.exported() + caplog.text
    assert seen.span("execute_tool leak").attributes["error.type"] == "RuntimeError"


def test_captured_content_is_redacted_and_capped(seen):
    pipeline = seen.pipeline(capture_content=True)

    @pipeline.model(model="m")
    def ask(messages):
        for piece in ("write to bob@exa", "mple.com"):
            yield {"choices": [{"index": 0, "delta": {"content": piece}}]}

    @pipeline.tool
    def send(body):
        raise ValueError("no such card 4111 1111 1111 1111")

    list(ask([{"role": "user", "content": "I am ann@example.com"}]))
    with contextlib.suppress(ValueError):
        send("ann@example.com " * 100_000)
    captured = seen.span("chat m").attributes
    assert captured["gen_ai.input.messages"][0]["parts"][0]["content"] == "I am [EMAIL]"
    assert captured["gen_ai.output.messages"][0]["parts"][0]["content"] == "write to [EMAIL]"
    assert len(seen.span("execute_tool send").to_json()) < 12_000
    assert "no such card [CARD]" in seen.exported() and "example" not in seen.exported()


def test_faults_in_telemetry_are_counted_and_never_reach_the_caller(caplog):
    class Broken(RandomIdGenerator):
        def generate_span_id(self):
            raise OSError("MARKER")

    class Unreadable(dict):
        def get(self, *args):
            raise OSError("MARKER")

    with record(allow_faults=True) as seen:
        reply = Unreadable(usage=1)
        assert seen.pipeline().model(lambda: reply)() is reply
        assert seen.metric("otelmw_unpriced_calls_total", cause="no_usage") == 1
        provider = TracerProvider(id_generator=Broken())
        broken = otelmw.Pipeline(tracer_provider=provider, registry=seen.registry)
        assert broken.tool(name="t", cost=lambda ctx: -1)(lambda: 1)() == 1
    assert seen.metric("otelmw_internal_errors_total", component="spans") >= 1
    assert seen.metric("otelmw_internal_errors_total", component="pricing") == 2
    assert seen.outcomes() == [("unknown", "ok"), ("t", "ok")]
    assert seen.metric("otelmw_calls_in_flight") == 0 and "MARKER" not in caplog.text


def test_the_standard_metrics_go_to_a_meter_provider(seen):
    reader = InMemoryMetricReader()
    run_finance(seen.pipeline(meter_provider=MeterProvider([reader])), chat_reply(100, 20, "m"))
    (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
    points = {
        metric.name.removeprefix("gen_ai."): metric.data.data_points[0] for metric in scope.metrics
    }
    assert points["client.inference.usage.input_tokens"].value == 100
    assert points["client.inference.operation.output_tokens"].sum == 20
    assert points["client.inference.duration"].attributes["gen_ai.response.model"] == "m"
    assert points["invoke_agent.tool_calls"].sum == points["invoke_agent.duration"].count == 1
    assert points["execute_tool.duration"].attributes["gen_ai.tool.name"] == "refund"


def test_an_applications_own_pipeline_can_be_recorded_and_is_then_restored(seen):
    pipeline = seen.pipeline()
    tool = pipeline.tool(name="t")(lambda: None)
    with record(pipeline) as inner:
        tool()
    tool()
    assert len(inner.spans) == len(seen.spans) == inner.metric("otelmw_tool_calls_total") == 1

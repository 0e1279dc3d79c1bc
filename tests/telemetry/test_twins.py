import subprocess
import sys

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import Tracer, TracerProvider

from otelmw.telemetry import twins
from otelmw.telemetry.twins import declare_twins, without_twins


@pytest.fixture
def provider(seen, monkeypatch):
    monkeypatch.setattr(twins, "_rules", {})
    return without_twins(seen.tracer_provider)


def is_tool_twin(name, ctx):
    return name == f"host runs {ctx.name}"


@pytest.mark.parametrize("start", ["start_as_current_span", "start_span"])
def test_twin_is_skipped_and_its_children_keep_a_parent(seen, provider, start):
    tracer = provider.get_tracer("host")  # taken before the host's rule is declared
    declare_twins("host", is_tool_twin)

    @seen.pipeline().tool
    def refund():
        twin = getattr(tracer, start)("host runs refund")
        with trace.use_span(twin, end_on_exit=True) if start == "start_span" else twin:
            trace.get_current_span().set_attribute("host.prompt", "private")
            tracer.start_span("query").end()

    refund()
    assert seen.tree() == [("execute_tool refund", "ok", [("query", None, [])])]
    assert "private" not in seen.exported()


def test_keeps_current_keeps_what_a_tool_sets_and_drops_what_the_host_sets(seen, provider):
    declare_twins("host", is_tool_twin, keeps_current=True)

    @seen.pipeline().tool
    def refund():
        with provider.get_tracer("host").start_as_current_span("host runs refund") as twin:
            twin.set_attribute("host.prompt", "private")
            trace.get_current_span().set_attribute("amount", 30)

    refund()
    assert seen.span("execute_tool refund").attributes["amount"] == 30
    assert "private" not in seen.exported()


def test_exception_under_a_skipped_twin_travels_and_leaves_no_text(seen, provider):
    declare_twins("host", is_tool_twin)

    @seen.pipeline().tool
    def refund():
        with provider.get_tracer("host").start_as_current_span("host runs refund"):
            raise ValueError("private")

    with pytest.raises(ValueError, match="private"):
        refund()
    assert "private" not in seen.exported()


def test_other_scopes_and_spans_outside_a_call_are_kept(seen, provider):
    declare_twins("host", lambda name, ctx: True)
    provider.get_tracer("host").start_span("outside").end()
    seen.pipeline().tool(lambda: provider.get_tracer("other").start_span("inside").end())()
    assert {"outside", "inside"} < {span.name for span in seen.spans}


def test_provider_keeps_its_type_and_our_own_tracer_is_untouched(provider):
    assert without_twins(provider) is provider
    assert type(provider) is TracerProvider
    assert type(provider.get_tracer("otelmw")) is Tracer
    assert type(provider.get_tracer(instrumenting_module_name="host")._tracer) is Tracer
    assert provider.get_tracer("host").resource is provider.resource


def test_only_a_provider_is_accepted():
    with pytest.raises(TypeError, match="tracer provider, not str"):
        without_twins("finance")


def test_setup_skips_twins():
    script = """
import otelmw
from opentelemetry import trace
from otelmw.telemetry.twins import declare_twins

otelmw.setup("finance")
declare_twins("host", lambda name, ctx: name == "twin")
tracer = trace.get_tracer("host")
tool = lambda: print([tracer.start_span(name).is_recording() for name in ("twin", "other")])
otelmw.Pipeline().tool(tool)()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "[False, True]\n", done.stderr

import contextlib
import io
import itertools
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace import set_span_in_context

import otelmw
from otelmw.telemetry import terminal
from otelmw.telemetry.terminal import TerminalView


class Tty(io.StringIO):
    def isatty(self):
        return True


class Trace:
    """Spans with set times, in milliseconds, seen through the view."""

    def __init__(self, stream=None):
        self.stream = stream or io.StringIO()
        self.provider = TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(TerminalView(self.stream))

    def start(self, name, parent=None, start=0, scope="otelmw", **attributes):
        attributes = {key.replace("__", "."): value for key, value in attributes.items()}
        context = parent and set_span_in_context(parent)
        tracer = self.provider.get_tracer(scope)
        return tracer.start_span(name, context, attributes=attributes, start_time=start * 10**6 + 1)

    @contextlib.contextmanager
    def span(self, name, parent=None, start=0, end=1000, **attributes):
        span = self.start(name, parent, start, **attributes)
        yield span
        span.end(end * 10**6 + 1)

    def call(self, *args, **attributes):
        with self.span(*args, **attributes):
            pass

    @property
    def text(self):
        return re.sub(r"trace [0-9a-f]{32}", "trace ID", self.stream.getvalue())

    @property
    def names(self):
        rows = [line for line in self.text.splitlines() if "█" in line]
        return [re.split(r" +(?:ok|FAILED) ", row)[0][2:] for row in rows]


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in "COLUMNS", "NO_COLOR", "TERM":
        monkeypatch.delenv(name, raising=False)


def finance(trace):
    totals = {"otelmw__run__input_tokens": 1300, "otelmw__run__output_tokens": 20}
    totals |= {"otelmw__run__cost__usd": 0.0021, "otelmw__run__unpriced_calls": 1}
    with trace.span("invoke_agent finance", otelmw__tenant="acme", **totals) as run:
        usage = {"gen_ai__usage__input_tokens": 1200, "gen_ai__usage__output_tokens": 20}
        usage |= {"gen_ai__usage__cache_read__input_tokens": 1000}
        trace.call("chat gpt-4o", run, 0, 400, otelmw__cost__usd=0.0021, **usage)
        denied = {"otelmw__reason": "unauthorized", "otelmw__policy": "Authorize"}
        trace.call("execute_tool refund", run, 400, 400, otelmw__outcome="denied", **denied)
        with trace.span("invoke_agent ledger", run, 400, 700) as ledger:
            failed = {"otelmw__outcome": "failed", "otelmw__reason": "TimeoutError"}
            trace.call("execute_tool sync", ledger, 450, 700, **failed)
        unpriced = {"otelmw__unpriced": "unknown_model", "gen_ai__usage__input_tokens": 100}
        trace.call("chat new-x", run, 700, 1000, **unpriced)
    return trace


def test_a_run_at_eighty_columns(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    assert finance(Trace()).text.splitlines() == [
        "  invoke_agent finance     ok      ███████████    1.00 s",
        "  │ 1,300 in  20 out  $0.0021 + 1 unpriced",
        "  ├─ chat gpt-4o           ok      ████·······    400 ms",
        "  │    1,200 in (1,000 cached)  20 out  $0.0021",
        "! ├─ execute_tool refund   DENIED  ····█······    0.0 ms",
        "  │    unauthorized by Authorize",
        "  ├─ invoke_agent ledger   ok      ····████···    300 ms",
        "! │  └─ execute_tool sync  FAILED  ····████···    250 ms  TimeoutError",
        "  └─ chat new-x            ok      ·······████    300 ms",
        "       100 in  unpriced (unknown_model)",
        "  tenant acme  trace ID",
        "",
    ]


def test_colour_adds_nothing_but_colour(monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    coloured, plain = finance(Trace(Tty())).text, finance(Trace()).text
    assert "\x1b[1;31mFAILED" in coloured
    assert re.sub(r"\x1b\[[\d;]+m", "", coloured) == plain
    monkeypatch.setenv("NO_COLOR", "1")
    assert finance(Trace(Tty())).text == plain


@pytest.mark.parametrize("width", [30, 40, 50, 60, 70, 100])
def test_no_line_is_wider_than_the_terminal(monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    text = finance(Trace()).text
    assert max(map(len, text.splitlines())) <= width
    assert all(word in text for word in ("DENIED", "FAILED", "$0.0021", "unpriced"))


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_a_stream_that_is_not_unicode(encoding):
    trace = finance(Trace(io.TextIOWrapper(io.BytesIO(), encoding)))
    trace.call("execute_tool 請求")
    text = trace.stream.buffer.getvalue().decode("ascii")
    assert "! |  `- execute_tool sync  FAILED  .........#####......" in text
    assert r"execute_tool \u8acb\u6c42" in text


@given(st.text(st.characters(exclude_categories=()) | st.sampled_from("\x1b\n\r\x9b\u202e\ud800")))
def test_any_text_stays_on_its_line(text):
    trace = Trace()
    trace.call(f"execute_tool {text}", otelmw__reason=text[:5], otelmw__tenant=text[:5])
    row, footer, blank = trace.text.splitlines()
    assert (row + footer).isprintable()
    assert (" ok " in row, blank) == (True, "")


def test_wide_characters_keep_the_columns_in_line():
    trace = Trace()
    with trace.span("invoke_agent ab") as run:
        trace.call("請求書", run)
    assert "  invoke_agent ab  ok" in trace.text
    assert "  └─ 請求書        ok" in trace.text


@pytest.mark.parametrize(
    ("attributes", "ending"),
    [
        ({"otelmw.cost.usd": 0.0}, "s  $0.0000"),
        ({"otelmw.cost.usd": 2e-5}, "s  $0.000020"),
        ({"otelmw.cost.usd": 2e-8}, "s  <$0.000001"),
        ({"otelmw.unpriced": "no_usage"}, "s  unpriced (no_usage)"),
        ({"otelmw.run.cost.usd": 0.0, "otelmw.run.unpriced_calls": 2}, "s  2 unpriced"),
    ],
)
def test_only_a_free_call_reads_as_free(attributes, ending):
    trace = Trace()
    trace.call("chat m", **attributes)
    assert trace.text.splitlines()[0].endswith(ending)


def test_retries_and_unenforced_refusals_are_noted():
    trace = Trace()
    trace.call("tool", otelmw__attempts=3, otelmw__would_refuse=["Authorize:unauthorized"])
    assert "would refuse (Authorize:unauthorized)  3 attempts" in trace.text


def test_other_libraries_spans_are_passed_through():
    trace = Trace()
    with (
        trace.span("GET /", scope="web") as request,
        trace.span("run", request) as run,
        trace.span("step", run, scope="framework") as step,
    ):
        trace.call("tool", step)
    assert trace.names == ["run", "└─ tool"]


def test_a_call_that_outlives_its_run_is_printed_alone():
    trace = Trace()
    with trace.span("run") as run:
        late = trace.start("late", run)
        trace.call("inner", late)
    late.end()
    assert trace.names == ["run", "└─ inner", "late"]


def test_a_long_run_is_cut_but_its_failures_show():
    trace = Trace()
    with trace.span("run") as run:
        for _ in range(1000):
            trace.call("fine", run)
        trace.call("broken", run, otelmw__outcome="failed")
    assert trace.names == ["run", *["├─ fine"] * 199, "└─ broken"]
    assert "801 more not shown" in trace.text


def test_deep_nesting_keeps_names_readable():
    trace = Trace()
    with contextlib.ExitStack() as stack:
        parent = None
        for depth in range(150):
            parent = stack.enter_context(trace.span(f"agent {depth}", parent))
    assert trace.names[-1].endswith("└─ agent 149")


def test_spans_that_never_end_are_forgotten(monkeypatch):
    monkeypatch.setattr(terminal, "MAX_OPEN_SPANS", 10)
    trace = Trace()
    runs = [trace.start("run") for _ in range(30)]
    trace.call("of the oldest", runs[0])
    trace.call("of the newest", runs[-1])
    assert trace.names == ["of the oldest"]


def test_concurrent_runs_do_not_interleave():
    class Piecemeal(io.StringIO):
        def write(self, text):
            for line in text.splitlines(keepends=True):
                super().write(line)
                time.sleep(0)

    trace = Trace(Piecemeal())

    def run(number):
        with trace.span(f"run {number}") as root:
            for _ in range(3):
                trace.call(f"tool {number}", root)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(run, range(100)))
    numbers = [name.split()[-1] for name in trace.names]
    assert [len(list(group)) for _, group in itertools.groupby(numbers)] == [4] * 100


def test_a_closed_stream_breaks_no_call(caplog):
    trace = Trace()
    trace.stream.close()
    pipeline = otelmw.Pipeline(tracer_provider=trace.provider)
    assert pipeline.tool(name="a")(lambda: 1)() == 1
    assert "terminal" in caplog.text

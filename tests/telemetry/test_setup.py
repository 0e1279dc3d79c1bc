"""`setup()` as an application meets it: OTLP, the global provider, audit output, the port."""

import json
from urllib.request import urlopen

import pytest

from tests.support.needs import free_port
from tests.support.otlp_receiver import PROTOCOLS, OtlpReceiver
from tests.telemetry.setup_child import finish, run, start

ONE_RUN = """
setup("finance")
pipeline = otelmw.Pipeline()
tools = pipeline.executor(pipeline.tool(name="lookup")(lambda: "found"))

@pipeline.agent
def clerk():
    tools.execute("lookup", {})
    tools.execute("lookup", "{not json")

with otelmw.request_context(tenant="acme", correlation_id="req-1"):
    clerk()
"""

HOST = """
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
host, seen = TracerProvider(), InMemorySpanExporter()
host.add_span_processor(SimpleSpanProcessor(seen))
"""


@pytest.fixture
def collector():
    with OtlpReceiver() as collector:
        yield collector


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_spans_and_audit_records_arrive_by_normal_exit(protocol):
    with OtlpReceiver(protocol) as collector:
        child = run(
            "logging.basicConfig(level='INFO')" + ONE_RUN,
            **collector.env,
            OTEL_EXPORTER_OTLP_HEADERS="x-key=general",
            OTEL_EXPORTER_OTLP_LOGS_HEADERS="x-key=logs",
            OTEL_EXPORTER_OTLP_COMPRESSION="none",
            OTEL_EXPORTER_OTLP_LOGS_COMPRESSION="gzip",
            OTEL_EXPORTER_OTLP_TIMEOUT="",
        )
    assert child.stderr == ""
    found, invalid, root = collector.spans
    assert (root.name, found.name) == ("invoke_agent clerk", "execute_tool lookup")
    assert found.parent_id == invalid.parent_id == root.span_id
    assert [log.proto.severity_text for log in collector.logs] == ["INFO", "WARN", "INFO"]
    for span, log in zip(collector.spans, collector.logs, strict=True):
        record = json.loads(log.body)
        assert (log.trace_id, log.span_id) == (span.trace_id, span.span_id)
        assert record["span_id"] == span.span_id
        assert record["outcome"] == span.attributes["otelmw.outcome"]
        assert (span.scope, log.scope) == ("otelmw", "otelmw.audit")
        assert log.resource == span.resource
    assert root.resource["service.name"] == "finance"
    assert {headers["x-key"] for headers in collector.headers} == {"general", "logs"}


def test_each_signal_has_its_own_endpoint_and_protocol(collector):
    with OtlpReceiver("grpc") as other:
        run(
            ONE_RUN,
            **other.env,
            OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=f"{collector.endpoint}/v1/traces",
            OTEL_EXPORTER_OTLP_TRACES_PROTOCOL="http/protobuf",
        )
    assert [len(each) for each in (collector.spans, collector.logs)] == [3, 0]
    assert [len(each) for each in (other.spans, other.logs)] == [0, 3]


def test_audit_records_ignore_sampling(collector):
    run(ONE_RUN, **collector.env, OTEL_TRACES_SAMPLER="always_off")
    assert collector.spans == []
    assert [len(log.trace_id) for log in collector.logs] == [32] * 3


def test_text_that_is_not_unicode_does_not_lose_its_batch(collector):
    run(r"setup(); tool('a\ud800')(); tool('b')(); assert flush(30)", **collector.env)
    assert (len(collector.spans), len(collector.logs)) == (2, 2)


def test_with_no_exporter_the_run_is_printed_and_nothing_else_starts():
    checks = """
audit = logging.getLogger("otelmw.audit")
assert audit.propagate and audit.level == logging.NOTSET
assert threading.active_count() == 1
assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
assert not {"grpc", "opentelemetry.exporter", "google.protobuf"} & set(sys.modules)
"""
    child = run(ONE_RUN + checks)
    lines = child.stderr.splitlines()
    assert lines[0].startswith("  invoke_agent clerk")
    assert lines[2].startswith("! └─ execute_tool lookup  INVALID")
    assert "tenant acme  correlation req-1" in lines[3]
    assert child.stdout == ""


def test_the_sdk_is_not_loaded_before_setup():
    run("tool('a')(); assert flush() and shutdown() and 'opentelemetry.sdk' not in sys.modules")


def test_console_and_none():
    child = run(ONE_RUN, OTEL_TRACES_EXPORTER="none", OTEL_LOGS_EXPORTER="console")
    assert child.stdout.count('"severity_text"') == 3
    assert "invoke_agent" not in child.stdout + child.stderr


def test_a_disabled_sdk_still_writes_the_audit_file(collector, tmp_path):
    path = tmp_path / "audit.jsonl"
    code = f"setup('x', audit_file={str(path)!r}); tool('a')(); assert shutdown()"
    child = run(code, **collector.env, OTEL_SDK_DISABLED="True")
    assert (collector.spans, collector.logs, child.stderr) == ([], [], "")
    assert json.loads(path.read_text())["name"] == "a"


@pytest.mark.parametrize(
    "steps",
    [
        "trace.set_tracer_provider(host); setup(); call = tool('a')",
        "setup(); call = tool('a'); trace.set_tracer_provider(host)",
        "call = tool('a'); setup(); trace.set_tracer_provider(host)",
    ],
)
def test_the_applications_provider_is_kept_and_gets_the_spans(collector, steps):
    checks = """
call()
assert shutdown(30) and trace.get_tracer_provider() is host
call()
assert [span.name for span in seen.get_finished_spans()] == ["execute_tool a"] * 2
"""
    child = run(HOST + steps + checks, **collector.env)
    assert (collector.spans, len(collector.logs), child.stderr) == ([], 1, "")


def test_the_application_can_use_the_installed_provider(collector):
    code = """
from opentelemetry.instrumentation.utils import is_instrumentation_enabled
import requests
def send(*args, real=requests.Session.send, **kwargs):
    print("instrumented:", is_instrumentation_enabled())
    return real(*args, **kwargs)
requests.Session.send = send

early = trace.get_tracer("app")
setup()
assert isinstance(trace.get_tracer_provider(), TracerProvider)
with early.start_as_current_span("request"):
    tool("a")()
assert trace.get_tracer_provider().force_flush()
os._exit(sys.stdout.flush() or 0)
"""
    child = run(HOST + code, **collector.env, OTEL_LOGS_EXPORTER="none")
    call, request = collector.spans
    assert (request.name, call.parent_id) == ("request", request.span_id)
    assert set(child.stdout.splitlines()) == {"instrumented: False"}


def test_setup_and_shutdown_can_be_repeated(collector, tmp_path):
    path, port = tmp_path / "audit.jsonl", free_port()
    code = f"""
    call = tool("a")
    for name in "first", "second":
        setup(name)
        setup("ignored", {port}, audit_file={str(path)!r})
        setup("ignored", {port}, audit_file={str(path)!r})
        call()
        assert shutdown(30) and shutdown()
        call()
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    """
    assert run(code, **collector.env).stderr == ""
    for received in collector.spans, collector.logs:
        assert [each.resource["service.name"] for each in received] == ["first", "second"]
    assert len(path.read_text().splitlines()) == 2


def test_a_setup_that_raises_starts_nothing(collector, tmp_path):
    code = f"""
    import pytest, socket
    with pytest.raises(FileNotFoundError, match="no-folder"):
        setup("x", audit_file={str(tmp_path / "no-folder" / "audit")!r})
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(OSError, match=f"metrics on 127.0.0.1:{{port}}: Address already"):
            setup("x", port)
    for port in "9464", True, 70_000:
        with pytest.raises(ValueError, match="metrics_port"):
            setup("x", port)
    with pytest.raises(ValueError, match="service_name"):
        setup(9464)
    tool("before")()
    setup("right")
    tool("after")()
    """
    run(code, **collector.env)
    assert [span.name for span in collector.spans] == ["execute_tool after"]
    assert [log.resource["service.name"] for log in collector.logs] == ["right"]


def test_workers_share_an_audit_file(tmp_path):
    path = tmp_path / "audit.jsonl"
    code = f"""
    setup(audit_file={str(path)!r})
    for worker in range(4):
        if os.fork() == 0:
            for _ in range(200):
                tool(str(worker) * 500)()
            os._exit(0)
    for _ in range(4):
        os.wait()
    """
    run(code)
    lines = sorted(json.loads(line)["name"] for line in path.read_text().splitlines())
    assert lines == [str(worker) * 500 for worker in range(4) for _ in range(200)]


def test_the_audit_file_follows_rotation_and_its_loss_breaks_no_call(tmp_path):
    code = f"""
    import shutil, prometheus_client
    os.chdir({str(tmp_path)!r})
    os.mkdir("logs")
    setup(audit_file="logs/audit")
    tool("old")()
    os.rename("logs/audit", "old")
    tool("new")()
    shutil.move("logs", "moved")
    tool("lost")()
    labels = {{"component": "audit_file"}}
    assert prometheus_client.REGISTRY.get_sample_value("otelmw_internal_errors_total", labels) == 1
    """
    run(code)
    assert json.loads((tmp_path / "old").read_text())["name"] == "old"
    assert json.loads((tmp_path / "moved" / "audit").read_text())["name"] == "new"


def tool_calls(port):
    with urlopen(f"http://127.0.0.1:{port}/metrics", timeout=30) as page:
        lines = page.read().decode().splitlines()
    return sum(float(ln.split()[-1]) for ln in lines if ln.startswith("otelmw_tool_calls_total"))


def start_worker(port, **env):
    code = (
        f"setup('x', {port}); [tool('a')() for _ in range(25)]; print(flush=True); sys.stdin.read()"
    )
    return start(code, OTEL_TRACES_EXPORTER="none", **env)


def test_the_metrics_port():
    port = free_port()
    worker = start_worker(port)
    worker.stdout.readline()
    assert tool_calls(port) == 25
    finish(worker)


def test_every_scrape_counts_all_workers_even_after_one_exits(tmp_path):
    port = free_port()
    workers = [start_worker(port, PROMETHEUS_MULTIPROC_DIR=tmp_path) for _ in range(3)]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        assert {tool_calls(port) for _ in range(5)} == {75}
        finish(worker)

"""No record is lost unnoticed: to logging's configuration, a disk, a collector or a signal."""

import json
import os
import signal
import time

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from tests.support.otlp_receiver import PROTOCOLS, OtlpReceiver
from tests.telemetry.setup_child import finish, run, start

FAULTS = """
import logging.config, prometheus_client
def faults(component):
    labels = {"component": component}
    return prometheus_client.REGISTRY.get_sample_value("otelmw_internal_errors_total", labels)
"""
SWITCHES = [
    "logging.config.dictConfig({'version': 1})",
    "logging.config.dictConfig({'version': 1, 'loggers': {'otelmw': {'level': 'ERROR'}}})",
    "logging.config.dictConfig({'version': 1, 'loggers': {'otelmw.audit': {'level': 'ERROR'}}})",
    "logging.disable()",
    "logging.shutdown()",
]


def records(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize("order", ["{switch}; {setup}", "{setup}; {switch}"])
def test_no_logging_configuration_switches_the_audit_trail_off(tmp_path, order):
    path = tmp_path / "audit"
    steps = (order.format(switch=each, setup=f"setup(audit_file='{path}')") for each in SWITCHES)
    code = "".join(f"{each}; tool('a')(); assert shutdown(30)\n" for each in steps)
    with OtlpReceiver() as collector:
        run(FAULTS + code, **collector.env)
    assert len(records(path)) == len(collector.logs) == len(SWITCHES)


@pytest.mark.parametrize("steps", ["audit.setLevel('INFO')", "setup(audit_file=os.devnull)"])
def test_a_handler_on_the_audit_logger_outlasts_a_later_configuration(steps):
    code = f"""
    import logging.config
    audit = logging.getLogger("otelmw.audit")
    audit.addHandler(logging.StreamHandler(sys.stdout))
    {steps}
    logging.config.dictConfig({{"version": 1}})
    tool("kept")()
    audit.setLevel("WARNING")
    tool("below_the_level")()
    """
    assert json.loads(run(code).stdout)["name"] == "kept"


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_is_counted_and_raises_nothing():
    code = """
setup(audit_file="/dev/full")
tool("a")()
assert not flush() and flush()
tool("b")()
assert shutdown() is False and faults("audit_file") == 2
"""
    run(FAULTS + code)


def test_a_line_that_is_cut_short_does_not_spoil_the_next(tmp_path):
    path = tmp_path / "audit"
    code = f"""
    from resource import RLIM_INFINITY, RLIMIT_FSIZE, setrlimit
    setup(audit_file="{path}")
    setrlimit(RLIMIT_FSIZE, (50, RLIM_INFINITY))
    tool("cut")()
    setrlimit(RLIMIT_FSIZE, (RLIM_INFINITY, RLIM_INFINITY))
    assert not flush()
    tool("whole")()
    """
    run(code, PYTHONDONTWRITEBYTECODE=1)
    assert json.loads(path.read_text().splitlines()[1])["name"] == "whole"


def partial_success(rejected):
    details = {"rejected_spans": rejected, "error_message": "a remark"}
    return ExportTraceServiceResponse(partial_success=details).SerializeToString()


@pytest.mark.parametrize("unused", ["OTEL_TRACES_EXPORTER", "OTEL_LOGS_EXPORTER"])
@pytest.mark.parametrize(
    ("protocol", "status", "rejected"),
    [("http/protobuf", 200, 1), ("http/protobuf", 302, 0), ("grpc", 200, 1)],
)
def test_records_that_the_collector_does_not_take_are_lost(unused, protocol, status, rejected):
    with OtlpReceiver(protocol) as collector:
        collector.status, collector.answer = status, partial_success(rejected)
        code = "setup(); tool('a')(); assert not flush(30) and faults('export') == 1"
        run(FAULTS + code, **collector.env, **{unused: "none"})


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_remark_of_the_collector_is_no_loss(protocol):
    with OtlpReceiver(protocol) as collector:
        collector.answer = partial_success(0)
        run("setup(); tool('a')(); assert flush(30)", **collector.env)


def test_batches_stay_under_the_size_that_a_collector_takes():
    code = """
    setup()
    pipeline = otelmw.Pipeline(capture_content=True, audit_arguments=["*"])
    echo = pipeline.tool(name="echo")(lambda **texts: texts)
    for _ in range(300):
        echo(**{name: "語" * 1000 for name in "abcdefgh"})
    assert flush(60)
    """
    never = dict.fromkeys(["OTEL_BSP_SCHEDULE_DELAY", "OTEL_BLRP_SCHEDULE_DELAY"], 600_000)
    with OtlpReceiver("grpc") as collector:
        run(code, **collector.env, **never)
    assert len(collector.spans) == len(collector.logs) == 300


@pytest.mark.parametrize("exports", [False, True])
def test_calls_in_flight_at_sigterm_are_recorded(tmp_path, exports):
    path = tmp_path / "audit"
    code = f"""
    setup(audit_file="{path}")
    pipeline = otelmw.Pipeline()

    @pipeline.tool
    def pay():
        print(flush=True)
        time.sleep(100)

    pipeline.agent(lambda: (tool("done")(), pipeline.tool(pay)()), name="clerk")()
    """
    with OtlpReceiver() as collector:
        child = start(code, **(collector.env if exports else {}))
        child.stdout.readline()
        child.terminate()
        finish(child, status=-signal.SIGTERM)
    ends = [(each["name"], each["outcome"], each["executed"]) for each in records(path)]
    assert ends == [("done", "ok", True), ("pay", "cancelled", True), ("clerk", "cancelled", True)]
    assert len(collector.spans) == len(collector.logs) == 3 * exports


def test_a_forked_child_that_is_terminated_leaves_its_parents_call_alone(tmp_path):
    path = tmp_path / "audit"
    code = f"""
    setup(audit_file="{path}")

    @otelmw.Pipeline().tool
    def fan_out():
        if os.fork() == 0:
            signal.raise_signal(signal.SIGTERM)
        os.wait()

    fan_out()
    """
    run(code)
    assert [each["outcome"] for each in records(path)] == ["ok"]


def test_an_unknown_sampler_is_a_warning():
    with OtlpReceiver() as collector:
        child = run("setup(); tool('a')()", **collector.env, OTEL_TRACES_SAMPLER="xray")
    assert "OTEL_TRACES_SAMPLER has 'xray'" in child.stderr
    assert len(collector.spans) == 1


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_setup_warns_of_nothing(protocol):
    with OtlpReceiver(protocol) as collector:
        code = "setup(); tool('a')(); assert shutdown(30)"
        assert run(code, **collector.env, PYTHONWARNINGS="error").stderr == ""


def test_an_earlier_loss_does_not_keep_calls_in_flight_from_the_collector():
    code = """
    setup()
    tool("lost")()
    sys.stdin.readline()
    otelmw.Pipeline().tool(lambda: signal.raise_signal(signal.SIGTERM), name="pay")()
    """
    with OtlpReceiver() as collector:
        collector.status = 400
        child = start(code, **collector.env)
        collector.wait_for(spans=1, logs=1)
        time.sleep(0.2)  # for the refusal to be sent
        collector.status = 200
        finish(child, status=-signal.SIGTERM)
    assert [span.name for span in collector.spans] == ["execute_tool lost", "execute_tool pay"]


def test_an_exporter_that_cannot_be_made_in_a_forked_child_makes_its_flush_false():
    code = """
    from otelmw.telemetry import otlp
    setup()
    if os.fork() == 0:
        otlp.FastExporter = None
        tool("lost")()
        print(flush(), flush(), flush=True)
        os._exit(0)
    os.wait()
    """
    with OtlpReceiver() as collector:
        assert run(code, **collector.env).stdout.split() == ["False", "True"]

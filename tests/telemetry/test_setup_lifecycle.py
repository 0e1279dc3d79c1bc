"""Export through bursts, outages, forks and exits."""

import signal
import time

import pytest

from tests.support.needs import free_port
from tests.support.otlp_receiver import PROTOCOLS, OtlpReceiver
from tests.telemetry.setup_child import finish, run, start

# Nothing leaves on a timer, so a record arrives only if something flushed it.
NO_TIMER = {"OTEL_BSP_SCHEDULE_DELAY": 600_000, "OTEL_BLRP_SCHEDULE_DELAY": 600_000}


@pytest.fixture(params=PROTOCOLS)
def protocol(request):
    return request.param


@pytest.fixture
def collector():
    with OtlpReceiver() as collector:
        yield collector


def names(collector):
    return sorted(span.name.removeprefix("execute_tool ") for span in collector.spans)


def test_records_leave_without_a_flush(collector):
    child = start("setup(); tool('a')(); sys.stdin.read()", **collector.env)
    collector.wait_for(spans=1, logs=1)
    finish(child)
    assert names(collector) == ["a"]


def test_a_burst_at_full_speed_loses_nothing(collector):
    code = "setup(); call = tool('a'); [call() for _ in range(20_000)]"
    run(code, **collector.env)
    assert (len(collector.spans), len(collector.logs)) == (20_000, 20_000)


def test_no_call_waits_for_room_when_a_collector_has_just_begun_to_hang(collector):
    code = """
    setup()
    call = tool("a")
    call()
    print(flush(30), flush=True)
    sys.stdin.read()
    time.sleep, real_sleep = (naps := []).append, time.sleep
    for _ in range(500):
        call()
    time.sleep = real_sleep
    assert sum(naps) < 0.001
    assert not shutdown(0)
    """
    child = start(code, **collector.env, OTEL_BSP_MAX_QUEUE_SIZE=8, OTEL_BLRP_MAX_QUEUE_SIZE=8)
    assert child.stdout.readline() == "True\n"
    collector.hanging = True
    finish(child)


def test_a_flush_sends_a_stream_that_was_just_dropped(collector):
    code = """
    from otelmw.core import abandoned
    abandoned._start_closer = lambda pid: None  # as if that thread had not had its turn
    setup()
    next(otelmw.Pipeline().tool(name="a")(lambda: (yield))())
    os._exit(0 if flush(30) else 1)
    """
    run(code, **collector.env)
    assert [span.attributes["otelmw.outcome"] for span in collector.spans] == ["cancelled"]


@pytest.mark.parametrize("state", ["hanging", "down"])
def test_an_outage_holds_up_neither_calls_nor_shutdown(protocol, state):
    code = """
    import gc, prometheus_client
    from opentelemetry.sdk.trace import ReadableSpan
    setup()
    call = tool("a")
    time.sleep, real_sleep = (naps := []).append, time.sleep
    for _ in range(2000):
        call()
    time.sleep = real_sleep
    assert sum(naps) < 0.001
    gc.collect()
    assert sum(type(each) is ReadableSpan for each in gc.get_objects()) <= 200
    began = time.monotonic()
    assert not flush(0.2) and not shutdown(0.2)
    assert time.monotonic() - began < 5
    errors = prometheus_client.REGISTRY.get_sample_value
    assert errors("otelmw_internal_errors_total", {"component": "export"})
    """
    with OtlpReceiver(protocol, hanging=True) as collector:
        if state == "down":
            collector.endpoint = f"http://127.0.0.1:{free_port()}"
        run(code, **collector.env, OTEL_BSP_MAX_QUEUE_SIZE=100, OTEL_EXPORTER_OTLP_TIMEOUT=100)


def test_exit_does_not_wait_out_a_hanging_collector(protocol):
    with OtlpReceiver(protocol, hanging=True) as collector:
        began = time.monotonic()
        child = run("setup(); tool('a')()", **collector.env, OTEL_EXPORTER_OTLP_TIMEOUT=100)
    assert time.monotonic() - began < 50
    assert "did not reach the collector" in child.stderr


@pytest.mark.parametrize(("flushed_for", "waits_again"), [(0.01, True), (2.1, False)])
def test_exit_does_not_repeat_a_flush_that_has_just_timed_out(flushed_for, waits_again):
    code = f"""
    from otelmw.telemetry import exits
    setup()
    tool("a")()
    assert not flush({flushed_for})
    exits.flush_all = lambda exports, timeout: print(timeout > 0)
    """
    with OtlpReceiver(hanging=True) as collector:
        assert run(code, **collector.env).stdout == f"{waits_again}\n"


def test_export_resumes_after_an_outage(collector):
    code = """
    setup()
    tool("lost")()
    print(flush(30), flush=True)
    sys.stdin.read()
    tool("sent")()
    print(flush(30))
    """
    collector.hanging = True
    child = start(code, **collector.env, OTEL_EXPORTER_OTLP_TIMEOUT=2)
    assert child.stdout.readline() == "False\n"
    collector.hanging = False
    assert finish(child).stdout == "True\n"
    assert names(collector) == ["sent"]


def test_forked_children_send_their_own_records_and_none_of_the_parents(protocol):
    code = f"""
    setup("x", {free_port()})
    tool("connect")()
    assert flush(30)
    tool("parent")()
    for _ in range(10):
        if os.fork() == 0:
            tool("child")()
            os._exit(0 if shutdown(30) else 1)
    assert [os.wait()[1] for _ in range(10)] == [0] * 10
    """
    with OtlpReceiver(protocol) as collector:
        run(code, **collector.env, **NO_TIMER)
    assert names(collector) == ["child"] * 10 + ["connect", "parent"]
    assert {log.span_id: log.resource for log in collector.logs} == {
        span.span_id: span.resource for span in collector.spans
    }
    assert len(collector.logs) == 12


def test_a_parent_that_is_busy_exporting_can_fork():
    code = """
    setup()
    call = tool("parent")
    call()
    assert flush(30)
    for _ in range(20):
        call()
        flush(0.001)
        if os.fork() == 0:
            tool("child")()
            os._exit(0 if shutdown(30) else 1)
        assert os.wait()[1] == 0
    """
    with OtlpReceiver("grpc") as collector:
        run(code, **collector.env)
    assert names(collector) == ["child"] * 20 + ["parent"] * 21


@pytest.mark.parametrize("where", ["parent", "child"])
def test_multiprocessing_children_flush_as_they_end(collector, where):
    code = f"""
    import multiprocessing
    def work():
        setup()
        tool("a")()
    if {where == "parent"}:
        setup()
    process = multiprocessing.get_context("fork").Process(target=work)
    process.start()
    process.join()
    """
    run(code, **collector.env, **NO_TIMER)
    assert (names(collector), len(collector.logs)) == (["a"], 1)


def test_sigterm_flushes_and_still_ends_the_process(collector):
    code = "setup(); tool('a')(); print(flush=True); time.sleep(100)"
    child = start(code, **collector.env, **NO_TIMER)
    child.stdout.readline()
    child.terminate()
    finish(child, status=-signal.SIGTERM)
    assert (names(collector), len(collector.logs)) == (["a"], 1)


@pytest.mark.parametrize(
    "steps",
    [
        "signal.signal(signal.SIGTERM, own); setup()",
        "setup(); earlier = signal.signal(signal.SIGTERM, own)",
    ],
)
def test_the_applications_sigterm_handler_decides(collector, steps):
    code = f"""
    earlier = None
    def own(*args):
        if earlier:
            earlier(*args)
        tool("draining")()
    {steps}
    assert signal.getsignal(signal.SIGTERM) is own
    signal.raise_signal(signal.SIGTERM)
    """
    run(code, **collector.env, **NO_TIMER)
    assert names(collector) == ["draining"]


def test_setup_from_another_thread(collector):
    code = "thread = threading.Thread(target=setup); thread.start(); thread.join(); tool('a')()"
    assert run(code, **collector.env).stderr == ""
    assert names(collector) == ["a"]

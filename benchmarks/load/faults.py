"""Under traffic, Redis is stopped and started, a worker is killed, and the master gets SIGTERM."""

import time
from collections import Counter
from collections.abc import Iterator

from benchmarks.load.checks import Check, agree, scaled, soon
from benchmarks.load.gunicorn import WORKERS
from benchmarks.load.service import CLIENTS, Service, running
from benchmarks.load.traffic import Run
from tests.support.otlp_receiver import OtlpReceiver

RUNS_PER_STEP = 400
# Any call of this tenant that reaches the model has run unguarded.
PENNILESS = "t0"


def run(scale: float) -> Iterator[Check]:
    count = scaled(RUNS_PER_STEP, scale, least=40)
    budget = f"usd = 100\noverrides = {{ {PENNILESS} = 0 }}\nhold_seconds = {max(5 * scale, 1)}"
    with OtlpReceiver() as collector, running(4, budget, collector.env) as service:
        yield from _redis_restarts(service, count)
        yield from _a_worker_dies(service, count)
        yield from _sigterm(service, count, collector)


def _redis_restarts(service: Service, count: int) -> Iterator[Check]:
    runs = service.drive(count, midway=service.store.stop)
    runs += (down := service.drive(count))
    asked, statuses = service.asked(), Counter(each.status for each in down)
    passed = statuses == {503: count} and not any(asked[each.id] for each in down)
    slowest = f"the slowest in {max(each.seconds for each in down):.2f} s"
    yield Check("without Redis, every run is refused", passed, f"{dict(statuses)}, {slowest}")
    runs += service.drive(count, midway=service.store.start)
    yield from _recovers(service, runs, count)
    audit = service.audit()
    executed = Counter(record["layer"] for record in audit if record["executed"])
    yield agree("model calls", received=service.asked().total(), audit=executed["model"])
    paid = executed["model"] + executed["tool"]
    soon(lambda: service.charges() >= paid)
    yield agree("calls that ran were charged", audit=paid, redis=service.charges())


def _a_worker_dies(service: Service, count: int) -> Iterator[Check]:
    server, seconds = service.server, []

    def kill_the_busiest() -> None:
        max(server.workers, key=lambda worker: len(worker.net_connections())).kill()
        began = time.monotonic()
        if soon(lambda: server.started > WORKERS, 60):
            seconds.append(time.monotonic() - began)

    runs = service.drive(count, midway=kill_the_busiest)
    broken = sum(each.end == "broken" for each in runs)
    figure = f"in {sum(seconds):.1f} s, and {broken} of {count} runs broke"
    yield Check("a killed worker is replaced", bool(seconds), figure)
    yield from _recovers(service, runs, count)
    recorded = sum(record["layer"] == "model" and record["executed"] for record in service.audit())
    lost = service.asked().total() - recorded
    yield Check(
        "only its calls in flight lack a record", 0 <= lost <= CLIENTS, f"{lost} model calls"
    )


def _recovers(service: Service, earlier: list[Run], count: int) -> Iterator[Check]:
    runs = service.drive(count)
    ends = Counter(each.end for each in runs if each.tenant != PENNILESS)
    yield Check("the service recovers", set(ends) == {"done", "left"}, dict(ends))
    asked = service.asked()
    tries = [asked[each.id] for each in earlier + runs if each.tenant == PENNILESS]
    yield Check("a tenant with no budget got no call", not any(tries), f"in {len(tries)} tries")
    yield service.comes_to_rest()


def _sigterm(service: Service, count: int, collector: OtlpReceiver) -> Iterator[Check]:
    seconds = []
    runs = service.drive(count, midway=lambda: seconds.append(service.server.terminate()))
    begun = [each for each in runs if each.status]
    cut = sum(each.end == "broken" for each in begun)
    figure = f"{cut} of {len(begun)} cut, exit in {seconds[0]:.1f} s"
    yield Check("on SIGTERM, answers that have begun are finished", not cut, figure)
    ids = {each.id for each in runs}
    finished = {record["span_id"] for record in service.audit() if record["correlation_id"] in ids}
    lost = finished - {span.span_id for span in collector.spans}
    figure = f"{len(lost)} of {len(finished)}"
    yield Check("no finished span is lost", bool(finished) and not lost, figure)

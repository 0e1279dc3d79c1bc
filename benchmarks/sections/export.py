"""W up to the bytes that reach a collector in another process, under the application's provider."""

import multiprocessing
from collections.abc import Iterator
from multiprocessing.connection import Connection
from socket import create_server
from statistics import median

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

from benchmarks.harness import Timings
from benchmarks.load.sink import sink
from benchmarks.tables import Comparison, Row, target_row
from benchmarks.workload import floor, ours, sync_workload
from otelmw.telemetry.otlp import FastExporter

_STOCK, _FAST = "W over OTLP, the stock exporter", "W over OTLP, `FastExporter`"


def comparisons(peers: bool) -> Iterator[Comparison]:
    cases = {"floor": floor(), _STOCK: ours(sync_workload), _FAST: ours(sync_workload)}
    if peers:
        from benchmarks import workload_peers

        cases |= workload_peers.cases()
    processes = multiprocessing.get_context("spawn")
    mine, its = processes.Pipe()
    processes.Process(target=_collect, args=[its], daemon=True).start()
    endpoint = f"http://127.0.0.1:{mine.recv()}/v1/traces"
    for name, case in cases.items():
        stock = OTLPSpanExporter(endpoint)
        case.sink.exporter = FastExporter(stock) if name == _FAST else stock
    yield Comparison(cases, _rows, seconds=15)


def _collect(parent: Connection) -> None:
    with create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with sink(port, "live"):
        parent.send(port)
        parent.poll(None)


def _rows(timings: Timings) -> Iterator[Row]:
    takes = {name: median(rounds) for name, rounds in timings.items()}
    peer = min("OpenLIT", "Traceloop", key=takes.__getitem__)
    for name, target in (_STOCK, None), (_FAST, 0.65):
        yield target_row(name, takes[name], (peer, takes[peer]), target, takes["floor"])

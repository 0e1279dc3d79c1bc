"""What each policy and option adds to W, and what the executor adds to a direct call."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from statistics import median
from tempfile import TemporaryDirectory

import otelmw
from benchmarks.harness import Case, Comparison, Timings, added, repeated
from benchmarks.tables import Row, figure, row
from benchmarks.workload import ours, sync_workload
from otelmw import Middleware, policies
from otelmw.telemetry.audit import trail
from otelmw.telemetry.audit_file import AuditFile


def _policies() -> list[Middleware]:
    return [
        policies.Admit(),
        policies.Authorize(roles={"clerk": ["get_*"]}),
        policies.BindIdentity(tenant_id="tenant"),
        policies.Budget(usd=1, per="run"),
        policies.CallLimit(tool_calls=9, model_calls=9, identical=3),
        policies.CircuitBreaker(),
        policies.LimitResult(),
        policies.Pseudonymize(),
        policies.RateLimit("100000000/minute", per="tenant", store="memory://"),
        policies.RecoverErrors(),
        policies.Redact(),
        policies.Retry(only=["*"]),
        policies.Timeout(30),
        policies.Validate(),
        policies.ValidateResult(schema={"type": "null"}),
    ]


@contextmanager
def _audit_file() -> Iterator[None]:
    with TemporaryDirectory() as folder, closing(AuditFile(f"{folder}/audit")) as file:
        trail.destinations.append(file.add)  # the harness puts the list back
        yield


def _tool_calls() -> dict[str, Case]:
    def get_invoice(invoice_id: str) -> None: ...

    pipeline = otelmw.Pipeline()
    direct, executor = pipeline.tool(get_invoice), pipeline.executor(get_invoice)
    arguments = '{"invoice_id": "17"}'
    return {
        "bare": Case(repeated(lambda: direct("17")), 1),
        "The executor": Case(repeated(lambda: executor.execute("get_invoice", arguments)), 1),
    }


def _comparison(cases: dict[str, Case], unit: str, seconds: float) -> Comparison:
    def rows(timings: Timings) -> Iterator[Row]:
        for name in list(timings)[1:]:
            yield row("Parts", name, figure(median(added(timings, name))), unit)

    return Comparison(cases, rows, seconds)


def comparisons(peers: bool) -> Iterator[Comparison]:
    yield _comparison(_tool_calls(), "call, over a decorated tool", seconds=2)
    cases = {
        "bare": ours(sync_workload),
        "`audit_file`": replace(ours(sync_workload), setting=_audit_file),
        "`capture_content=True`": ours(sync_workload, capture_content=True),
        **{f"`{type(policy).__name__}`": ours(sync_workload, policy) for policy in _policies()},
    }
    yield _comparison(cases, "run of W", seconds=20)

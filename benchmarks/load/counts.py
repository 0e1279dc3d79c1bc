"""Many tenants spend their budgets while one client in ten leaves. Do all the figures agree?"""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from benchmarks.load.checks import Check, agree, scaled, soon
from benchmarks.load.service import Service, running
from benchmarks.load.traffic import Run
from tests.support.otlp_receiver import OtlpReceiver, Received

RUNS, TENANTS = 10_000, 50
TOOL_USD = 0.01
MODEL_USD = (100 * 3 + 20 * 15) / 1e6
# A little less than a run costs, so that every tenant reaches its cap.
CAP_PER_RUN = 0.0107
_COUNTERS = {"agent": "agent_runs", "model": "model_calls", "tool": "tool_calls"}


def run(scale: float) -> Iterator[Check]:
    tenants = scaled(TENANTS, scale, least=2)
    count = scaled(RUNS, scale, least=20 * tenants)
    cap = round(CAP_PER_RUN * count / tenants, 4)
    with OtlpReceiver() as collector, running(tenants, f"usd = {cap}", collector.env) as service:
        runs = service.drive(count)
        ends = Counter(each.end for each in runs)
        yield Check(f"{count} runs for {tenants} tenants end", not ends["broken"], dict(ends))
        yield service.comes_to_rest()
        audit = service.audit()
        soon(lambda: min(len(_ours(collector)), len(collector.logs)) >= len(audit))
        spans = [span.attributes for span in _ours(collector)]
        yield agree("records", audit=len(audit), spans=len(spans), logs=len(collector.logs))
        yield from _outcomes(service, runs, audit)
        yield from _money(service, runs, audit, cap)
        yield _identities(runs, audit, spans)
        faults = service.server.scrape("otelmw_internal_errors_total", "component")
        logged = "".join(service.server.log.partition("Traceback")[1:])[:5000]
        yield Check("no fault is counted or logged", not (faults or logged), faults or logged or 0)


def _ours(collector: OtlpReceiver) -> list[Received]:
    return [span for span in collector.spans if span.scope == "otelmw"]


def _outcomes(service: Service, runs: list[Run], audit: list[dict[str, Any]]) -> Iterator[Check]:
    ends = Counter(each.end for each in runs)
    left, refused = ends["left"], ends["over_budget"]
    own = {
        "agent": Counter(ok=ends["done"], cancelled=left, failed=refused),
        "model": Counter(ok=service.asked().total() - left, cancelled=left, denied=refused),
        "tool": Counter("ok" if s == "success" else "denied" for each in runs for s in each.tools),
    }
    for layer, counter in _COUNTERS.items():
        yield agree(
            counter.replace("_", " "),
            own=dict(+own[layer]),
            scraped=service.server.scrape(f"otelmw_{counter}_total", "outcome"),
            audit=Counter(record["outcome"] for record in audit if record["layer"] == layer),
        )


def _money(
    service: Service, runs: list[Run], audit: list[dict[str, Any]], cap: float
) -> Iterator[Check]:
    asked = service.asked()

    def cost(run: Run) -> float:
        answered = asked[run.id] - (run.end == "left")
        return answered * MODEL_USD + run.tools.count("success") * TOOL_USD

    own = _sums((each.tenant, cost(each)) for each in runs)
    scraped = _sums(service.server.scrape("otelmw_cost_usd_total", "tenant").items())
    audited = _sums((record["tenant"], record["cost_usd"] or 0) for record in audit)
    total = f"${sum(own.values()):.4f} in all"
    yield Check("each tenant's cost (own = scraped = audit)", own == scraped == audited, total)
    # The ledger is higher: a stream that was left reports no usage, and is charged its reservation.
    spent = service.ledger("spent")
    refused = {each.tenant for each in runs if each.end == "over_budget"}
    yield Check(
        f"no budget of ${cap} is passed",
        bool(refused) and all(own[tenant] <= spent[tenant] <= cap for tenant in own),
        f"${min(spent.values()):.4f} to ${max(spent.values()):.4f} spent, {len(refused)} refused",
    )


def _sums(amounts: Iterable[tuple[str, float]]) -> dict[str, float]:
    sums: Counter[str] = Counter()
    for tenant, amount in amounts:
        sums[tenant] += amount
    return {tenant: round(total, 8) for tenant, total in sums.items()}


def _identities(runs: list[Run], audit: list[dict[str, Any]], spans: list[dict[str, Any]]) -> Check:
    tenant_of = {each.id: each.tenant for each in runs}
    invoices = [json.loads(each.text) for each in runs if each.text and "success" in each.tools]
    claims = [
        *((each.echoed_id, each.tenant) for each in runs),
        *((invoice["id"], invoice["tenant"]) for invoice in invoices),
        *((record["correlation_id"], record["tenant"]) for record in audit),
        *((record["correlation_id"], record["user"].removeprefix("user-")) for record in audit),
        *((span["otelmw.correlation_id"], span["otelmw.tenant"]) for span in spans),
    ]
    mixed = sum(tenant_of.get(run_id) != tenant for run_id, tenant in claims)
    return Check("no identity is mixed", not mixed, f"{mixed} of {len(claims)}")

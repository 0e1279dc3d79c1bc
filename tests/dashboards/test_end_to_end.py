"""The library, Prometheus and Alertmanager together, on the shipped files and intervals."""

import json
import math
import re
import time
from collections import Counter
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from tests.dashboards import servers
from tests.dashboards.servers import wait_for
from tests.dashboards.shipped import BOARDS, fill, queries
from tests.dashboards.shop import Shop
from tests.support.needs import free_port
from tests.support.otlp_receiver import OtlpReceiver
from tests.support.redis_server import RedisServer

pytestmark = pytest.mark.xdist_group("prometheus")

RUNS = 30
# The demo leaves these at 0, so the other service stands in.
NOT_IN_THE_DEMO = {"Internal errors", "Calls in flight"}
PANEL_QUERIES = {
    f"{board}/{panel['title']}/{target['refId']}": (BOARDS[board], target)
    for board, panel, target in queries("prometheus")
}
each_query = pytest.mark.parametrize("name", PANEL_QUERIES)


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("stack"), free_port()
    with ExitStack() as held:
        enter = held.enter_context
        otlp, webhook, shop = enter(OtlpReceiver()), enter(servers.Webhook()), enter(Shop())
        demo = ["demo", "--serve", f"--metrics-port={port}", f"--runs={RUNS}", "--interval=0.5"]
        enter(
            servers.running(servers.OTELMW, *demo, REDIS_URL=enter(RedisServer()).url, **otlp.env)
        )
        alerts_to = enter(servers.alertmanager(folder, webhook.address))
        jobs = {"demo": f"127.0.0.1:{port}", "shop": shop.address}
        api = enter(servers.prometheus(folder, alerts_to, jobs))
        # Just after a scrape is the worst moment for a first event.
        wait_for("a scrape", lambda: api("query", query='up{job="shop"} == 1')["result"])
        began = shop.first_events()
        store = enter(RedisServer())
        store.stop()
        enter(shop.troubles(store.url))
        yield SimpleNamespace(api=api, otlp=otlp, webhook=webhook, began=began)


@pytest.fixture(scope="module")
def audit(stack):
    """The demo's audit records, once it has finished and Prometheus has scraped it since."""

    def finished():
        records = [json.loads(log.body) for log in stack.otlp.logs]
        traces = {each["trace_id"] for each in records if each["layer"] == "agent"}
        roots = [span for span in stack.otlp.spans if not span.parent_id]
        return (
            len(traces) == len(roots) == RUNS and len(records) == len(stack.otlp.spans) and records
        )

    records = wait_for("the demo's runs", finished)
    scraped = f"min(timestamp(up)) > {time.time()}"
    wait_for("a last scrape", lambda: stack.api("query", query=scraped)["result"])
    stack.webhook.wait_for(alertname="OtelmwToolCallDenied")
    return records


def values(stack, name, **chosen):
    """The values that a panel's query returns, by series."""
    board, target = PANEL_QUERIES[name]
    query, now = fill(target["expr"], board, **chosen), time.time()
    if target["instant"]:
        result = stack.api("query", query=query)["result"]
    else:
        result = stack.api("query_range", query=query, start=now - 900, end=now, step=30)["result"]
    return {
        "/".join(series["metric"].values()): [
            float(value) for _, value in series.get("values") or [series["value"]]
        ]
        for series in result
    }


def total(stack, name, **chosen):
    return sum(map(sum, values(stack, f"{name}/A", **chosen).values()))


@pytest.mark.parametrize(
    ("name", "tool"), [("OtelmwToolCallDenied", "refund"), ("OtelmwToolCallFailed", "get_rate")]
)
def test_one_call_of_a_new_tool_reaches_the_webhook(stack, name, tool):
    alert = stack.webhook.wait_for(alertname=name, job="shop", agent="clerk")
    print(f"{name} took {alert['received'] - stack.began:.1f} s")
    assert alert["received"] - stack.began < 60
    assert (alert["labels"]["tool"], alert["status"], alert["path"]) == (tool, "firing", "/notify")
    assert alert["annotations"]["dashboard_url"].endswith(f"=shop&var-agent=clerk&var-tool={tool}")


@pytest.mark.parametrize(
    "labels",
    [
        {"alertname": "OtelmwBudgetExhausted", "agent": "buyer", "tenant": "acme"},
        {"alertname": "OtelmwStoreUnavailable", "job": "shop", "enforced": "true"},
        {"alertname": "OtelmwInternalErrors", "job": "shop"},
        {"alertname": "OtelmwUnpricedCalls", "job": "demo", "cause": "unknown_model"},
    ],
    ids=lambda labels: labels["alertname"],
)
def test_the_other_first_events_reach_it_too(stack, labels):
    assert stack.webhook.wait_for(**labels)["status"] == "firing"


def test_every_rule_evaluates(stack, audit):
    (group,) = stack.api("rules")["groups"]
    assert {rule["health"] for rule in group["rules"]} == {"ok"}


@each_query
def test_a_panel_shows_the_traffic(stack, audit, name):
    service = "shop" if name.split("/")[1] in NOT_IN_THE_DEMO else "demo"
    assert 0 < sum(map(sum, values(stack, name, service=service).values())) < math.inf


@each_query
def test_a_panel_shows_0_for_a_quiet_service(stack, name):
    (series,) = values(stack, name, service="quiet").values()
    assert set(series) == {0}


def test_counts_match_the_audit_records_exactly(stack, audit):
    layers = Counter(each["layer"] for each in audit)
    tools = Counter(each["outcome"] for each in audit if each["layer"] == "tool")
    expected = {
        "agents/Runs": layers["agent"],
        "agents/Runs by outcome": layers["agent"],
        "agents/Model calls by outcome": layers["model"],
        "tools/Tool calls": layers["tool"],
        "tools/Calls by outcome": layers["tool"],
        "tools/Denied": tools["denied"],
        "tools/Invalid": tools["invalid"],
        "tools/Failed": tools["failed"],
        "tools/Would be refused": sum(len(each["would_refuse"]) for each in audit),
    }
    assert all(expected.values())
    assert {name: total(stack, name, service="demo") for name in expected} == expected


def test_money_and_shares_match_to_one_part_in_a_million(stack, audit):
    def tokens(kind):
        return sum(span.attributes.get(f"gen_ai.usage.{kind}", 0) for span in stack.otlp.spans)

    spend = sum(each["cost_usd"] or 0 for each in audit)
    costs = [each["cost_usd"] for each in audit if each["layer"] == "model" and each["executed"]]
    expected = {
        "cost/Spend": spend,
        "cost/Spend over time": spend,
        "cost/Spend by tenant": spend,
        "cost/Cost per run": spend / sum(each["layer"] == "agent" for each in audit),
        "cost/Tokens by type": tokens("input_tokens") + tokens("output_tokens"),
        "cost/Cache hit share": tokens("cache_read.input_tokens") / tokens("input_tokens"),
        "cost/Unpriced calls": costs.count(None) / len(costs),
    }
    assert all(expected.values())
    shown = {name: total(stack, name, service="demo") for name in expected}
    assert shown == pytest.approx(expected, rel=1e-6)


def test_the_filters_narrow_a_panel_to_one_call(stack, audit):
    chosen = {"service": "shop", "agent": "clerk", "tool": "refund"}
    assert values(stack, "tools/Outcomes by tool/A", **chosen) == {"clerk/denied/refund": [1]}


@pytest.mark.parametrize(
    "name", [key for key, each in PANEL_QUERIES.items() if "exemplar" in each[1]]
)
def test_an_exemplar_leads_to_an_exported_trace_and_its_audit_records(stack, audit, name):
    board, target = PANEL_QUERIES[name]
    found = stack.api("query_exemplars", query=fill(target["expr"], board, service="demo"))
    traces = {each["labels"]["trace_id"] for series in found for each in series["exemplars"]}
    assert traces
    assert traces <= {span.trace_id for span in stack.otlp.spans}
    assert traces <= {each["trace_id"] for each in audit}


def test_the_trace_panels_name_attributes_that_spans_carry(stack, audit):
    carried = {f"span.{key}" for span in stack.otlp.spans for key in span.attributes}
    for _, _, target in queries("tempo"):
        assert set(re.findall(r"span\.[\w.]+", target["query"])) <= carried

"""Which alerts the real Alertmanager holds back."""

import json

import pytest

from tests.dashboards.servers import Webhook, alertmanager, fetch, wait_for

REFUND = {"agent": "clerk", "tool": "refund"}
SEARCH = {"agent": "clerk", "tool": "search"}


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with (
        Webhook() as webhook,
        alertmanager(tmp_path_factory.mktemp("alerts"), webhook.address) as at,
    ):
        yield f"{at}/api/v2/alerts"


@pytest.mark.parametrize(
    ("cause", "held", "sent"),
    [
        (("ToolDenialRatioHigh", REFUND), ("ToolCallDenied", REFUND), ("ToolCallDenied", SEARCH)),
        (("ToolFailureRatioHigh", REFUND), ("ToolCallFailed", REFUND), ("ToolCallDenied", REFUND)),
        (
            ("StoreOutage", {"enforced": "true"}),
            ("ToolDenialRatioHigh", REFUND),
            ("ToolCallFailed", REFUND),
        ),
        (
            ("StoreOutage", {"enforced": "false"}),
            ("StoreUnavailable", {"enforced": "false"}),
            ("ToolCallDenied", REFUND),
        ),
        (
            ("ModelFailureRatioHigh", {"agent": "clerk"}),
            ("RunFailureRatioHigh", {"agent": "clerk"}),
            ("RunFailureRatioHigh", {"agent": "guide"}),
        ),
        (("ServiceDown", {}), ("ServiceSilent", {}), ("InternalErrors", {})),
    ],
)
def test_a_cause_holds_back_only_its_own_effects(api, request, cause, held, sent):
    job = request.node.name
    cause, held, sent = (
        {"alertname": f"Otelmw{name}", "job": job, **labels} for name, labels in (cause, held, sent)
    )
    elsewhere = {**held, "job": f"not {job}"}
    posted = [cause, held, sent, elsewhere]
    fetch(api, json.dumps([{"labels": labels} for labels in posted]).encode())

    def inhibited():
        alerts = json.loads(fetch(api, active="false"))
        return [alert["labels"] for alert in alerts if alert["labels"] in posted]

    assert wait_for("an inhibited alert", inhibited, 10) == [held]

"""The rules and the stack's configuration, judged by their own programs."""

import json
import re
import shutil

import pytest

from tests.dashboards.shipped import FOLDER, ROOT, alerts, load, run, succeed
from tests.support.needs import program


def test_the_rules_pass_their_promtool_tests():
    succeed(program("promtool"), "test", "rules", FOLDER / "prometheus/rules.test.yml")


def test_every_alert_is_tested_silent_then_firing_then_resolved():
    history = {}
    for test in load("prometheus/rules.test.yml")["tests"]:
        for check in test.get("alert_rule_test", []):
            history.setdefault((check["alertname"], test["name"]), []).append(check["exp_alerts"])
    whole = [key for key, seen in history.items() if list(map(bool, seen)) == [False, True, False]]
    assert {name for name, _ in whole} == set(alerts())


def test_prometheus_accepts_its_configuration():
    config = FOLDER / "prometheus/prometheus.yml"
    succeed(program("promtool"), "check", "config", "--lint-fatal", config)


@pytest.mark.parametrize(("severity", "receiver"), [("warning", "notify"), ("critical", "page")])
def test_only_critical_alerts_page(severity, receiver):
    config = f"--config.file={FOLDER}/alertmanager/alertmanager.yml"
    routed = succeed(program("amtool"), "config", "routes", "test", config, f"severity={severity}")
    assert routed.strip() == receiver


def test_inhibitions_name_alerts_that_exist():
    named = re.findall(r"Otelmw\w+", str(load("alertmanager/alertmanager.yml")))
    assert named
    assert set(named) <= set(alerts())


@pytest.fixture(scope="module")
def services():
    plugin = shutil.which("docker") and run("docker", "compose", "version").returncode == 0
    compose = ["docker", "compose"] if plugin else [program("docker-compose")]
    return json.loads(succeed(*compose, "config", "--format", "json", cwd=ROOT))["services"]


def test_compose_pins_images_and_publishes_on_loopback_only(services):
    assert set(services) == {"demo", "valkey", "prometheus", "alertmanager", "grafana"}
    for service in services.values():
        assert "build" in service or re.search(r":v?\d+\.\d+\.\d+", service["image"])
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        assert all((ROOT / mount["source"]).is_dir() for mount in service.get("volumes", []))


def test_compose_and_the_configuration_agree(services):
    (job,) = load("prometheus/prometheus.yml")["scrape_configs"]
    assert job["job_name"] == services["demo"]["environment"]["OTEL_SERVICE_NAME"]
    assert job["static_configs"][0]["targets"] == [f"demo:{services['demo']['command'][-1]}"]
    (provider,) = load("provisioning/dashboards/otelmw.yml")["providers"]
    mounts = {mount["target"]: mount["source"] for mount in services["grafana"]["volumes"]}
    assert mounts[provider["options"]["path"]] == str(FOLDER / "grafana")

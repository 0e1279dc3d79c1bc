"""A plug-in for a host's suite. `--side` names the report, `plain.json` or `wrapped.json`."""

import json
from pathlib import Path

from prometheus_client import CollectorRegistry

import otelmw

CALLS = {f"otelmw_{each}_total" for each in ("agent_runs", "model_calls", "tool_calls")}
registry, ran, failed = CollectorRegistry(), set(), set()


def pytest_addoption(parser):
    parser.addoption("--side", type=Path)


def pytest_configure(config):
    if config.option.side.stem == "wrapped":
        otelmw.instrument(otelmw.Pipeline(registry=registry))


def pytest_runtest_logreport(report):
    (ran if report.passed else failed).add(report.nodeid)


def pytest_sessionfinish(session):
    samples = (sample for family in registry.collect() for sample in family.samples)
    calls = round(sum(sample.value for sample in samples if sample.name in CALLS))
    report = {"passed": sorted(ran - failed), "calls": calls}
    session.config.option.side.write_text(json.dumps(report))

"""Runs each check on every driver, in each of its modes."""

import functools
from contextlib import ExitStack
from importlib.metadata import version

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from otelmw.telemetry.provider import DefaultProvider, install
from otelmw.telemetry.twins import without_twins
from tests.conformance.driver import discover
from tests.conformance.harness import Books, Host
from tests.support.model_server import ModelServer

drivers = functools.cache(discover)


def pytest_generate_tests(metafunc):
    check = getattr(metafunc.function, "check", None)
    if check is None:
        return
    name = metafunc.function.__name__.removeprefix("test_")
    runs = [
        _run(driver, mode, case, name, check)
        for driver in drivers()
        if check.tool_layer or not driver.tools_only
        for mode in check.modes_of(driver)
        for case in check.cases or [None]
    ]
    metafunc.parametrize("run", runs)


def _run(driver, mode, case, name, check):
    marks = [
        pytest.mark.xfail(reason=gap.cause, strict=True)
        for gap in driver.gaps
        if gap.check == name and mode in (gap.modes or [mode]) and case in (gap.cases or [case])
    ]
    if check.needs in driver.lacks:
        marks = [pytest.mark.skip(f"{driver.title} has no {check.needs}")]
    label = "-".join(filter(None, (driver.key, mode, case)))
    return pytest.param((driver, mode, case), id=label, marks=marks)


def pytest_collection_modifyitems(items):
    """The support table is made from these properties, in pytest's JUnit report."""
    # Where no chosen host takes a check, pytest leaves a placeholder.
    items[:] = [i for i in items if not _check_of(i) or isinstance(i.callspec.params["run"], tuple)]
    for item in items:
        if check := _check_of(item):
            driver, mode, case = item.callspec.params["run"]
            item.user_properties += [
                ("host", driver.title),
                ("versions", _versions(driver.distributions)),
                ("mode", mode),
                ("case", case or ""),
                ("check", check.title),
                ("lacked", check.needs if check.needs in driver.lacks else ""),
                ("order", f"{item.path.name}:{item.location[1]:04}"),
            ]


def _check_of(item):
    return getattr(getattr(item, "function", None), "check", None)


@functools.cache
def _versions(distributions):
    return ", ".join(f"{name} {version(name)}" for name in distributions)


@pytest.fixture(scope="session")
def model_server():
    with ModelServer() as server:
        yield server


@pytest.fixture
def host(run, seen, model_server):
    driver, mode, _ = run
    model_server.requests.clear()
    return Host(driver, mode, model_server, seen)


@pytest.fixture
def case(run):
    return run[2]


@pytest.fixture
def books():
    return Books()


@pytest.fixture
def host_spans(monkeypatch):
    """Installs a global provider as `setup()` does. Returns a function that lists its spans."""
    exporter = InMemorySpanExporter()
    provider = without_twins(DefaultProvider(shutdown_on_exit=False))
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", trace._TRACER_PROVIDER)
    with ExitStack() as undo:
        install(provider, undo)
        yield exporter.get_finished_spans

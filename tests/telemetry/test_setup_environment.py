"""How the OTEL_* variables are read. Nothing here connects."""

import os

import pytest

from otelmw.telemetry import environment
from otelmw.telemetry.setup import setup, shutdown
from tests.support.otlp_receiver import OtlpReceiver

OTLP = "OTEL_EXPORTER_OTLP_"


@pytest.fixture
def env(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr("otelmw.telemetry.sdk.has_provider", lambda: False)
    yield lambda values: [monkeypatch.setenv(*pair) for pair in values.items()]
    shutdown(0)


def chosen(signal):
    makers = environment.exporters(signal)
    classes = [maker.args[0] if hasattr(maker, "args") else maker for maker in makers or ()]
    modules = [each.__module__ for each in classes]
    return makers and [kind for each in modules for kind in ("grpc", "http", "sdk") if kind in each]


@pytest.mark.parametrize(
    ("values", "traces", "logs"),
    [
        ({}, None, None),
        ({f"{OTLP}ENDPOINT": "", "OTEL_TRACES_EXPORTER": ""}, None, None),
        ({f"{OTLP}ENDPOINT": "http://127.0.0.1:4318"}, ["http"], ["http"]),
        ({f"{OTLP}ENDPOINT": "http://127.0.0.1:4317"}, ["grpc"], ["grpc"]),
        ({f"{OTLP}ENDPOINT": "127.0.0.1:9", f"{OTLP}PROTOCOL": "GRPC"}, ["grpc"], ["grpc"]),
        ({f"{OTLP}PROTOCOL": "grpc"}, ["grpc"], ["grpc"]),
        ({f"{OTLP}TRACES_ENDPOINT": "http://127.0.0.1", f"{OTLP}HEADERS": "a=b"}, ["http"], None),
        ({f"{OTLP}METRICS_ENDPOINT": "http://127.0.0.1"}, None, None),
        ({f"{OTLP}PROTOCOL": "grpc", "OTEL_LOGS_EXPORTER": "none"}, ["grpc"], []),
        ({"OTEL_TRACES_EXPORTER": "OTLP, console,otlp"}, ["http", "sdk"], None),
    ],
)
def test_choice_of_exporter(env, values, traces, logs):
    env(values)
    assert (chosen("traces"), chosen("logs")) == (traces, logs)


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("OTEL_SDK_DISABLED", "yes"),
        ("OTEL_TRACES_EXPORTER", "oltp"),
        ("OTEL_LOGS_EXPORTER", "file"),
        ("OTEL_TRACES_SAMPLER_ARG", "10%"),
        ("OTEL_TRACES_SAMPLER_ARG", "10"),
        ("OTEL_RESOURCE_ATTRIBUTES", "team=a,secret"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "0"),
        ("OTEL_BLRP_SCHEDULE_DELAY", "nan"),
        (f"{OTLP}PROTOCOL", "http/json"),
        (f"{OTLP}LOGS_PROTOCOL", "https"),
        (f"{OTLP}ENDPOINT", "127.0.0.1:4318"),
        (f"{OTLP}ENDPOINT", '"http://127.0.0.1:4318"'),
        (f"{OTLP}ENDPOINT", "http://127.0.0.1:4318\r"),
        (f"{OTLP}TRACES_ENDPOINT", "http://user:secret@127.0.0.1:port"),
        (f"{OTLP}HEADERS", "Authorization: Basic secret=="),
        (f"{OTLP}COMPRESSION", "zip"),
        (f"{OTLP}TIMEOUT", "10s"),
        (f"{OTLP}CERTIFICATE", "no-such-file.pem"),
    ],
)
def test_a_bad_value_is_named_and_secrets_are_not(env, variable, value):
    with OtlpReceiver() as collector:
        env(collector.env | {"OTEL_TRACES_SAMPLER": "traceidratio", variable: value})
        with pytest.raises(ValueError, match=rf"^{variable}\b") as raised:
            setup("finance")
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("values", "name"),
    [
        ({"OTEL_SERVICE_NAME": ""}, "code"),
        ({"OTEL_RESOURCE_ATTRIBUTES": "service.name=attribute"}, "attribute"),
        ({"OTEL_RESOURCE_ATTRIBUTES": "service.name=attribute", "OTEL_SERVICE_NAME": "env"}, "env"),
    ],
)
def test_the_deployment_names_the_service(env, values, name):
    env(values)
    assert environment.resource("code").attributes["service.name"] == name


def test_sampler(env):
    assert environment.sampler().get_description().startswith("ParentBased{root:AlwaysOnSampler")
    env({"OTEL_TRACES_SAMPLER": "parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG": " 0.25"})
    assert "ParentBased{root:TraceIdRatioBased{0.25}" in environment.sampler().get_description()

"""The standard OTEL_* variables, read strictly.

The SDK meets most bad values with a log line and a default, so a typo loses data unnoticed.
"""

import logging
import math
import os
import re
from collections.abc import Callable, Collection
from functools import partial
from importlib.metadata import EntryPoints, entry_points
from typing import Literal
from urllib.parse import urlsplit

from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import sampling

from otelmw.telemetry.export import Batching, Exporter

Signal = Literal["traces", "logs"]

_GRPC_PORT = 4317
_SAMPLERS = [
    prefix + name
    for prefix in ("", "parentbased_")
    for name in ("always_on", "always_off", "traceidratio")
]
_DEFAULT_SAMPLER = "parentbased_always_on"


def sdk_disabled() -> bool:
    return _choice("OTEL_SDK_DISABLED", ("true", "false")) == "true"


def resource(service_name: str | None) -> Resource:
    """The deployment's own name for the service wins over the one in the code."""
    _check_pairs("OTEL_RESOURCE_ATTRIBUTES")
    named = Resource.create({SERVICE_NAME: service_name} if service_name else {})
    return named.merge(OTELResourceDetector().detect())


def sampler() -> sampling.Sampler:
    name = _sampler_name()
    if name not in _SAMPLERS:  # a platform may set one that is meant for another language's SDK
        for installed in entry_points(group="opentelemetry_traces_sampler", name=name):
            made: sampling.Sampler = installed.load()(os.environ.get("OTEL_TRACES_SAMPLER_ARG"))
            return made
        message = "OTEL_TRACES_SAMPLER has %r, which is not installed; using %s"
        logging.getLogger("otelmw").warning(message, name, _DEFAULT_SAMPLER)
        name = _DEFAULT_SAMPLER
    root: sampling.Sampler = sampling.ALWAYS_OFF if name.endswith("off") else sampling.ALWAYS_ON
    if name.endswith("ratio"):
        ratio = _number("OTEL_TRACES_SAMPLER_ARG", default=1, least=0, most=1)
        root = sampling.TraceIdRatioBased(ratio)
    return sampling.ParentBased(root) if name.startswith("parentbased_") else root


def allows_light_spans() -> bool:
    """A plug-in sampler may judge each span by itself, and the SDK's metrics count its spans."""
    return _sampler_name() in _SAMPLERS and not _text("OTEL_PYTHON_SDK_INTERNAL_METRICS_ENABLED")


def _sampler_name() -> str:
    return _text("OTEL_TRACES_SAMPLER").lower() or _DEFAULT_SAMPLER


def batching(signal: Signal) -> Batching:
    prefix = "OTEL_BSP" if signal == "traces" else "OTEL_BLRP"
    capacity = int(_number(f"{prefix}_MAX_QUEUE_SIZE", default=16_384))
    size = int(_number(f"{prefix}_MAX_EXPORT_BATCH_SIZE", default=512))
    delay = _number(f"{prefix}_SCHEDULE_DELAY", default=1000) / 1000
    return Batching(capacity, min(size, capacity), delay)


def exporters(signal: Signal) -> list[Callable[[], Exporter]] | None:
    """What makes each exporter of a signal, imported only now. None if nothing is configured."""
    variable = f"OTEL_{signal.upper()}_EXPORTER"
    names = [name for part in _text(variable).lower().split(",") if (name := part.strip())]
    if not names and not _otlp_implied(signal):
        return None
    installed = entry_points(group=f"opentelemetry_{signal}_exporter")
    for name in names:
        _check_choice(variable, name, sorted({"none", *installed.names}))
    return [
        _otlp_exporter(signal, installed) if name == "otlp" else installed[name].load()
        for name in dict.fromkeys(names or ["otlp"])
        if name != "none"
    ]


def _otlp_implied(signal: Signal) -> bool:
    """An endpoint for another signal alone does not send this one to the default address."""
    if _text(_otlp_variable(signal, "ENDPOINT")):
        return True
    if any(_text(_otlp_variable(other, "ENDPOINT")) for other in ("traces", "logs", "metrics")):
        return False
    return any(_text(_otlp_variable(signal, option)) for option in ("PROTOCOL", "HEADERS"))


def _otlp_exporter(signal: Signal, installed: EntryPoints) -> Callable[[], Exporter]:
    variable = partial(_otlp_variable, signal)
    _check_pairs(variable("HEADERS"))
    for option in ("CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY"):
        _check_file(variable(option))
    timeout = _number(variable("TIMEOUT"), default=10, least=0.001)
    compression = _choice(variable("COMPRESSION"), ("none", "gzip"))
    protocol = _choice(variable("PROTOCOL"), ("grpc", "http/protobuf"))
    port = _endpoint_port(variable("ENDPOINT"), protocol)
    if protocol == "http/protobuf" or (not protocol and port != _GRPC_PORT):
        return partial(_fast, installed["otlp_proto_http"].load(), timeout=timeout)

    from grpc import Compression  # type: ignore[import-untyped]

    # Left to read it, the gRPC exporter refuses the standard value "none".
    method = Compression.Gzip if compression == "gzip" else Compression.NoCompression
    return partial(_fast, installed["otlp_proto_grpc"].load(), timeout=timeout, compression=method)


def _fast(stock: Callable[..., Exporter], **options: object) -> Exporter:
    from otelmw.telemetry.otlp import FastExporter  # it loads protobuf

    return FastExporter(stock(**options))


def _otlp_variable(signal: str, option: str) -> str:
    specific = f"OTEL_EXPORTER_OTLP_{signal.upper()}_{option}"
    return specific if _text(specific) else f"OTEL_EXPORTER_OTLP_{option}"


def _endpoint_port(variable: str, protocol: str) -> int | None:
    endpoint = os.environ.get(variable)
    if not endpoint:
        return None
    # The message leaves the value out: a URL may hold a password.
    error = ValueError(f"{variable} must be a URL like http://collector:4318, with no spaces")
    if protocol == "grpc" and "://" not in endpoint:
        return None  # gRPC has address forms of its own, such as host:port
    if not re.fullmatch(r"(https?|unix|dns)://\S+", endpoint):
        raise error
    try:
        return urlsplit(endpoint).port
    except ValueError:
        raise error from None


def _text(variable: str) -> str:
    return os.environ.get(variable, "").strip()


def _choice(variable: str, choices: Collection[str]) -> str:
    if value := _text(variable).lower():
        _check_choice(variable, value, choices)
    return value


def _check_choice(variable: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise ValueError(f"{variable} has {value!r}; expected one of {', '.join(choices)}")


def _number(variable: str, *, default: float, least: float = 1, most: float = 10**9) -> float:
    try:
        number = float(_text(variable) or default)
    except ValueError:
        number = math.nan
    if not least <= number <= most:
        raise ValueError(
            f"{variable} has {_text(variable)!r}; expected a number from {least} to {most}"
        )
    return number


def _check_pairs(variable: str) -> None:
    for position, pair in enumerate(_text(variable).split(","), 1):
        if pair.strip() and not re.match(r"\s*[^\s=]+\s*=", pair):
            # By position, because headers hold secrets.
            raise ValueError(f"{variable}: item {position} is not of the form key=value")


def _check_file(variable: str) -> None:
    if (path := _text(variable)) and not os.path.exists(path):
        raise ValueError(f"{variable} has {path!r}, which does not exist")

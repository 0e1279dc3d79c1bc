"""Joins the OpenTelemetry SDK, the exporters and the environment. Only `setup()` loads it."""

from contextlib import ExitStack

from opentelemetry.sdk.resources import Resource

from otelmw.telemetry import environment
from otelmw.telemetry.audit import trail
from otelmw.telemetry.audit_export import audit_export
from otelmw.telemetry.export import Export
from otelmw.telemetry.provider import DefaultProvider, has_provider, install
from otelmw.telemetry.terminal import TerminalView
from otelmw.telemetry.twins import without_twins


def start_sdk(service_name: str | None, exports: list[Export], undo: ExitStack) -> None:
    """Adds each destination to `exports`."""
    if environment.sdk_disabled():
        return
    undo.callback(_close, exports)
    resource = environment.resource(service_name)
    if not has_provider():
        install(without_twins(_provider(resource, exports, undo)), undo)
    for exporter in environment.exporters("logs") or ():
        exports.append(audit_export(exporter, environment.batching("logs"), resource))
        trail.send_to(exports[-1].add, undo)


def _provider(resource: Resource, exports: list[Export], undo: ExitStack) -> DefaultProvider:
    provider = DefaultProvider(environment.sampler(), resource, shutdown_on_exit=False)
    exporters = environment.exporters("traces")
    if exporters is None:
        provider.add_span_processor(TerminalView())
    else:
        from otelmw.telemetry.span_export import export_spans

        export_spans(provider, exporters, exports, undo)
    return provider


def _close(exports: list[Export]) -> None:
    while exports:
        exports.pop().close()

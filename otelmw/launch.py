"""Puts a process under the pipeline that its environment describes. Both launchers call this."""

import os
import sys
from typing import NoReturn

from opentelemetry import trace

from otelmw.pipeline import Pipeline, instrument, uninstrument
from otelmw.telemetry.provider import has_provider
from otelmw.telemetry.setup import setup
from otelmw.telemetry.twins import without_twins

POLICY = "OTELMW_POLICY"
UNGUARDED = "OTELMW_UNGUARDED"
AUDIT_FILE = "OTELMW_AUDIT_FILE"
METRICS_PORT = "OTELMW_METRICS_PORT"
CONFIGURATION_ERROR = 78  # EX_CONFIG

_is_started = False


def start(*, or_exit: bool) -> None:
    """Instrument the process, once. With `or_exit`, a failure ends it before the program starts."""
    global _is_started
    if _is_started:
        return
    try:
        pipeline = _pipeline()
        _set_up_telemetry()
        instrument(pipeline, unguarded=os.environ.get(UNGUARDED, "").replace(",", " ").split())
    except Exception as error:
        if not or_exit:
            raise
        _refuse(error)
    _is_started = True


def stop() -> None:
    global _is_started
    _is_started = False
    uninstrument()


def _pipeline() -> Pipeline:
    if (path := os.environ.get(POLICY)) == "":
        raise ValueError(f"{POLICY} is set, but names no file")
    return Pipeline() if path is None else Pipeline.from_file(path)


def _set_up_telemetry() -> None:
    if has_provider():  # a distro's
        without_twins(trace.get_tracer_provider())
    port = os.environ.pop(METRICS_PORT, "").strip()  # or a child process would want it too
    if port and not port.isdecimal():
        raise ValueError(f"{METRICS_PORT} must be a port number, not {port!r}")
    setup(metrics_port=int(port) if port else None, audit_file=os.environ.get(AUDIT_FILE) or None)


def _refuse(error: Exception) -> NoReturn:
    # Python and the launcher would each log an exception, and then run the program unguarded.
    print(f"otelmw: the program was not started: {error}", file=sys.stderr, flush=True)
    os._exit(CONFIGURATION_ERROR)

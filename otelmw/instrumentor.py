"""The entry point for `opentelemetry-instrument`, which wraps a program with no code change."""

import logging
import os
import sys
from collections.abc import Collection
from typing import Any

from opentelemetry import trace
from opentelemetry.instrumentation.instrumentor import BaseInstrumentor  # type: ignore[attr-defined]

from otelmw.adapters.hosts import UnsupportedError
from otelmw.pipeline import Pipeline
from otelmw.telemetry.provider import has_provider
from otelmw.telemetry.setup import setup
from otelmw.telemetry.twins import without_twins

_POLICY = "OTELMW_POLICY"
_CONFIGURATION_ERROR = 78  # EX_CONFIG


class Instrumentor(BaseInstrumentor):  # type: ignore[misc]
    _pipeline: Pipeline | None = None
    _is_hooked = False

    def instrumentation_dependencies(self) -> Collection[str]:
        return ()

    def _instrument(self, **options: Any) -> None:
        if self._pipeline is not None:
            return
        try:
            self._start()
        except Exception as error:
            if _POLICY not in os.environ:
                raise
            # The launcher would log any exception, and then run the program unguarded.
            print(f"otelmw: cannot enforce {_POLICY}: {error}", file=sys.stderr, flush=True)
            os._exit(_CONFIGURATION_ERROR)

    def _uninstrument(self, **options: Any) -> None:
        """What is wrapped stays wrapped. What is made from now on is left alone."""
        self._pipeline = None

    def _start(self) -> None:
        from otelmw.adapters.automatic import wrap_everything

        if (path := os.environ.get(_POLICY)) == "":
            raise ValueError("it is set, but names no file")
        pipeline = Pipeline() if path is None else Pipeline.from_file(path)
        if has_provider():  # a distro's
            without_twins(trace.get_tracer_provider())
        port = os.environ.get("OTELMW_METRICS_PORT")
        setup(metrics_port=int(port) if port else None)
        self._unguarded = os.environ.get("OTELMW_UNGUARDED", "").replace(",", " ").split()
        self._pipeline = pipeline
        if not self._is_hooked:
            self._is_hooked = True
            wrap_everything(self._wrap, self._unsupported)

    def _wrap(self, target: Any) -> Any:
        try:
            if self._pipeline is not None:
                return self._pipeline.wrap(target, unguarded=self._unguarded)
        except UnsupportedError as error:
            self._unsupported(error)
        return target

    def _unsupported(self, error: Exception) -> None:
        if _POLICY in os.environ:
            raise error
        logging.getLogger("otelmw").warning("Not recorded: %s", error)


def instrument_first() -> None:
    """With a policy, go ahead of other instrumentors: if one raises, the launcher loads no more."""
    if _POLICY in os.environ:
        Instrumentor()._instrument()

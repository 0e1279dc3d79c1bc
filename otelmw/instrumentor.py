"""The entry points for `opentelemetry-instrument`."""

import os
from collections.abc import Collection
from typing import Any

from opentelemetry.instrumentation.instrumentor import BaseInstrumentor  # type: ignore[attr-defined]

from otelmw import launch


class Instrumentor(BaseInstrumentor):  # type: ignore[misc]
    def instrumentation_dependencies(self) -> Collection[str]:
        return ()

    def _instrument(self, **options: Any) -> None:
        launch.start(or_exit=launch.POLICY in os.environ)

    def _uninstrument(self, **options: Any) -> None:
        launch.stop()


def instrument_first() -> None:
    """With a policy, go ahead of other instrumentors: if one raises, the launcher loads no more."""
    if launch.POLICY in os.environ:
        launch.start(or_exit=True)

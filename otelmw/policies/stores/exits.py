"""A last chance for charges that are on their way to a store when the process ends."""

import atexit
from collections.abc import Callable

flushers: list[Callable[[], None]] = []


@atexit.register
def flush_charges() -> None:
    for flush in flushers:
        flush()

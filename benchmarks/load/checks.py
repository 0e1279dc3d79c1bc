"""What a scenario reports."""

import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Check:
    claim: str
    passed: bool
    figure: object
    #: A time or a size, which means little in a small run.
    is_measured: bool = False


def agree(claim: str, **sources: object) -> Check:
    first, *others = sources.values()
    passed = all(other == first for other in others)
    return Check(f"{claim} ({' = '.join(sources)})", passed, first if passed else sources)


def soon(condition: Callable[[], object], seconds: float = 20) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


def scaled(count: int, scale: float, least: int = 20) -> int:
    return max(round(count * scale), least)

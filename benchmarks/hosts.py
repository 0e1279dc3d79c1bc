"""What the sections that measure inside a host share."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from statistics import median
from typing import Any
from unittest.mock import patch

from opentelemetry.trace import NoOpTracer

import otelmw
from benchmarks.export import OURS, PEERS
from benchmarks.harness import Case, Comparison, Setting, Timings, added
from benchmarks.tables import Row, figure, overhead_row, row
from benchmarks.workload import REPLY

_PIPELINE = otelmw.Pipeline()
_EMPTY_CALLS = {
    "run": _PIPELINE.agent(lambda: None, name="finance"),
    "model": _PIPELINE.model(lambda: REPLY, provider="openai", model="gpt-4o"),
    "tool": _PIPELINE.tool(name="get_invoice")(lambda: None),
}
_SILENT = NoOpTracer()
_floor_calls: dict[str, Callable[[], object]] = {}


def instrumented(instrumentor: Any, methods: Sequence[tuple[type, str]]) -> Setting:
    """The setting in which a peer's patches of `methods` are in place.

    Its own `uninstrument` may leave them there, and the other cases would then pay for them.
    """
    with ExitStack() as originals:
        for owner, name in methods:
            originals.enter_context(patch.object(owner, name, vars(owner)[name]))
        instrumentor.instrument(tracer_provider=PEERS, skip_dep_check=True)
        patches = [patch.object(owner, name, vars(owner)[name]) for owner, name in methods]

    @contextmanager
    def setting() -> Iterator[None]:
        with ExitStack() as applied:
            for each in patches:
                applied.enter_context(each)
            yield

    return setting


def floor_call(kind: str) -> None:
    """Call this at each run, model call and tool call. It does something only in the floor's case.

    The floor is about the least that any adapter could cost.
    """
    if _floor_calls:
        _floor_calls[kind]()


def compare(
    title: str,
    bare: Case,
    ours: Case,
    peers: Mapping[str, Case],
    seconds: float = 30,
    kept: int = 0,
) -> Comparison:
    """What `ours` adds to `bare`, with audit and without, beside what the best peer adds.

    `kept` of its spans are the host's own.
    """

    @contextmanager
    def with_floor() -> Iterator[None]:
        with bare.setting(), patch.dict(_floor_calls, _EMPTY_CALLS), _hosts_untraced():
            yield

    calls = ours.spans - kept
    audited = replace(ours, records=calls)
    floor = replace(bare, spans=calls, provider=OURS, setting=with_floor)
    cases = {"bare": bare, "floor": floor, "ours": ours, "audited": audited, **peers}
    return Comparison(cases, functools.partial(_rows, title, list(peers)), seconds)


def _hosts_untraced() -> Any:
    """The provider of `setup()` would wake the spans of a host that is not wrapped."""
    return patch("otelmw.telemetry.provider._FollowingTracer._current", lambda self: _SILENT)


def _rows(title: str, peers: list[str], timings: Timings) -> Iterator[Row]:
    adds = {name: median(added(timings, name)) for name in timings}
    best = min(peers, key=adds.__getitem__)
    yield overhead_row(title, adds["ours"], adds["audited"], (best, adds[best]))
    yield row("Floors", title, figure(adds["floor"]), f"{adds['floor'] / adds[best]:.2f}")

"""The queue between a finished call and an exporter, for spans and audit records alike.

It stands in for the SDK's batch processors. Those ignore the deadline of a flush, drop records in
a burst though the collector is well, and share the parent's connection with a forked child.
"""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from queue import Empty, SimpleQueue
from typing import Any, Protocol

from opentelemetry import context

from otelmw.telemetry.faults import contained

DEFAULT_TIMEOUT = 5.0

# For this many seconds after a delivery, the collector is taken to be well.
_TRUST_SECONDS = 1.0
# A batch that takes longer is held up by the collector, and callers cannot help it along.
_BATCH_SECONDS = 0.1
_YIELD_EVERY = 64
# Collectors take 4 MiB by default, and a character is at most four bytes.
_BATCH_CHARACTERS = 900_000

#: About how many characters a record has.
Weigh = Callable[[Any], int]


class Exporter(Protocol):
    def export(self, batch: Sequence[Any], /) -> Enum: ...

    def shutdown(self) -> None: ...


class RecordsLost(Exception):
    """Spans or audit records did not reach their destination."""


@dataclass(frozen=True)
class Batching:
    capacity: int
    size: int
    delay: float


class ExportQueue:
    """One process's records, and the thread that sends them.

    Adding and flushing take no lock, so a signal handler may interrupt either and flush.
    """

    def __init__(self, exporter: Exporter, batching: Batching, weigh: Weigh) -> None:
        self._weigh = contained("export")(weigh)
        self.delivered = 0
        #: When the last flushes in a row that delivered nothing began and ended.
        self.waited_in_vain = 0.0, 0.0
        self._exporter = exporter
        self._batching = batching
        self._records: deque[object] = deque()
        self._wakers: SimpleQueue[threading.Event | None] = SimpleQueue()
        self._sending = threading.RLock()
        self._trusted_until = self._batch_due = 0.0
        self._lost = self._lost_reported = self._lost_at_flush = 0
        self._closed = False

    def start(self) -> None:
        threading.Thread(target=self._work, name="otelmw-export", daemon=True).start()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._pause, after_in_parent=self._resume, after_in_child=self._resume
            )

    def add(self, record: object) -> None:
        """Never waits for the collector: the caller may be an event loop."""
        if len(self._records) >= self._batching.capacity:
            self._lost += 1
            return
        self._records.append(record)
        if (backlog := len(self._records)) >= self._batching.size:
            if self._wakers.empty():
                self._wakers.put(None)
            is_filling = backlog > self._batching.capacity // 2
            if backlog % _YIELD_EVERY == 0 or (is_filling and time.monotonic() < self._batch_due):
                # A busy caller can keep the interpreter lock from the sender for seconds.
                time.sleep(1e-5)

    def start_flush(self) -> Callable[[float], bool]:
        """Returns a function that waits until a deadline and says whether all was delivered."""
        sent, began, delivered = threading.Event(), time.monotonic(), self.delivered
        self._wakers.put(sent)

        def finish(deadline: float) -> bool:
            in_time = sent.wait(max(0, deadline - time.monotonic()))
            if not in_time and self.delivered == delivered:
                first, ended = self.waited_in_vain
                self.waited_in_vain = first if began - ended < 1 else began, time.monotonic()
            lost_before, self._lost_at_flush = self._lost_at_flush, self._lost
            return in_time and self._lost == lost_before

        return finish

    def close(self) -> None:
        self._closed = True
        self._wakers.put(None)
        self._lost += len(self._records)
        self._report_losses()
        self._exporter.shutdown()

    def _pause(self) -> None:
        """gRPC may not work in a child that was forked in the middle of a request."""
        self._sending.acquire(timeout=max(0, self._trusted_until - time.monotonic()))

    def _resume(self) -> None:
        with suppress(RuntimeError):  # the pause gave up waiting
            self._sending.release()

    def _work(self) -> None:
        # An instrumented HTTP or gRPC client would trace each export, without end.
        context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True))
        while not self._closed:
            waiter = None
            with suppress(Empty):
                waiter = self._wakers.get(timeout=self._batching.delay)
            self._send_backlog()
            if waiter:
                waiter.set()

    def _send_backlog(self) -> None:
        backlog = len(self._records)
        while backlog and not self._closed:
            self._batch_due = min(time.monotonic() + _BATCH_SECONDS, self._trusted_until)
            batch = self._take(min(backlog, self._batching.size))
            backlog -= (count := len(batch))
            if self._export(batch):
                self.delivered += count
                self._trusted_until = time.monotonic() + _TRUST_SECONDS
            else:
                self._lost += count
            self._report_losses()

    def _take(self, most: int) -> list[object]:
        batch: list[object] = []
        room = _BATCH_CHARACTERS
        while len(batch) < most:
            if (weight := self._weigh(self._records[0])) is None:
                return batch or [self._records.popleft()]  # alone, so that only it is lost
            room -= weight
            if room < 0 and batch:
                break
            batch.append(self._records.popleft())
        return batch

    @contained("export")
    def _export(self, batch: list[object]) -> bool:
        with self._sending:
            return self._exporter.export(batch).name == "SUCCESS"

    @contained("export")
    def _report_losses(self) -> None:
        reported, self._lost_reported = self._lost_reported, self._lost
        if self._lost > reported:
            raise RecordsLost(f"{self._lost - reported} records did not reach the collector")


class Export:
    """One destination. A forked child gets a queue, a thread and a connection of its own."""

    def __init__(self, connect: Callable[[], Exporter], batching: Batching, weigh: Weigh) -> None:
        self._connect = connect
        self._weigh = weigh
        self._batching = batching
        # The parent's entry stays: collecting its connection in the child could disturb it.
        self._queues: dict[int, ExportQueue] = {}
        self._closed = self._has_failed = False
        self._open()

    @property
    def queue(self) -> ExportQueue | None:
        return None if self._closed else self._queues.get(os.getpid())

    def add(self, record: object) -> None:
        if not self._closed and (queue := self._queues.get(os.getpid()) or self._open_in_child()):
            queue.add(record)

    def was_open(self) -> bool:
        """Whether each record since this was last asked has found a queue."""
        has_failed, self._has_failed = self._has_failed, False
        return not has_failed

    @contained("export")
    def close(self) -> None:
        queue, self._closed = self.queue, True
        if queue:
            queue.close()

    @contained("export")
    def _open_in_child(self) -> ExportQueue:
        try:
            return self._open()
        except Exception:
            self._has_failed = True
            raise

    def _open(self) -> ExportQueue:
        fresh = ExportQueue(self._connect(), self._batching, self._weigh)
        queue = self._queues.setdefault(os.getpid(), fresh)
        if queue is fresh:
            queue.start()
        return queue


def flush_all(exports: Sequence[Export], timeout: float) -> bool:
    """Flush side by side, so that one hanging destination does not use up another's time."""
    deadline = time.monotonic() + timeout
    flushes = [queue.start_flush() for export in exports if (queue := export.queue)]
    delivered = [finish(deadline) for finish in flushes]
    return all(delivered + [export.was_open() for export in exports])

"""One connection to Redis for each process, served by its own thread.

Commands go out in the order that they were given, and all that are waiting go out together. So a
server that hangs costs any number of callers one timeout, and no event loop ever waits on a socket.
"""

from __future__ import annotations

import functools
import logging
import os
import re
import threading
from collections import deque
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any
from urllib.parse import urlsplit

from otelmw.core.locks import shared_lock
from otelmw.core.waiting import call_by
from otelmw.policies.stores.contract import StoreUnavailable
from otelmw.policies.stores.exits import flushers

try:
    import redis
except ImportError as error:
    raise ImportError("a Redis or Valkey store needs `pip install 'otelmw[redis]'`") from error

TIMEOUT = 0.5
MAX_OWED = 100_000
_RETRY_SECONDS = 0.25
_OWED_AT_ONCE = 1000
_log = logging.getLogger("otelmw")

Words = tuple[str | int, ...]


@dataclass(slots=True)
class Command:
    words: Words
    decode: Callable[[Any], Any] = lambda reply: None
    #: Sent until it succeeds, so it must be safe to repeat. Its future never fails.
    owed: bool = False
    #: The name of the renewal that it stops.
    ends: str = ""
    sent: bool = False
    #: False once it is sure to have changed nothing. A lost answer leaves that open.
    may_apply: bool = True
    future: futures.Future[Any] = field(default_factory=futures.Future)


class Server:
    """A checked URL. Making one uses no network."""

    def __init__(self, url: str) -> None:
        self.url = re.sub(r"^valkey", "redis", re.sub(r"^\w+\+unix", "unix", url))
        try:
            parts = urlsplit(self.url)
            is_socket = parts.scheme == "unix"
            # The client would take a missing host for localhost, and a bad number for database 0.
            valid = parts.path if is_socket else re.fullmatch(r"(/\d*)?", parts.path)
            valid = valid and (is_socket or parts.hostname) and _connection(self.url)
        except (ValueError, TypeError, redis.RedisError):
            valid = None
        if not valid:  # raised out here, since the client's own error may quote the password
            raise ValueError(
                "store is not a valid URL: check its host, port, database number and options,"
                " and percent-encode its password"
            )

    @property
    def link(self) -> Link:
        with shared_lock:
            return _link(os.getpid(), self.url)


def _connection(url: str) -> Any:
    pool = redis.ConnectionPool.from_url(url, socket_timeout=TIMEOUT, protocol=2)
    options = dict(pool.connection_kwargs)
    options.setdefault("socket_connect_timeout", options["socket_timeout"])
    if not url.startswith("unix"):
        options.setdefault("socket_keepalive", True)
    return pool.connection_class(**options)


@functools.cache
def _link(pid: int, url: str) -> Link:
    """Keyed by process, since a forked child has none of its parent's threads."""
    return Link(url)


class Link:
    """All but `send` and `_flush` runs on the link's own thread."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._connection: Any = None
        self._queue: SimpleQueue[Command] = SimpleQueue()
        self._owed: deque[Command] = deque()
        self._renewals: dict[str, tuple[Words, float, float]] = {}
        self._retry_at = self._quiet_until = 0.0
        self._renew_at = inf
        self._last_owed: Command | None = None
        self._thread = threading.Thread(target=self._serve, name="otelmw-store", daemon=True)
        self._thread.start()
        flushers.append(self._flush)

    def send(self, command: Command) -> futures.Future[Any]:
        if command.owed:
            self._last_owed = command
        self._queue.put(command)
        return command.future

    def keep_sending(self, name: str, words: Words, every: float) -> None:
        """Repeat a command until another `ends` it."""
        due = monotonic() + every
        self._renewals[name] = words, every, due
        self._renew_at = min(self._renew_at, due)

    def _serve(self) -> None:
        while True:
            waiting = self._take(min(self._renew_at, self._retry_at if self._owed else inf))
            # What is owed goes first, so that calls are admitted on a fresh balance.
            owed = [self._owed.popleft() for _ in range(min(len(self._owed), _OWED_AT_ONCE))]
            if batch := owed + self._due_renewals() + waiting:
                self._deliver(batch)

    def _take(self, until: float) -> list[Command]:
        commands = []
        with suppress(Empty):
            timeout = None if until == inf else max(until - monotonic(), 0)
            commands.append(self._queue.get(timeout=timeout))
            while not self._queue.empty():
                commands.append(self._queue.get())
        return commands

    def _due_renewals(self) -> list[Command]:
        if (now := monotonic()) < self._renew_at:
            return []
        self._renew_at, commands = inf, []
        for name, (words, every, due) in self._renewals.copy().items():
            if due - every / 2 <= now:  # early, so that renewals go out in few batches
                self.keep_sending(name, words, every)
                commands.append(Command(words))
            else:
                self._renew_at = min(self._renew_at, due)
        return commands

    def _deliver(self, batch: list[Command]) -> None:
        started, answered = monotonic(), 0
        failures: list[tuple[Command, type[Exception]]] = []
        try:
            self._connect()
            for command in batch:
                command.sent = True
            packed = self._connection.pack_commands(command.words for command in batch)
            self._connection.send_packed_command(packed)
            for command in batch:
                try:
                    self._succeed(command, self._connection.read_response())
                except redis.ResponseError as error:
                    failures.append((command, type(error)))
                answered += 1
        except Exception as error:  # noqa: BLE001 - callers would wait for ever on a dead thread
            # Those that queued during a long wait have waited on the same fault.
            late = self._take(0) if monotonic() - started > _RETRY_SECONDS else []
            failures += [(command, type(error)) for command in batch[answered:] + late]
        if failures:
            self._disconnect()  # after a failover, the same name leads to the new primary
            self._fail(failures)

    def _connect(self) -> None:
        with suppress(redis.RedisError):  # a restarted server has closed its end
            if self._connection is not None and not self._connection.can_read():
                return
        self._disconnect()
        fresh = _connection(self._url)
        # Sockets have timeouts, but looking up a host's name has none.
        call_by(monotonic() + 1.6 * fresh.socket_connect_timeout, fresh.connect)
        self._connection = fresh

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.disconnect()
            self._connection = None

    def _succeed(self, command: Command, reply: Any) -> None:
        self._renewals.pop(command.ends, None)
        result = command.decode(reply)
        if not command.future.done():
            command.future.set_result(result)

    def _fail(self, failures: list[tuple[Command, type[Exception]]]) -> None:
        place, (_, cause) = urlsplit(self._url), failures[0]
        # Only the kind of error is told: a server's message may quote a key or a password.
        message = f"the store at {place.hostname or place.path} failed with {cause.__name__}"
        self._report(message)
        self._retry_at = monotonic() + _RETRY_SECONDS
        for command, _ in failures:
            self._renewals.pop(command.ends, None)
            if command.owed:
                self._owe(command)
            else:
                command.may_apply = command.sent
                command.future.set_exception(StoreUnavailable(message))

    def _owe(self, command: Command) -> None:
        if len(self._owed) < MAX_OWED:
            self._owed.append(command)
        else:
            _log.error("a charge is lost: %d others already wait for the store", MAX_OWED)
        if not command.future.done():
            command.future.set_result(None)

    def _report(self, message: str) -> None:
        if monotonic() >= self._quiet_until:
            self._quiet_until = monotonic() + 60
            _log.error(message)

    def _flush(self) -> None:
        """Give charges that are still queued or owed a last chance at exit."""
        last = self._last_owed
        if self._thread.is_alive() and last and (self._owed or not last.future.done()):
            futures.wait([self.send(Command(("PING",)))], 2 * TIMEOUT)
            if self._owed:
                _log.error("%d charges never reached the store", len(self._owed))

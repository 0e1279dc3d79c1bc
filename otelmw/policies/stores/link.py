"""One connection to Redis for each process, served by its own thread.

Commands go out in the order that they were given, and all that are waiting go out together. So a
server that hangs costs any number of callers one timeout, and no event loop ever waits on a socket.
"""

from __future__ import annotations

import atexit
import functools
import logging
import os
import re
import threading
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any
from urllib.parse import urlsplit

from otelmw.core.totals import tally
from otelmw.core.waiting import call_by
from otelmw.policies.stores.contract import StoreUnavailable

try:
    import redis
except ImportError as error:
    raise ImportError("a Redis or Valkey store needs `pip install 'otelmw[redis]'`") from error

TIMEOUT = 0.5
MAX_OWED = 100_000
_RETRY_SECONDS = 0.25
_BATCH = 500
_FAULTS = (redis.RedisError, OSError)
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
        with tally:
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
    def __init__(self, url: str) -> None:
        self._url = url
        self._connection: Any = None
        self._queue: SimpleQueue[Command] = SimpleQueue()
        self._owed: list[Command] = []
        self._retry_at = 0.0
        self._is_down = False
        self._renewals: dict[str, tuple[Words, float, float]] = {}
        self._renew_at = inf
        self._thread = threading.Thread(target=self._serve, name="otelmw-store", daemon=True)
        self._thread.start()
        atexit.register(self._flush)

    def send(self, command: Command) -> futures.Future[Any]:
        self._queue.put(command)
        return command.future

    def keep_sending(self, name: str, words: Words, every: float) -> None:
        """Repeat a command until another `ends` it. Only a command's `decode` may call this."""
        due = monotonic() + every
        self._renewals[name] = words, every, due
        self._renew_at = min(self._renew_at, due)

    def _serve(self) -> None:
        while True:
            waiting = self._take(min(self._renew_at, self._retry_at if self._owed else inf))
            # What is owed goes first, so that no call is admitted on a stale balance.
            batch, self._owed = self._owed + self._due_renewals() + waiting, []
            if batch:
                self._deliver(batch)

    def _take(self, until: float) -> list[Command]:
        commands = []
        with suppress(Empty):
            commands.append(
                self._queue.get(timeout=None if until == inf else max(until - monotonic(), 0))
            )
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
        answered = 0
        try:
            connection = self._connect()
            for start in range(0, len(batch), _BATCH):
                part = batch[start : start + _BATCH]
                for command in part:
                    command.sent = True
                connection.send_packed_command(connection.pack_commands(c.words for c in part))
                for command in part:
                    self._read(connection, command)
                    answered += 1
        except _FAULTS as error:
            self._connection = None
            # Those that queued meanwhile have waited on the same fault.
            for command in batch[answered:] + self._take(0):
                self._fail(command, error)

    def _connect(self) -> Any:
        if self._connection is not None:
            with suppress(*_FAULTS):  # a restarted server has closed its end
                if not self._connection.can_read():
                    return self._connection
        fresh = _connection(self._url)
        # Sockets have timeouts, but looking up a host's name has none.
        call_by(monotonic() + 1.6 * fresh.socket_connect_timeout, fresh.connect)
        self._connection = fresh
        return fresh

    def _read(self, connection: Any, command: Command) -> None:
        try:
            reply = connection.read_response()
        except redis.ResponseError as error:
            self._connection = None  # after a failover, the same name leads to the new primary
            self._fail(command, error)
            return
        self._is_down = False
        self._renewals.pop(command.ends, None)
        result = command.decode(reply)
        if not command.future.done():
            command.future.set_result(result)

    def _fail(self, command: Command, error: Exception) -> None:
        place = urlsplit(self._url)
        message = f"the store at {place.hostname or place.path} failed: {type(error).__name__}"
        if not self._is_down:
            self._is_down = True
            _log.error(message)
        self._renewals.pop(command.ends, None)
        if not command.owed:
            command.may_apply = command.sent
            command.future.set_exception(StoreUnavailable(message))
            return
        if not command.future.done():
            command.future.set_result(None)
        self._retry_at = monotonic() + _RETRY_SECONDS
        if len(self._owed) < MAX_OWED:
            self._owed.append(command)
        else:
            _log.error("a charge is lost: %d others already wait for the store", MAX_OWED)

    def _flush(self) -> None:
        """Give charges that are still queued or owed a last chance at exit."""
        if self._thread.is_alive():
            futures.wait([self.send(Command(("PING",)))], 2 * TIMEOUT)
            if self._owed:
                _log.error("%d charges never reached the store", len(self._owed))

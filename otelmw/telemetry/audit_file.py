"""Audit records as a file of JSON lines."""

import os
from contextlib import suppress

from otelmw.telemetry.audit import trail
from otelmw.telemetry.audit_record import Entry
from otelmw.telemetry.export import RecordsLost
from otelmw.telemetry.faults import contained


class AuditFile:
    """Each line is one unbuffered write in append mode, so threads and processes can share it."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._file = open(path, "ab", buffering=0)  # noqa: SIM115 - it stays open
        self._opened = os.fstat(self._file.fileno())
        self._ends_mid_line = False

    @contained("audit_file")
    def add(self, entry: Entry) -> None:
        try:
            line = (b"\n" if self._ends_mid_line else b"") + entry.line() + b"\n"
            self._follow_rotation()
            self._ends_mid_line = self._file.write(line) != len(line)
            if self._ends_mid_line:
                raise RecordsLost("the disk took only part of a record")
        except Exception:
            trail.note_loss()
            raise

    @contained("audit_file")
    def close(self) -> None:
        self._file.close()

    def _follow_rotation(self) -> None:
        with suppress(FileNotFoundError):
            if os.path.samestat(os.stat(self._path), self._opened):
                return
        with open(self._path, "ab", buffering=0) as fresh:
            # In one step, so that another thread's write needs no lock.
            os.dup2(fresh.fileno(), self._file.fileno(), inheritable=False)
            self._opened = os.fstat(fresh.fileno())

"""Errors that name their place in the file, and the nearest valid word."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from difflib import get_close_matches


class PolicyFileError(ValueError):
    """A policy file cannot be used as it is."""


def unknown(what: str, word: object, valid: Iterable[str]) -> ValueError:
    choices = list(valid)
    spelt = re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", str(word)).lower()
    nearest = get_close_matches(str(word), choices, 1) or get_close_matches(spelt, choices, 1)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"use one of {', '.join(choices)}"
    return ValueError(f"unknown {what} {word!r}; {hint}")


@dataclass(frozen=True)
class Place:
    path: str
    text: str
    table: str = ""
    #: Which of several tables of one name, from 1.
    number: int = 0
    key: str = ""

    def at(self, key: str) -> Place:
        return replace(self, key=key)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except PolicyFileError:
            raise
        except (ImportError, TypeError, ValueError) as error:
            raise PolicyFileError(f"{self}: {error}") from None

    def __str__(self) -> str:
        table = f"[[{self.table}]] number {self.number}" if self.number else f"[{self.table}]"
        within = filter(None, (self.table and table, self.key))
        line = self._line()
        inside = " ".join(part if part.isprintable() else repr(part) for part in within)
        return ": ".join(filter(None, (f"{self.path}:{line}" if line else self.path, inside)))

    def _line(self) -> int | None:
        """The TOML parser keeps no positions, so the usual spellings are looked for."""
        start = 0
        if self.table:
            header = (
                rf"^[ \t]*\[+[ \t]*{re.escape(self.table)}[ \t]*{'' if not self.number else ']'}"
            )
            found = [match.start() for match in re.finditer(header, self.text, re.MULTILINE)]
            if len(found) < max(self.number, 1):
                return None
            start = found[max(self.number, 1) - 1]
        key = re.compile(
            rf"""^[ \t]*(\[+(\w+\.)?)?["']?{re.escape(self.key)}["']?[ \t]*[=.\]]""", re.M
        )
        if self.key and (match := key.search(self.text, start)):
            start = match.start()
        elif not self.table:
            return None
        return self.text.count("\n", 0, start) + 1

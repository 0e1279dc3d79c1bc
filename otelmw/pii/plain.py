"""Lays small plain data out as one text, in which one search can prove that nothing matches."""

import re
from functools import lru_cache
from typing import Any

from otelmw.pii.secret_names import kind_of

#: Under these keys, a word or a model's name is part of the protocol.
PROTOCOL_KEYS = frozenset({"finish_reason", "model", "object", "role", "stop_reason", "type"})
is_protocol_word = re.compile(r"[a-z_.]*|(?:gpt|o\d|claude|gemini)-[a-z0-9.-]{1,32}").fullmatch

_MAX_PARTS = 200
_MAX_TEXT = 2000
_IS_FIELD_NAME = re.compile(r"[a-z_]{1,40}").fullmatch


def as_lines(value: object) -> str | None:
    """Each text with its key. None if `value` holds anything that needs a closer look."""
    lines: list[str] = []
    parts: list[tuple[Any, Any]] = [("", value)]
    for key, part in parts:
        kind = type(part)
        if kind is str:
            if len(part) > _MAX_TEXT or "\\" in part or "\n" in part:
                return None
            if not (key in PROTOCOL_KEYS and is_protocol_word(part)):
                lines.append(f"{key}: {part}")
        elif kind is dict or kind is list:
            if len(parts) + len(part) > _MAX_PARTS:
                return None
            if kind is list:
                parts += [(key, each) for each in part]
                continue
            for name in part:
                if not (type(name) is str and _IS_FIELD_NAME(name) and _says_nothing(name)):
                    return None
            parts += part.items()
        elif not (
            part is None or kind is bool or kind is float or (kind is int and 0 <= part < 1e5)
        ):
            return None
    return "\n".join(lines)


@lru_cache(maxsize=1024)
def _says_nothing(name: str) -> bool:
    return kind_of(name) is None

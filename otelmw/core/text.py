"""Text from users and models, made safe to export."""

import re
from enum import Enum

MAX_LENGTH = 512
UNKNOWN = "__unknown__"

_NAME = re.compile(r"[\w.-]{1,64}", re.ASCII)


def exportable(value: object, limit: int = MAX_LENGTH) -> str:
    """Bounded, and free of lone surrogates, one of which would lose a whole batch or scrape."""
    if type(value) is str and value.isascii() and len(value) <= limit:
        return value
    return str(value)[:limit].encode(errors="backslashreplace").decode()


def shown_name(name: object) -> str:
    """The name of a tool that does not exist is its caller's own text, unless it looks like one."""
    return name if isinstance(name, str) and _NAME.fullmatch(name) else UNKNOWN


def model_name(given: object, default: str) -> str:
    """Never `str()` of an object: one that holds a model's settings may hold its key."""
    if isinstance(given, Enum):
        given = given.value
    return given if isinstance(given, str) and given else default


class RedactionError(ValueError):
    """A value cannot be redacted, so it must not be passed on."""

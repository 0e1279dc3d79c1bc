"""Text from users and models, made safe to export."""

MAX_LENGTH = 512


def exportable(value: object, limit: int = MAX_LENGTH) -> str:
    """Bounded, and free of lone surrogates, one of which would lose a whole batch or scrape."""
    if type(value) is str and value.isascii() and len(value) <= limit:
        return value
    return str(value)[:limit].encode(errors="backslashreplace").decode()


class RedactionError(ValueError):
    """A value cannot be redacted, so it must not be passed on."""

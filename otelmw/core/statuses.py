"""The HTTP status behind an exception, whichever client raised it."""


def http_status(error: object) -> int | None:
    """An error status on the exception, on its response, or on the client's error that it wraps."""
    for holder in (error, getattr(error, "response", None), getattr(error, "__cause__", None)):
        for name in ("status_code", "status", "code"):
            status = getattr(holder, name, None)
            if isinstance(status, int) and 400 <= status < 600:
                return status
    return None

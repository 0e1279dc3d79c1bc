"""Name patterns such as `get_*`, checked when they are configured."""

import fnmatch
import re
from collections.abc import Iterable


class Globs:
    """Matches a whole name, with regard to case, against any of some patterns."""

    def __init__(self, patterns: Iterable[str] | str, what: str) -> None:
        if not isinstance(patterns, Iterable):
            raise TypeError(f"{what} must be a list of name patterns, not {patterns!r}")
        self.patterns = (patterns,) if isinstance(patterns, str) else tuple(patterns)
        for pattern in self.patterns:
            if not isinstance(pattern, str) or not pattern:
                raise TypeError(f"{what} must hold name patterns such as 'get_*', not {pattern!r}")
        self._match = re.compile("|".join(map(fnmatch.translate, self.patterns)) or "(?!)").match

    def __contains__(self, name: str) -> bool:
        return self._match(name) is not None

    def __repr__(self) -> str:
        return repr(list(self.patterns))

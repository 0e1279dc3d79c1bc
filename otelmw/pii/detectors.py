"""The detectors that a user can name or write, and the scanner that runs them on plain text."""

import difflib
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

from otelmw.pii import accounts, addresses, assignments, names, opaque, phones, secrets
from otelmw.pii.context import REFERENCES, words
from otelmw.pii.edits import Edit, Naming, merge
from otelmw.pii.rules import compiled, fold
from otelmw.pii.secret_names import detector_for, kind_of

DEFAULT_DETECTORS = (
    "email",
    "phone",
    "card",
    "ssn",
    "iban",
    "bank_account",
    "ip_address",
    "api_key",
    "password",
)

# Where two rules take the same characters, the earlier one names the mask.
_RULES = (*secrets.RULES, *addresses.RULES, *accounts.RULES, *phones.RULES)
_NAME = re.compile(r"\w[\w .-]*")
_SURROGATE = re.compile("[\ud800-\udfff]")
_PROTOCOL_VALUE = re.compile(
    r"(?:\w*[iI][dD]): (?:call|toolu|srvtoolu|fc|rs|msg|resp|chatcmpl)[_-][\w-]+"
    r"|(?:\w*signature|encrypted_content|data|blob|base64): [\w+/-]{64,}=*"
    r"|(?:type|role|object|\w*_kind|finish_reason|stop_reason): [a-z_.]+"
    r"|\w*: data:[\w/+.-]+;base64,[\w+/]+=*",
    re.ASCII,
)
_COLUMN_WORDS = (
    frozenset({"card", "cc", "contact", "iban", "pan", "routing", "social", "ssn", "tin"})
    | REFERENCES
)
_MAX_MASKS = 1000
_STRUCTURAL = re.compile(r"[a-z_]*|-?\d{1,5}")

Finder: TypeAlias = Callable[[str], Iterable[Any]]
DetectorLike: TypeAlias = str | re.Pattern[str] | Finder


class Detector:
    """Masks the matches of `pattern` as `[NAME]`; with `check`, only those that it accepts.

    A pattern given as text runs on RE2, in linear time. A compiled `re` pattern runs as it is.
    """

    def __init__(
        self,
        name: str,
        pattern: str | re.Pattern[str],
        check: Callable[[str], object] | None = None,
    ) -> None:
        if check is not None and not callable(check):
            raise TypeError(f"The check of detector {name!r} must be a function")
        self.name = name
        self.pattern = _compile(pattern)
        self.check = check
        _mask(name)

    def __call__(self, text: str) -> Iterator[tuple[int, int, str]]:
        for match in self.pattern.finditer(text):
            if self.check is None or self.check(match.group()):
                yield match.start(), match.end(), self.name

    def __repr__(self) -> str:
        return f"Detector({self.name!r}, {self.pattern.pattern!r})"


def _compile(pattern: object) -> Any:
    if isinstance(pattern, re.Pattern) and isinstance(pattern.pattern, str):
        return pattern
    if not isinstance(pattern, str):
        raise TypeError(f"A detector's pattern must be text or a text pattern, not {pattern!r}")
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise ValueError(
            f"RE2 cannot compile {pattern!r}: {error}. "
            "For look-around or back-references, pass re.compile(pattern)."
        ) from None


def _mask(name: str) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise ValueError(f"A detector's name must be letters, digits and '_', not {name!r}")
    return f"[{name.upper()}]"


def _finder(detector: object) -> Finder:
    if detector == "person":
        names.load()
        return names.people
    if isinstance(detector, str):
        known = (*DEFAULT_DETECTORS, "person")
        nearest = difflib.get_close_matches(detector.lower(), known, n=1, cutoff=0)[0]
        raise ValueError(
            f"Unknown detector {detector!r}. Did you mean {nearest!r}? The built-in ones are "
            f"{', '.join(known)}; for a pattern, use Detector(name, pattern)."
        )
    if isinstance(detector, re.Pattern):
        return Detector("redacted", detector)
    if callable(detector):
        return detector
    raise TypeError(f"A detector is a name, a Detector, a pattern or a function, not {detector!r}")


def _edits(finder: Finder, text: str) -> Iterator[Edit]:
    for span in finder(text):
        start, end, *name = span.span() if isinstance(span, re.Match) else span
        if not 0 <= start <= end <= len(text):
            raise ValueError(f"Detector {finder!r} gave a span outside the text: {start}, {end}")
        if start < end:
            yield Edit(start, end, _mask(name[0] if name else "redacted"))


class Scanner:
    """Runs a choice of detectors on text that has no escapes or structure left."""

    #: Gives each match another replacement than its mask.
    naming: Naming | None = None

    def __init__(self, detectors: Iterable[DetectorLike]) -> None:
        chosen = list(detectors)
        rules = tuple(rule for rule in _RULES if rule.name in chosen)
        self._chosen = frozenset(rule.name for rule in rules)
        rules = assignments.rules(self._chosen) + rules
        self.custom = [_finder(item) for item in chosen if item not in DEFAULT_DETECTORS]
        self._rules = compiled(rules) if rules else None
        named = (getattr(each, "name", "redacted") for each in self.custom)
        #: Each mask that it is known to make. A function's are noted as it makes them.
        self.masks = set(map(_mask, [*self._chosen, *named, *["person"] * ("person" in chosen)]))

    def find(self, text: str, label: str) -> list[Edit]:
        if (kind := kind_of(label)) and (whole := detector_for(kind, text)) in self._chosen:
            edits = [Edit(0, len(text), _mask(whole or ""))]
        else:
            # A secret's name has had its say, which as words before the text it would have again.
            edits = self._rules.find(text, "" if kind else label) if self._rules else []
        # The built-in rules know a protocol's identifiers by their shape; others need shielding.
        if self.custom and not _PROTOCOL_VALUE.fullmatch(f"{label}: {text}"):
            encodable = _SURROGATE.sub("\N{REPLACEMENT CHARACTER}", text)
            edits += (edit for finder in self.custom for edit in _edits(finder, encodable))
            edits.sort(key=lambda edit: edit.mask == "[PASSWORD]")  # the user's name for it wins
            if len(self.masks) < _MAX_MASKS:
                self.masks.update(edit.mask for edit in edits)
        if edits and len(text) >= opaque.SHORTEST_BLOB:
            edits = opaque.outside_blobs(text, edits)
        edits = merge(edits) if len(edits) > 1 else edits
        return edits if self.naming is None else self.naming.of_matches(text, edits)

    def rules_out(self, text: str) -> bool:
        """Whether no part of `text` is even a candidate."""
        if self.custom or self._rules is None or (self.naming and self.naming.looks_into(text)):
            return False
        return not self._rules.has_candidates(text)

    def find_in_word(self, word: str, label: str) -> list[Edit]:
        """Search a key or a number, except plain field names and counts, which carry structure."""
        is_structure = _STRUCTURAL.fullmatch(word) and not (label and kind_of(label))
        return [] if is_structure else self.find(word, label)


def says_what_it_holds(header: str) -> bool:
    """Whether a column of this name has values that only the name tells, or only it clears."""
    said = words(fold(header))
    return bool(kind_of(header) or any(phones.is_phone_word(w) or w in _COLUMN_WORDS for w in said))

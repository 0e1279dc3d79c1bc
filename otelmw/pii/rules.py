"""The engine of the built-in detectors: RE2 finds candidates, and a function judges each."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache
from typing import Any, NamedTuple

from otelmw.pii.edits import Edit

# What `fold` leaves of a letter outside ASCII. Scripts without case (Chinese, Thai) often put no
# space before an address, so their letters are told apart from those that continue a word.
CASED, CASELESS = "\x01", "\x02"


class Candidate(NamedTuple):
    """A pattern's match, and its place in the folded text."""

    value: str
    text: str
    start: int
    end: int
    #: Names its mask, where the rule itself does not.
    detector: str | None = None

    def before(self, width: int) -> str:
        return self.text[max(0, self.start - width) : self.start]

    def after(self, width: int) -> str:
        return self.text[self.end : self.end + width]

    def part(self, start: int, end: int) -> "Candidate":
        return Candidate(self.value[start:end], self.text, self.start + start, self.start + end)

    def at(self, start: int, end: int) -> "Candidate":
        """Any other part of the same text."""
        return Candidate(self.text[start:end], self.text, start, end)


class Rule(NamedTuple):
    """`refine` gives the parts of a candidate to mask. It must take linear time."""

    name: str
    pattern: str
    refine: Callable[[Candidate], Iterable[Candidate]]


def when(accept: Callable[[Candidate], object]) -> Callable[[Candidate], Iterable[Candidate]]:
    """A `refine` that takes a candidate whole or not at all."""
    return lambda found: (found,) if accept(found) else ()


@lru_cache(maxsize=8192)
def _fold_character(character: str) -> str:
    category = unicodedata.category(character)
    if category == "Nd":
        return str(unicodedata.decimal(character))
    if category == "Pd" or character == "\N{MINUS SIGN}":
        return " " if character == "\N{EM DASH}" else "-"
    plain = unicodedata.normalize("NFKC", character)
    if len(plain) == 1 and plain.isascii() and category != "No":
        return plain
    if category in ("Ll", "Lu", "Lt", "Mn"):
        return CASED
    if category == "Sc":
        return "$"
    return CASELESS if category in ("Lo", "Lm", "Mc") else "?"


_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")
# Words that introduce a value in other scripts, each with an English one of its length.
_CUES = {
    "passwd": ("пароль", "Пароль"),
    "pw": ("密码", "密碼", "口令", "パスワード", "비밀번호"),
    "ph": ("电话", "電話", "手机", "手機", "携帯", "전화", "연락처"),
    "tel": ("телефон", "Телефон", "тел.", "Тел."),
    "no": ("n°", "N°", "nº", "Nº"),
    "order": ("заказ", "Заказ"),
    "po": ("订单", "訂單", "注文", "주문"),
}
_ENGLISH = {cue: word.rjust(len(cue)) for word, cues in _CUES.items() for cue in cues}
_CUE = re.compile("|".join(map(re.escape, _ENGLISH)))


def fold(text: str) -> str:
    """An ASCII text of the same length, so that RE2's byte offsets are the original's offsets."""
    if text.isascii():
        return text
    text = _CUE.sub(lambda cue: _ENGLISH[cue[0]], text)
    return _NOT_ASCII.sub(lambda run: "".join(map(_fold_character, run[0])), text)


class RuleSet:
    """Rules compiled together: one pass tells which of them are worth running."""

    def __init__(self, rules: tuple[Rule, ...]) -> None:
        import re2

        options = re2.Options()
        options.never_capture = True
        options.log_errors = False
        self._rules: list[tuple[Rule, Any]] = []
        self._any = re2.Set.SearchSet(options)
        for rule in rules:
            self._any.Add(rule.pattern)
            self._rules.append((rule, re2.compile(rule.pattern.encode(), options)))
        self._any.Compile()

    def has_candidates(self, text: str) -> bool:
        return bool(self._any.Match(fold(text).encode()))

    def find(self, text: str, label: str) -> list[Edit]:
        """`label` is the key that the text stands under: it reads as the words before it."""
        prefix = f"{label[-40:]}: " if label else ""
        folded = fold(prefix + text)
        data, skip = folded.encode(), len(prefix)
        if not (matched := self._any.Match(data)):
            return []
        return [
            Edit(max(found.start - skip, 0), found.end - skip, mask)
            for index in sorted(matched)
            for found, mask in self._run(index, folded, data)
            if found.end > skip
        ]

    def _run(self, index: int, folded: str, data: bytes) -> Iterator[tuple[Candidate, str]]:
        rule, pattern = self._rules[index]
        taken = 0  # a rule may take more than its candidate, and must not read that again
        for match in pattern.finditer(data):
            start, end = match.span()
            if end > taken:
                for found in rule.refine(Candidate(folded[start:end], folded, start, end)):
                    taken = found.end
                    yield found, f"[{(found.detector or rule.name).upper()}]"


compiled = cache(RuleSet)

"""Passwords and tokens that have no shape of their own, found by the text around them."""

import re
from collections.abc import Callable, Iterator
from functools import cache, partial

from otelmw.pii.rules import CASED, CASELESS, Candidate, Rule
from otelmw.pii.secret_names import ENDINGS, detector_for, is_random, kind_of

#: (the detector that masks it, the start of a value, whether it is in quotes)
Found = Iterator[tuple[str | None, Candidate, bool]]
Finder = Callable[[Candidate], Found]

_PEEK = 256
_SEPARATOR = (
    r"""["'\]*`]{0,3} ?(?:=>|:=|[:=]|>)[*]{0,2}[ \t]*"""
    r"""|["']? value=|["']?,?\n?[ \t]*["']?[vV]alue["']?: *"""
)
_ASSIGNED = rf"(?i:{ENDINGS})(?:[_-]?\d)?(?:{_SEPARATOR})"
_NAME_BEFORE = re.compile(rf"(?i:\b(?:api|access|secret|private|security|auth) )?[\w.{CASED}-]*\Z")
_NAME_END = re.compile(rf"[\w{CASED}-]*")
_QUOTED = re.compile(r"""[bru]?(?:"((?:[^"\\\n]|\\.)*+)"?|'([^'\n]*+)'?|`([^`\n]*+)`)""")
# A separator ends a value only where another field, or nothing, follows it.
_BARE = re.compile(
    rf"""(?:[^\s&;,"'<`{CASELESS}]|[&;,](?=[^\s"'<])(?![\w .-]{{1,30}}[=:])|<(?!/))++"""
)
_EXPRESSION = re.compile(
    r"""(?:await\Z|new\Z|[A-Za-z_][\w.]*(?:\((?![^\w\s"')*])|\[(?:\w|\Z))|[A-Za-z_]+(?:\.[A-Za-z_]+)+\Z
      | (?i:[a-z_]*(?:pass(?:word|wd)|pwd?|secret|token|key)[a-z_]*\Z)(?<![a-z]{12}))""",
    re.VERBOSE,
)


def _value_at(found: Candidate, at: int) -> tuple[Candidate, bool]:
    """The start of the value at this place in the text, and whether it is in quotes."""
    text = found.text
    if quoted := _QUOTED.match(text, at, at + _PEEK):
        return found.at(*quoted.span(quoted.lastindex or 0)), True
    bare = _BARE.match(text, at, at + _PEEK)
    value = bare[0] if bare else ""
    while value.endswith((".", ")", "]", "}")) and value.count("(") < value.count(")") + 1:
        value = value[:-1]
    return found.at(at, at + len(value)), False


def _whole(value: Candidate, is_quoted: bool) -> Candidate:
    """A value that has been judged by its start may go on for long."""
    if len(value.value) < _PEEK - 8:
        return value
    rest = (_QUOTED if is_quoted else _BARE).match(value.text, value.start - is_quoted)
    return value.at(value.start, rest.end(rest.lastindex or 0) if rest else value.end)


def _assigned(found: Candidate) -> Found:
    before = found.before(40)
    start = _NAME_BEFORE.search(before)[0]  # type: ignore[index]
    ending = _NAME_END.match(found.value)[0]  # type: ignore[index]
    opener, separator = before.removesuffix(start)[-1:], found.value[len(ending) :]
    in_query = opener in ("?", "&", "#") and separator == "="
    kind = kind_of(start + ending, in_query=in_query)
    if kind is None or found.after(1) in ("=", ":") or (separator[0] == ">" and opener != "<"):
        return
    if opener == "[" and (start + ending).isupper():  # a mask
        return
    value, is_quoted = _value_at(found, found.end)
    # In code, what is not in quotes is a name. `NAME=value` and `name: value` are not code.
    is_literal = (start + ending).isupper() and separator == "="
    if not (is_quoted or is_literal or in_query) and _EXPRESSION.match(value.value):
        return
    is_prose = not is_quoted and separator.startswith(":") and value.after(1) == " "
    if detector := detector_for("token" if is_prose and kind == "key" else kind, value.value):
        yield detector, value, is_quoted


_SAID = (
    r"(?i:\b(?:pass(?:word|wd|phrase|code|wort)|pwd?|kennwort|wachtwoord|contrase.a|senha|has.o"
    r"|mot de passe|pin(?: code| number)?|cvv|cvc|otp|(?:security|verification) code|token|api key)"
    r"(?: (?:for|of|on|to) (?:[\w.@-]+ ){0,2}[\w.@-]+)?"
    rf"(?: (?:is|was|ist|lautet|es|est|era|to|is now|{CASED}|e|jest))?(?::? +|{CASELESS}{{1,2}} ?))"
    r"|(?i:identified (?:with \w+ )?by) +"
    r"|--(?:[a-z]+-)*(?:password|passwd|pass|token|secret|api-key) +"
    r"|sshpass -p ?"
)
_FIRST_WORDS = re.compile(rf"(?i)mot de passe|(?:security|verification) code|api key|[\w{CASED}-]+")
_IS_OWNED = re.compile(r"(?i)\b(?:my|our|his|her|their|wi-?fi|admin|root) (?:\w+ )?\Z").search
_DESCRIBES = re.compile(r"[a-z]*(?:ed|ing|ly|ble|ive|ful|less|ent|ant|ous|ory)").fullmatch


def _said(found: Candidate) -> Found:
    """As in "my password is ...", on a command line, or in SQL."""
    name = _FIRST_WORDS.match(found.value)[0]  # type: ignore[index]
    is_command = name.startswith(("--", "sshpass")) or name.lower() == "identified"
    kind = kind_of(name) or "password"
    value, is_quoted = _value_at(found, found.end)
    word = value.value
    if not is_quoted and word.endswith("?"):
        value, word = value.part(0, len(word) - 1), word[:-1]
    if kind == "key" and not is_command:
        kind = "token"
    elif kind == "password" and not (is_quoted or name.startswith(("--", "sshpass"))):
        is_told = " is" in found.value and _IS_OWNED(found.before(30))
        is_last = not value.after(2)[1:].isalpha() or value.after(1) != " "
        is_mixed = len(word) > 4 and any(map(str.isdigit, word)) and word[0] not in "(["
        is_figure = not any(map(str.isalpha, word)) and " is" not in found.value
        if not ((is_mixed and not is_figure) or (is_told and is_last and not _DESCRIBES(word))):
            return
    if not word.startswith(("-", "=", ":")):
        yield detector_for(kind, word), value, is_quoted


_ON_A_COMMAND_LINE = (
    r"""\b(?:mysql\w*|mariadb)(?: [^\s|;]+){0,8}? -p[^\s]"""
    r"""|(?:\bcurl(?: [^\s|;]+){0,12}? (?:-u|--user) ?["']?[\w.@+-]*:[^\s])"""
    r"""|(?:\bredis-cli(?: [^\s|;]+){0,8}? -a|\bdocker login(?: [^\s|;]+){0,6}? -p) [^\s]"""
)


def _on_a_command_line(found: Candidate) -> Found:
    value, is_quoted = _value_at(found, found.end - 1)
    yield detector_for("password", value.value), value, is_quoted


_COOKIE = re.compile(r"[:;] *+([\w.-]++)= ?([^\s;]++)")
_ATTRIBUTES = frozenset({"domain", "expires", "max-age", "path", "samesite"})


def _cookies(found: Candidate) -> Found:
    for pair in _COOKIE.finditer(found.value.replace('"', " ").replace("'", " ")):
        if pair[1].lower() not in _ATTRIBUTES and len(pair[2]) >= 12 and is_random(pair[2]):
            yield "api_key", found.part(*pair.span(2)), False


def _chosen(names: frozenset[str], finder: Finder, found: Candidate) -> Iterator[Candidate]:
    for detector, value, is_quoted in finder(found):
        if detector in names and value.value:
            yield _whole(value, is_quoted)._replace(detector=detector)


_FINDERS: dict[str, Finder] = {
    _ASSIGNED: _assigned,
    _SAID: _said,
    _ON_A_COMMAND_LINE: _on_a_command_line,
    r"""(?i:cookie)["']?: [^\n]*""": _cookies,
}


@cache
def rules(names: frozenset[str]) -> tuple[Rule, ...]:
    """For those of `api_key` and `password` that are among `names`."""
    finders = _FINDERS.items() if names & {"api_key", "password"} else ()
    return tuple(Rule("", pattern, partial(_chosen, names, finder)) for pattern, finder in finders)

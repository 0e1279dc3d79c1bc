"""Phone numbers: by shape where the shape is telling, and otherwise by the words around them."""

import re
from collections.abc import Iterator

from otelmw.pii.context import digits, is_reference, stands_alone, words
from otelmw.pii.national import is_written_as_in, mobile_regions
from otelmw.pii.rules import Candidate, Rule, when

_EXTENSION = r"(?: ?(?:x|[eE]xt\.? ?)\d{1,6})?"
_INTERNATIONAL = r"(?:\(\+\d{1,3}\)|(?:\+ ?|%2[Bb])[1-9])(?:(?:[ ./-]| - )?(?:\(\d{1,5}\)|\d)){5,}"
_AMERICAN = r"(?:(?:00)?1[ .-]?)?(?:\(\d{3}\)[ -]?\d{3}[ .-]?|\d{3}-\d{3}-|\d{3}\.\d{3}\.)\d{4}"
_NATIONAL = r"(?:\(\d{1,5}\)|\d)(?:(?:[ ./-]| [-/] )?(?:\(\d{1,5}\)|\d)){5,}"

_PHONE_WORDS = frozenset(
    """phone phones telephone tel telefon telefono telefone telefoon telefax tlf ph mobile mobil mob
    movil cell cellphone celular cellulare handy portable landline fax hotline helpline whatsapp sms
    msisdn dial desk voicemail callback""".split()  # noqa: SIM905
)
_CONTACT_WORDS = frozenset(
    """call calls called calling ring rang text texts texted message messages contact contacted
    reach reached reachable answering""".split()  # noqa: SIM905
)
_FILLERS = frozenset(
    """number numbers no nr num nummer numero is was are s ist es est me us him her them you my our
    his their your the this a at on to from via or back new registered primary secondary home work
    directly please anytime be can""".split()  # noqa: SIM905
)
# In other languages. A letter outside ASCII splits a word, so some of these are a word's end.
_CALLING = _PHONE_WORDS | frozenset(
    """llama llamar llamame mame llamanos mero numero ro nummer rufen ruf anrufen erreichen
    erreichbar appelez appelle joindre joignable phone chiamami chiama chiamare zadzwo dzwo numer
    bel bellen ligue ligar liga ring ara fono vil""".split()  # noqa: SIM905
)
# An amount, or plain digits with no trunk prefix. Only a word beside it makes it a phone number.
_FIGURE = re.compile(r"[1-9]\d{0,2}(?:[ .]\d{3})+|[1-9]\d*|00\d*")
_POINTERS = frozenset({"at", "on", "to", "from", "via", "me", "us", "number", "no", "registered"})
_TOPICS = _PHONE_WORDS | {"call", "reach"}
_STREET_AFTER = re.compile(r" [A-Z][a-z]")
_OWN_NUMBER = re.compile(r"\b(?:my|his|her|our|your|their) (?:new )?number(?: is| s)?\Z")
_LABEL_AFTER = re.compile(r"(?i)[ -]?\(?(?:office|fax|mobile|cell|phone|home|work)\b(?! \w)")
_TELLING = re.compile(
    r"""(?:\d{1,3}[ ])?\(\d{2,5}\)[ -]?\d{2,5}(?:[ .-]?\d{2,5}){1,3}    # (08) 8747 6301
      | 0[1-9]\d{0,3}(?:[ ]?[/-][ ]?|[ ])\d{2,8}(?:[ -]\d{2,6}){0,3}    # 020 7946 0958
      | 00[1-9]\d{0,2}(?:[ -]\d{1,8}){2,5}                              # 0044 20 7946 0958
      | 0\d(?:\.\d\d){4}                                                # 01.84.17.61.18
      | (?:1[ ])?[2-9]\d\d[ ]\d{3}[ -]\d{4}(?<!000)                     # 415 555 2671
      | 1[3-9]\d(?:[ -]\d{4}[ -]|\d{4})\d{4}                            # 138 0013 8000
      | 07\d{9}                                                         # 07700900123
    """,
    re.VERBOSE,
)
_LOOK_ALIKE = re.compile(
    r"""\d{5}-\d{4}\b                                                   # ZIP+4
      | \d{3,5}[ ]\d{3,4}[ ][A-Z][a-z]                                  # house numbers
      | [\d ]+[ ][A-Z][ ]\d                                             # a drawing's path
      | \((?:19|20)\d\d\) | 0\d[/-](?:19|20)\d\d[ ]                     # a year, then a figure
    """,
    re.VERBOSE,
)
_OTHER_NUMBER = re.compile(
    r"""(?:19|20)\d\d([./-])[01]?\d\1[0-3]?\d(?![\d./-])                # dates
      | [0-3]?\d([ ./-])[0-3]?\d\2(?:19|20)\d\d(?![\d./-])
      | [0-3]\d([./-])[0-3]\d\3\d\d(?![\d./-])
      | (?:19|20)\d\d[ ]?[/-][ ]?(?:19|20)\d\d\Z                        # years
      | [012]\d\.?[0-5][05][ ]?-[ ]?[012]\d\.?[0-5][05]\Z               # opening hours
      | \d+\.\d+\Z                                                      # decimals
      | [1-9]\d{0,2}(?:[ .]\d{3})*[ .]000\Z                             # round amounts
    """,
    re.VERBOSE,
)
_UNIT_AFTER = re.compile(r"(?i):\d|,\d\d\b| ?(?:[%$]|(?:usd|eur|gbp|ms|bytes|tokens|times)\b)")
_AMOUNT = re.compile(r"\+(?:\d{1,3}\.\d{1,8}(?: .*)?|\d+\.\d{1,2}|\d\d?(?:[ .]\d{3}){2})")
_PLUS = re.compile("%2[Bb]")
_LISTED = re.compile(r"[\d(](?:(?! [-/] ).)*")
_GROUP = re.compile(r"[^ ]+")
_EXTENSION_START = re.compile(r" ?[xeE]")


def _number(found: Candidate) -> str:
    return _EXTENSION_START.split(found.value, maxsplit=1)[0]


def _international(found: Candidate) -> Iterator[Candidate]:
    """Take the longest start that can be a number, since other figures may follow it."""
    if found.before(1).isalnum() and found.before(3).lower() != "tel":
        return
    for group in reversed(list(_GROUP.finditer(found.value, 0, 40))):
        part = found.part(0, group.end())
        number = _PLUS.sub("+", _number(part)).replace("(0)", "")
        least = 11 if number.startswith("+1") else 8
        if least <= len(digits(number)) <= 15 and not part.after(1).isalnum():
            if not _is_signed_amount(part, number):
                yield part
            return


def _is_signed_amount(found: Candidate, number: str) -> bool:
    if _AMOUNT.fullmatch(number) or _UNIT_AFTER.match(found.text, found.end):
        return True
    short = len(digits(number)) < 10
    return short and bool(number.startswith("+ ") or _OTHER_NUMBER.match(number, 1))


def _is_american(found: Candidate) -> bool:
    return stands_alone(found) and ("(" in found.value or not is_reference(found))


def _is_introduced(found: Candidate, grouped: bool) -> bool:
    """Whether the words around a number say that it is a phone number."""
    before = ["", *words(found.before(60))]
    if _LABEL_AFTER.match(found.text, found.end) or _OWN_NUMBER.search(" ".join(before[-4:])):
        return True
    nearest = next(word for word in reversed(before) if word not in _FILLERS)
    if nearest in _PHONE_WORDS or before[-1] in ("call", "contact"):
        return True
    if nearest in _CONTACT_WORDS and before[-1] in _POINTERS:
        return True
    if not grouped or _STREET_AFTER.match(found.text, found.end):
        return False
    if before[-1] in ("office", "home", "work", "called"):
        return True
    return before[-1] in ("at", "on", "is", "or") and not _TOPICS.isdisjoint(before)


def _is_national(found: Candidate) -> bool:
    number = _number(found)
    count = len(digits(number))
    if len(number) < 7 or not 6 <= count <= 15:
        return False
    if _OTHER_NUMBER.match(number) or not stands_alone(found):
        return False
    if found.before(1) == "$" or _UNIT_AFTER.match(found.text, found.end):
        return False
    telling = count >= (8 if "(" in number else 9) and _TELLING.fullmatch(number)
    if telling and not _LOOK_ALIKE.match(found.text, found.start):
        return not is_reference(found)
    if _is_introduced(found, grouped=count < len(number)):
        return True
    return 8 <= count <= 12 and not is_reference(found) and _is_mobile(found, number)


def _is_mobile(found: Candidate, number: str) -> bool:
    """Some country's mobile number, with a word for calling near it or written as it is there."""
    is_invited = not _CALLING.isdisjoint(words(found.before(32))[-4:])
    if not is_invited and (len(digits(number)) < 9 or _FIGURE.fullmatch(number)):
        return False
    if _LOOK_ALIKE.match(found.text, found.start) or _STREET_AFTER.match(found.text, found.end):
        return is_invited and bool(mobile_regions(digits(number)))
    regions = mobile_regions(digits(number))
    if is_invited or number.isdigit():
        return bool(regions)
    return any(is_written_as_in(region, number) for region in regions)


def _national(found: Candidate) -> Iterator[Candidate]:
    """Numbers that are listed with a slash or a dash between them are judged one by one."""
    if _is_national(found):
        yield found
    elif " / " in found.value or " - " in found.value:
        for listed in _LISTED.finditer(found.value):
            if _is_national(part := found.part(*listed.span())):
                yield part


def is_phone_word(word: str) -> bool:
    return word in _PHONE_WORDS


RULES = (
    Rule("phone", _INTERNATIONAL + _EXTENSION, _international),
    Rule("phone", _AMERICAN + _EXTENSION, when(_is_american)),
    Rule("phone", _NATIONAL + _EXTENSION, _national),
)

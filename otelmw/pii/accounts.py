"""Payment cards, bank accounts and US social security numbers."""

import re
from collections.abc import Iterator

from otelmw.pii.context import digits, is_reference, stands_alone, subject, words
from otelmw.pii.rules import Candidate, Rule, when

_BRANDS = re.compile(
    r"""4\d{12}(?:\d{3}){0,2}                           # Visa
      | (?:5|2[2-7]\d)\d*(?<=\d{16})(?<!\d{17})         # Mastercard, Mir, Verve, Elo
      | 3[47]\d{13}                                     # American Express
      | 3(?:0[0-59]|[689]\d)\d{11}(?:\d\d)?             # Diners Club
      | 35\d{14,17} | (?:1800|2131)\d{11}               # JCB
      | (?:5[06-8]|6\d)\d{14,17}                        # Discover, UnionPay, RuPay, Maestro
      | (?:50(?:18|20|38)|5[6-8]\d\d|6304|6390|6759|676[1-3]|0604)\d{8,11}  # short Maestro
      | (?:8[12]\d\d|8600|9792|9860)\d{12}              # RuPay, Uzcard, Troy, Humo
    """,
    re.VERBOSE,
)
_CARD_WORDS = frozenset({"card", "cc", "pan", "creditcard", "visa", "mastercard", "amex"})
_CARD_LAYOUT = re.compile(
    r"\d{12,19}|\d{4}(?:[ .-]{1,3}\d{4}){2,3}(?:[ .-]\d{1,3})?|\d{4}[ .-]\d{6}[ .-]\d{4,5}"
    r"|\d{6}[ -]\d{13}|\d{8}[ -]\d{8}|\d{4}(?:[ -]\d{3}){3}"
)
_ORDER_BEFORE = re.compile(
    r"""(?i)(?:order|tracking|imei)(?:[ _-]?(?:id|no|number))?["':=#. ]{1,4}\Z"""
)
_DIGIT_GROUP = re.compile(r"\d+")
_DOUBLED = str.maketrans("0123456789", "0246813579")


def _passes_luhn(number: str) -> bool:
    summands = number[::-2] + number[-2::-2].translate(_DOUBLED)
    return (sum(summands.encode()) - ord("0") * len(number)) % 10 == 0


def _is_card(found: Candidate) -> bool:
    if not _CARD_LAYOUT.fullmatch(found.value):
        return False
    number = digits(found.value)
    if not stands_alone(found):
        return False
    if not _passes_luhn(number):  # a mistyped number still tells the card
        is_called_so = not _CARD_WORDS.isdisjoint(words(found.before(24))[-3:])
        return is_called_so and not found.value.isdigit() and bool(_BRANDS.fullmatch(number))
    if not _BRANDS.fullmatch(number):
        return subject(found) in _CARD_WORDS
    # One number in ten passes the checksum, so a label overrules it.
    if len(number) in (15, 16):
        return not _ORDER_BEFORE.search(found.before(24))
    return not is_reference(found)


def _cards(run: Candidate) -> Iterator[Candidate]:
    """A run of digit groups may hold several cards, or a card and its expiry date."""
    groups = [group.span() for group in _DIGIT_GROUP.finditer(run.value)]
    for first, (start, first_end) in enumerate(groups):
        if first_end - start < 4:
            continue
        # Three groups are a card only on their own: within four they are part of another number.
        sizes = (4, 5, 3, 2, 1) if len(groups) == 3 or _is_amex(groups, first) else (4, 5, 2, 1)
        for size in sizes:
            if first + size <= len(groups):
                found = run.part(start, groups[first + size - 1][1])
                if _is_card(found):
                    yield found
                    break


def _is_amex(groups: list[tuple[int, int]], first: int) -> bool:
    return any(end - start == 6 for start, end in groups[first + 1 : first + 2])


_IBAN_COUNTRIES = {
    15: "NO",
    16: "BE",
    18: "DK FI FK FO GL NL SD",
    19: "MK SI",
    20: "AT BA EE KZ LT LU MN XK",
    21: "CH HR LI LV",
    22: "BG BH CR DE GB GE IE ME RS VA",
    23: "AE GI IL IQ OM SO TL",
    24: "AD CZ ES MD PK RO SA SE SK TN VG",
    25: "LY PT ST",
    26: "IR IS TR",
    27: "BI DJ FR GR IT MC MR SM",
    28: "AL AZ BY CY DO GT HN HU LB MA NI PL SV",
    29: "BR EG PS QA UA",
    30: "JO KW MU YE",
    31: "MT SC",
    32: "LC",
    33: "RU",
}
_IBAN = "|".join(
    rf"(?:{countries.replace(' ', '|')}) ?\d\d(?:[ -]?[a-z0-9]){{{length - 4}}}"
    for length, countries in _IBAN_COUNTRIES.items()
)


_BETWEEN_LABELS = re.compile(r"(?i)(?:IBAN)?(.*?)(?:BIC|SWIFT)?")
_NUMBER_IS = r"""(?:[ _]?(?:number|no\.?|num|#))?(?: is)?["']?[:=]? ?["']?"""
# An account number alone may be a customer's, so it needs the bank's code or the word "bank".
_BANK_DETAILS = (
    rf"(?i:(?:sort[ _]?code|routing|\baba|\bbsb|bank[ _]?account){_NUMBER_IS}\d[\d-]{{5,16}}\b"
    rf"""(?:["',; ]+(?:and )?(?:account|acct|a/c){_NUMBER_IS}\d{{6,17}}\b)?)"""
)
_BANK_NUMBER = re.compile(r"\d[\d-]+")


def _bank_details(found: Candidate) -> Iterator[Candidate]:
    return (found.part(*number.span()) for number in _BANK_NUMBER.finditer(found.value))


def _iban(run: Candidate) -> Iterator[Candidate]:
    if _is_iban(found := run.part(*_BETWEEN_LABELS.fullmatch(run.value).span(1))):  # type: ignore[union-attr]
        yield found


def _is_iban(found: Candidate) -> bool:
    """A mistyped IBAN still tells the account, so a label stands in for the checksum."""
    compact = found.value.replace(" ", "").replace("-", "")
    number = "".join(str(int(character, 36)) for character in compact[4:] + compact[:4])
    return int(number) % 97 == 1 or subject(found) == "iban"


_SSN_WORDS = frozenset({"ssn", "ssns", "ss", "security", "social", "itin", "tin"})
_SSN_MENTION = re.compile(r"\b(?:ssn|social security)\b")
_ISSUED = re.compile(r"(?!000|666)\d{3}([ -])(?!00)\d\d\1(?!0000)\d{4}")
_DIGITS_BEFORE = re.compile(r"\d \Z")
_DIGITS_AFTER = re.compile(r" \d")


def _is_ssn(found: Candidate) -> bool:
    if not stands_alone(found):
        return False
    if subject(found) in _SSN_WORDS or (
        _SSN_MENTION.search(" ".join(words(found.before(60)))) and not is_reference(found)
    ):
        return True
    if " " in found.value and (
        _DIGITS_BEFORE.match(found.before(2)) or _DIGITS_AFTER.match(found.after(2))
    ):
        return False
    return bool(_ISSUED.fullmatch(found.value)) and ("-" in found.value or not is_reference(found))


RULES = (
    Rule("card", r"\d{4}(?:(?:[ .-]|  | - )?\d){8,}", _cards),
    Rule("iban", rf"(?i:(?:\b|IBAN)(?:{_IBAN})(?:\b|BIC|SWIFT))", _iban),
    Rule("bank_account", _BANK_DETAILS, _bank_details),
    Rule("ssn", r"\d{3}[ .-]\d\d[ .-]\d{4}|\b\d{9}\b", when(_is_ssn)),
)

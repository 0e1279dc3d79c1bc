"""What the characters and words around a candidate say about it."""

import re

from otelmw.pii.rules import Candidate

_JOINED_BEFORE = re.compile(r"(?:[A-Za-z0-9]|\d\.|[A-Za-z0-9][-_])\Z")
_JOINED_AFTER = re.compile(r"[A-Za-z0-9]|\.\d|[-_][A-Za-z]{0,12}\d")
_NAMED_BEFORE = re.compile(r"(?i)(?:\b|_)(?:ssn|card|cc|tel|phone|fax|iban)[-_]?\Z")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_CLAUSE_END = re.compile(r"[?!;,]|(?<!:)\n|(?<=[a-z]{4})\. ")
_LINKS = frozenset({"number", "numbers", "no", "nr", "num", "is", "was", "of"})
REFERENCES = frozenset(
    """account amount asin balance batch booking build case code confirmation count ean id ids imei
    invoice isbn item licence license model order orders part po policy price quantity receipt ref
    reference reservation serial shipment sku ticket timestamp total tracking transaction upc
    version zip population revenue awb waybill bestellung bestellnummer auftrag rechnung
    rechnungsnummer kundennummer pedido factura fatura commande facture ordine fattura bestelling
    """.split()  # noqa: SIM905
)


def stands_alone(found: Candidate) -> bool:
    """False inside a longer token: a UUID, a hash, an identifier or a decimal fraction."""
    before = found.before(7)
    if _JOINED_BEFORE.search(before[-2:]) and not _NAMED_BEFORE.search(before):
        return False
    return not _JOINED_AFTER.match(found.text, found.end)


def words(text: str) -> list[str]:
    """The words in lower case, with `snake_case` and `camelCase` taken apart."""
    return " ".join(_WORD.findall(text)).lower().split()


def subject(found: Candidate) -> str:
    """What its own clause calls a value: "order" after "the order number is"."""
    clause = words(_CLAUSE_END.split(found.before(40))[-1])
    return next((word for word in reversed(clause) if word not in _LINKS), "")


def is_reference(found: Candidate) -> bool:
    """Whether a value is called an order number, an amount or the like."""
    is_numbered = found.before(1) == "#" and subject(found) not in (
        "phone",
        "tel",
        "cell",
        "mobile",
    )
    return (is_numbered or subject(found) in REFERENCES) and "caller" not in found.before(
        14
    ).lower()


def digits(text: str) -> str:
    return "".join(filter(str.isdigit, text))

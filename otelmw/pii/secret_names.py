"""Tells a secret by what it is called: a key, a variable, a parameter or a column."""

import re
from functools import lru_cache

from otelmw.pii.context import words

#: Every name that `kind_of` knows ends in one of these.
ENDINGS = (
    "pass(?:word|wd|phrase|code|wort)?|pwd?|kennwort|wachtwoord|contrase.a|senha|has.o|l.senord"
    "|passe|secret|secret_key_base|token|key|credentials?|auth|session|sess(?:ion)?_?id|sid|sig"
    "|signature|code|pin|cvv2?|cvc|otp|salt|cookie|mnemonic"
)
_ENDS = re.compile(rf"(?i:{ENDINGS})(?:[_-]?\d)?\Z").search
_PASSWORD = re.compile(
    r"(?:pass(?:word|wd|phrase|code|wort)|\bpwd?|[a-z]pwd|kennwort|wachtwoord|contrase ?n?a|senha"
    r"|\bhas ?l?o|\bl ?o?senord|mot de passe|^passe|mnemonic"
    r"|\b(?:db|smtp|mail|admin|root|user|sql|mysql|pg|redis|ftp|ssh|ldap|proxy|auth|key|store)"
    r" ?pass)\Z"
).search
_DIGITS_ONLY = re.compile(r"\b(?:pin|cvv|cvc|otp|(?:pin|security|verification) code)\Z").search
_KEY = re.compile(
    r"(?:secret|secret key base|credentials?|(?:api|access|secret|private|account|signing|master"
    r"|encryption|license|licence|subscription|app|auth|admin|client|service) ?key"
    r"|(?:access|auth|api|refresh|session|bearer|bot|id|private|security|oauth|csrf|xsrf) ?token)\Z"
).search
_MAY_BE = re.compile(
    r"(?:token|\bauth|\bsession|sess(?:ion)? ?id|\bsid|\bsalt|\bcookie|\bpass)\Z"
).search
_IN_A_QUERY = re.compile(r"\b(?:key|sig|signature|code)\Z").search
# These say where to go on or what to look up, and an agent must be able to send them back.
_HANDLES = re.compile(
    r"\b(?:page|next|prev|previous|continuation|pagination|cursor|sync|resume|progress|idempotency"
    r"|public|publishable|primary|foreign|sort|partition|cache|routing|object|boarding|is|has)\b"
).search

_NO_VALUE = re.compile(
    r"""\$\{.* | \$\(.* | \$[A-Za-z_]+\d? | \{.*\}? | <[\w .-]*>? | %\(?\w*\)?s? | %\w+%  # a slot
      | \[[A-Z][\w .-]*\]?.{0,2} | [*xX?.\x01\x02_-]+ | \W+                               # a mask
      | (?i:(?:your|my|the|insert|enter)[_ -].*(?:here|key|token|password|secret))
      | (?:/|\./|~/)(?:[a-z_.-]+\d?/)*[a-z_.-]+ | https?://.*""",
    re.VERBOSE,
).fullmatch
_STATES = frozenset(
    """none null nil true false yes no undefined empty str string int bytes optional any secretstr
    varchar text not is was the a an must should can cannot may will has have too at in on to for
    and or of it this that your my please enter reset change required invalid incorrect wrong weak
    strong missing expired unknown hidden redacted masked changed updated set unset ok valid correct
    same different also still now being case only what how secure long short blank new old see
    """.split()  # noqa: SIM905
)
_WORDS = re.compile(r"(?:[A-Z]?[a-z]+|[A-Z]+)(?:[_./ -]?(?:[A-Z][a-z]{2,})|[_./ -][A-Za-z]+)*+")


def kind_of(name: str, *, in_query: bool = False) -> str | None:
    """`password`, `pin`, `key`, or `token` for a name that only a random value makes a secret."""
    return _kind_of(name[-40:], in_query) if _ENDS(name, max(len(name) - 18, 0)) else None


@lru_cache(maxsize=1024)
def _kind_of(name: str, in_query: bool) -> str | None:
    spoken = " ".join(words(name))
    if _HANDLES(spoken):
        return None
    if _PASSWORD(spoken) or (name.isupper() and spoken.endswith(" pass")):
        return "password"
    if _DIGITS_ONLY(spoken):
        return "pin"
    if _KEY(spoken):
        return "key"
    is_variable = name.isupper() and spoken.endswith(" key")
    if spoken.endswith(("session id", "account sid")) and not in_query:
        return None  # a conversation's, far more often than a login's
    return "token" if _MAY_BE(spoken) or is_variable or (in_query and _IN_A_QUERY(spoken)) else None


def detector_for(kind: str | None, value: str) -> str | None:
    """The detector that masks `value` under a name of this kind, if any does."""
    if kind is None or _NO_VALUE(value[:200]) or value.lower().rstrip(".!") in _STATES:
        return None
    if kind == "pin":
        return "password" if value.isdigit() and 3 <= len(value) <= 8 else None
    if kind == "password":
        return "password" if value else None
    if kind == "key":
        return "api_key" if len(value) >= 4 and value.count(" ") < 2 else None
    return "api_key" if is_random(value) else None


def is_random(value: str) -> bool:
    """Long enough to be a credential, and no words or figure."""
    if len(value) < 8 or " " in value or (value.isdigit() and len(value) < 16):
        return False
    return not _WORDS.fullmatch(value[:200]) or (value.isalpha() and len(value) >= 20)

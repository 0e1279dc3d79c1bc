"""Email and IP addresses."""

import ipaddress
import re
from collections.abc import Iterator

from otelmw.pii.context import subject
from otelmw.pii.rules import CASED, CASELESS, Candidate, Rule, when

_LETTER = f"A-Za-z{CASED}"
_LOCAL = rf"[{_LETTER}0-9_](?:['&]?[{_LETTER}0-9_.%+-])*|[{CASELESS}]+"
_DOMAIN = rf"(?:[{_LETTER}{CASELESS}0-9-]+\.)+(?:xn--[a-z0-9]+|[{_LETTER}]{{2,}})"
_IMAGE = re.compile(r"@\dx\.(?:png|jpe?g|gif|svg|webp|avif)\Z")


def _is_email(found: Candidate) -> bool:
    return not _IMAGE.search(found.value[-10:])


_VERSION_WORDS = frozenset(
    {"version", "versions", "ver", "v", "release", "build", "firmware", "section", "clause", "oid"}
)
_IPV4_BEFORE = re.compile(r"(?:[A-Za-z]|==|[A-Z][a-z]{2,}/)\Z")


def _is_ipv4(found: Candidate) -> bool:
    octets = found.value.split(".")
    if len(octets) != 4 or any(len(octet) > 3 or int(octet) > 255 for octet in octets):
        return False
    if found.after(1).isalpha() or _IPV4_BEFORE.search(found.before(12)):
        return False
    return subject(found) not in _VERSION_WORDS


# Slices (`a[1::2]`), scoped names (`Face::add`) and EUI-64 values parse as addresses too.
_IPV6_SHAPE = re.compile(r"(?=.*\d)(?:\w{4}:|::ffff:|(?=.*\w{3})(?:\w*:){4})")
_SUBSCRIPT = re.compile(r"[\w\])]\[")


def _ipv6(run: Candidate) -> Iterator[Candidate]:
    """The run may start with a label ("ip:") and end with punctuation or a port."""
    if len(run.value) > 80:
        return
    value = run.value.rstrip(".")
    ends = (len(value), value.rfind(":"))
    for start, end in ((start, end) for start in (0, value.find(":") + 1) for end in ends):
        if _is_ipv6(found := run.part(start, end)):
            yield found
            return


def _is_ipv6(found: Candidate) -> bool:
    if not _IPV6_SHAPE.match(found.value) or _SUBSCRIPT.fullmatch(found.before(2)):
        return False
    try:
        ipaddress.IPv6Address(found.value)
    except ValueError:
        return False
    return True


RULES = (
    Rule("email", rf"(?:{_LOCAL})(?:@|%40){_DOMAIN}", when(_is_email)),
    Rule("ip_address", r"\d+(?:\.\d+){3,}", when(_is_ipv4)),
    Rule("ip_address", r"\w*(?:::|(?::[[:xdigit:]]{1,4}){6}:)[\w:.]*|\w*(?::\w+)+::[\w:.]*", _ipv6),
)

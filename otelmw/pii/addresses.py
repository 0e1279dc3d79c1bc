"""Email and IP addresses."""

import ipaddress
import re
from collections.abc import Iterator

from otelmw.pii.context import subject, words
from otelmw.pii.rules import CASED, CASELESS, Candidate, Rule, when

_LETTER = f"A-Za-z{CASED}"
_LOCAL = rf"[{_LETTER}0-9_](?:['&]?[{_LETTER}0-9_.%+-])*|[{CASELESS}]+"
_DOMAIN = rf"(?:[{_LETTER}{CASELESS}0-9-]+\.)+(?:xn--[a-z0-9]+|[{_LETTER}]{{2,}})"
# An image for a dense screen, a git remote, a package's version or a systemd unit.
_NO_MAILBOX = re.compile(
    r"@\dx\.(?:png|jpe?g|gif|svg|webp|avif)\Z|\A(?:git|hg)@|@v?\d+\.\d|@\w+\.(?:service|socket)\Z"
)
_LOGIN_BEFORE = re.compile(r"://(?:[^\s/:]*:[^\s/]*)?\Z|\b(?:ssh|sftp)(?: -\w(?: [\w./~-]+)?)* \Z")
_PATH_AFTER = re.compile(r":[/~]")
_SPELT_OUT = (
    r"[\w.+-]+ ?[\[({](?i:at)[\])}] ?[\w-]+(?:(?:\.| ?[\[({](?i:dot)[\])}] ?)[\w-]+)+"
    r"|[\w.+-]+ at [\w-]+(?: dot [a-z]{2,})+"
)


def _is_email(found: Candidate) -> bool:
    is_login = _PATH_AFTER.match(found.after(2)) or _LOGIN_BEFORE.search(found.before(80))
    return not (is_login or _NO_MAILBOX.search(found.value))


_VERSION_WORDS = frozenset(
    {
        "version",
        "versions",
        "ver",
        "v",
        "release",
        "build",
        "firmware",
        "section",
        "clause",
        "oid",
        "kernel",
    }
)
_IPV4_BEFORE = re.compile(r"(?:[A-Za-z]|==|[A-Z][a-z]{2,}/|[~><]=|[\^~]|[a-z]{3}-)\Z")
_VERSION_AFTER = re.compile(r"\.(?:tar|tgz|zip|jar|whl|Final|RELEASE)|[-+][a-z]{2}|\.\d")
_OF_A_CHANGE = frozenset({"upgrade", "upgraded", "upgrading", "downgraded", "bump", "bumped"})
_OF_A_NETWORK = frozenset(
    """ip ips ipv address addr host server client peer remote dns nameserver inet gateway via ping
    src dst source from to at is and or on by for ssh http https tcp udp block blocked allow
    allowed deny denied banned""".split()  # noqa: SIM905
)


def _is_ipv4(found: Candidate) -> bool:
    octets = found.value.split(".")
    if len(octets) != 4 or any(len(octet) > 3 or int(octet) > 255 for octet in octets):
        return False
    numbers = list(map(int, octets))
    if numbers[0] in (0, 127, 255) or numbers[2:] == [0, 0]:  # no one machine, or this one
        return False
    if found.after(1).isalpha() or _IPV4_BEFORE.search(found.before(12)):
        return False
    if (called := subject(found)) in _VERSION_WORDS or _VERSION_AFTER.match(found.after(9)):
        return False
    before = words(found.before(60))
    if not _OF_A_CHANGE.isdisjoint(before) and {"ip", "address", "at", "on"}.isdisjoint(
        before[-3:]
    ):
        return False
    # Few addresses have four small numbers, and most versions do.
    is_small = max(numbers) <= 30 and numbers[0] != 10 and len(set(numbers)) > 1
    return not (is_small and called) or not _OF_A_NETWORK.isdisjoint(before[-2:])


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
    Rule("email", _SPELT_OUT, lambda found: (found,)),
    Rule("ip_address", r"\d+(?:\.\d+){3,}", when(_is_ipv4)),
    Rule("ip_address", r"\w*(?:::|(?::[[:xdigit:]]{1,4}){6}:)[\w:.]*|\w*(?::\w+)+::[\w:.]*", _ipv6),
)

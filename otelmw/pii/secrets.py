"""API keys, access tokens and private keys."""

import re
from collections.abc import Iterator

from otelmw.pii.rules import Candidate, Rule, when

_PREFIXED = (
    r"sk-[\w-]{20,}",  # OpenAI, Anthropic, OpenRouter
    r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}\b",  # AWS
    r"gh[pousr]_[[:alnum:]]{20,}|github_pat_\w{22,}|glpat-[\w-]{20,}",  # GitHub, GitLab
    r"AIza[\w-]{30,}|ya29\.[\w.-]{20,}[\w-]|GOCSPX-[\w-]{20,}",  # Google
    r"(?:xox[abeoprs]|xapp)-[[:alnum:]-]{10,}|hooks\.slack\.com/services/[\w/]{20,}",  # Slack
    r"[sr]k_(?:live|test)_[[:alnum:]]{10,}|whsec_[[:alnum:]]{20,}",  # Stripe
    r"(?:hf|gsk|npm|r8|shpat|dop_v1)_[[:alnum:]]{30,}",  # Hugging Face, Groq, npm and others
    r"(?:xai|pplx|pypi|nvapi|tvly)-[\w-]{32,}|lsv2_\w{32,}",
    r"SG\.[\w-]{16,}\.[\w-]{16,}",  # SendGrid
    r"\d{8,10}:AA[\w-]{30,}|key-[[:alnum:]]{32}\b|SK[0-9a-f]{32}\b",  # Telegram, Mailgun, Twilio
    r"(?:hvs\.|dapi|sq0[a-z]{3}-|lin_api_|ntn_|sbp_|dckr_pat_|ATATT|AGE-SECRET-KEY-)[\w=-]{24,}",
    r"eyJ[\w-]{8,}\.[\w-]{2,}\.[\w-]*",  # JWT
)
_SCHEME = (
    r"(?i:\bbearer|authorization[\"']?[:=] ?[\"']?(?:basic|token|api-?key|bot)) +[\w.~+/-]{8,}=*"
)
_URL_PASSWORD = r"://[\w.%+-]*:[^\s/\"'<>\[\]]+@|://[[:alnum:]]{24,}@"
# A block that was cut short has no last line; it is masked as far as it looks like a key.
_PRIVATE_KEY = (
    r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----"
    r"(?:(?:-?[\w\s+/=:,.])*-----END [A-Z ]*-----|(?:\s*[\w+/=]{16,})*(?:\s[\w+/=]+$)?)"
)
_WEBHOOK = r"/api/webhooks/\d{15,}/[\w-]{30,}"
_PASSWORD_HASH = r"\$(?:2[aby]|[156y]|apr1|argon2i?d?)\$[\w./$=,+]{22,}"
_WORDS = re.compile(r"(?:[A-Z]?[a-z]+|[A-Z]+)(?:[_./-](?:[A-Z]?[a-z]+|[A-Z]+))*+")


def _is_key(found: Candidate) -> bool:
    """Not the middle of a base64 blob, and not a slug such as `sk-learn-for-beginners`."""
    if found.before(1) == "-" and found.before(2)[0].isalnum():
        return False
    return not (found.value.count("-") > 2 and re.fullmatch(r"sk(?:-[a-z]{1,15})+", found.value))


def _credential(found: Candidate) -> Iterator[Candidate]:
    """Keep the name or scheme, and take the token unless it is plain words."""
    value = found.value.rstrip(".")
    token = re.split(r"[ :=\"']", value.rstrip("="))[-1]
    if not _WORDS.fullmatch(token) or (token.isalpha() and len(token) >= 20):
        yield found.part(len(value.rstrip("=")) - len(token), len(value))


def _url_password(found: Candidate) -> Iterator[Candidate]:
    yield found.part(found.value.find(":", 1) + 1 or 3, len(found.value) - 1)


RULES = (
    Rule("api_key", rf"\b(?:{'|'.join(_PREFIXED)})", when(_is_key)),
    Rule("api_key", _SCHEME, _credential),
    Rule("api_key", _URL_PASSWORD, _url_password),
    Rule("api_key", _PRIVATE_KEY, lambda found: (found,)),
    Rule("api_key", _WEBHOOK, lambda found: (found.part(len("/api/webhooks/"), len(found.value)),)),
    Rule("password", _PASSWORD_HASH, lambda found: (found,)),
)

import base64
import json
import random
import re
import subprocess
import sys
import uuid

import pytest

from otelmw.pii import DEFAULT_DETECTORS, Detector, Redactor

redactor = Redactor()
KINDS = {"EMAIL_ADDRESS", "PHONE_NUMBER", "CREDIT_CARD", "US_SSN", "IBAN_CODE", "IP_ADDRESS"}
TOKEN = "aB3dE5gH7j" * 4

FOUND = {
    "EMAIL": "bob@example.com|o'neil+tag@mail.example.co.uk|josé@exämple.de|bob%40example.com",
    "CARD": "378282246310005|3782 822463 10005|4111 1111 1111 1111|4111-1111-1111-1111|"
    "5555555555554444|2223003122003222|6011111111111117|3530111333300000|30569309025904|"
    "6200000000000005|4222222222222|6205 5000 0000 0000 004|4111\xa01111\xa01111\xa01111",
    "SSN": "482-91-3570|482 91 3570|482\u201191\u20113570",
    "IBAN": "DE89370400440532013000|DE89 3704 0044 0532 0130 00|gb82west12345698765432|"
    "FR14 2004 1010 0505 0001 3M02 606|NO93 8601 1117 947|BE68 5390 0754 7034",
    "IP_ADDRESS": "192.168.0.1|8.8.8.8|2001:db8::1|fe80::1ff:fe23:4567:890a|::ffff:10.1.2.3|"
    "2001:0db8:85a3:0000:0000:8a2e:0370:7334|d1f:8b2:3c:9e01:77aa:1:ffe:42",
    "PHONE": "+1 (415) 555-2671|415-555-2671|415.555.2671|(415) 555-2671 ext. 12|+14155552671|"
    "1-800-555-0199|+44 20 7946 0958|020 7946 0958|+49 (0)30 123456|030/1234567|06 12 34 56 78|"
    "+91 98765 43210|+55 (11) 91234-5678|+81-3-1234-5678|0044 20 7946 0958|+33.1.84.17.61.18|"
    "415 555 2671|+7 (495) 123-45-67|555 123 4567",
    "API_KEY": f"sk-proj-{TOKEN}|sk-ant-api03-{TOKEN}|AKIA{'IOSFODNN7EXAMPLE'}|ghp_{TOKEN[:36]}|"
    f"github_pat_{TOKEN}|AIza{TOKEN[:35]}|xoxb-1234-{TOKEN}|sk_live_{TOKEN}|"
    f"eyJ{TOKEN}.eyJ{TOKEN}.{TOKEN}|-----BEGIN RSA PRIVATE KEY-----\nProc-Type: 4,ENCRYPTED\n"
    f"DEK-Info: AES-128-CBC,00\n\n{TOKEN}\nAB==\n-----END RSA PRIVATE KEY-----",
}
OTHERS = (
    "4111111111111112|4111 1111 1111 1112|order 482913570|order 415-555-2671|"
    "order 4222222222222|order 112-4567890-1234567|invoice INV-2024-001234|"
    "2024-05-15T15:00:00+05:30|01.02.2024 10:30|call me on 2024-05-15|call me on 05/15/2024|"
    "call me on 01.02.24|office 2019-2024|1715785200123|1715785200|$1,234,567.89|1 299 000 EUR|"
    "1.234.567,89|+1234567.89|up +12 345 678|3.14159265358979|v1.2.3.4|version 10.0.0.1|"
    "Chrome/120.0.0.0|1.3.6.1.4.1|10.0.19045.3570|pkg==1.2.3.4|999.1.1.1|+37.774929 -122.419416|"
    "37.7749, -122.4194|ISBN 978-0-306-40615-7|ZIP 02139-4307|12:30:45|00:1a:2b:3c:4d:5e|"
    "a[1::2]|std::vector|logo@2x.png|react@18.2.0|the bearer certificate|1Z999AA10123456784|"
    "sk-learn-tutorial-for-beginners|api_key=YOUR_API_KEY_GOES_HERE|gpt-4o-2024-08-06|"
    "tool calls: 12345678|DE00370400440532013000|0.4111111111111111|100 200 3000|"
    "credit_card_4421486|01 02 03 04 05 06 07 08|The answer is 1234567|"
    "the office is at 1703 2202 Main St|03262 2437 Main St|the phone costs 1 299 999|"
    "2024-05-15 15:00:00 +0000 2024|(2019) 123-145|05-2024 12345"
)


@pytest.mark.parametrize(
    ("kind", "value"), [(kind, value) for kind, row in FOUND.items() for value in row.split("|")]
)
def test_each_kind_is_masked_whole_in_any_surroundings(kind, value):
    for frame in ("{}", "It is {}.", "<{}>, ok", "é😀\ud800 {} \udfff", "连络{}谢谢", "x={}\n"):
        assert redactor.text(frame.format(value)) == frame.format(f"[{kind}]")


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("call me on 9472 7916?", "call me on [PHONE]?"),
        ("Phone:\n5403926876", "Phone:\n[PHONE]"),
        ("416 60 039 office", "[PHONE] office"),
        ("415-555-2671 415-555-2672", "[PHONE] [PHONE]"),
        ("Need help with an order? 415-555-2671", "Need help with an order? [PHONE]"),
        ("my SSN is 482913570", "my SSN is [SSN]"),
        ("4111 1111 1111 1111 12/27", "[CARD] 12/27"),
        ("2 4111111111111111 5555555555554444", "2 [CARD] [CARD]"),
        ("7,4111111111111111,bob@example.com", "7,[CARD],[EMAIL]"),
        (
            "http://10.0.0.7:8080/a and [2001:db8::1]:443",
            "http://[IP_ADDRESS]:8080/a and [[IP_ADDRESS]]:443",
        ),
        (f"Authorization: Bearer {TOKEN}", "Authorization: Bearer [API_KEY]"),
        (f"aws_secret_access_key = {TOKEN}", "aws_secret_access_key = [API_KEY]"),
        ("postgres://app:s3cret@db/app", "postgres://app:[API_KEY]@db/app"),
        (f"-----BEGIN PRIVATE KEY-----\n{TOKEN}\nab", "[API_KEY]"),
    ],
)
def test_matches_in_context(text, masked):
    assert redactor.text(text) == masked


@pytest.mark.parametrize("text", OTHERS.split("|"))
def test_other_numbers_stay(text):
    assert redactor.text(text) is text


def test_protocol_identifiers_stay():
    rng = random.Random(1)
    values = [str(uuid.UUID(int=rng.getrandbits(128))) for _ in range(5000)]
    values += [rng.randbytes(16).hex() for _ in range(2000)]
    values += [base64.b64encode(rng.randbytes(500_000)).decode(), rng.randbytes(500_000)]
    values += [base64.urlsafe_b64encode(rng.randbytes(500_000)).decode(), "call_4111111111111111"]
    values += ["12345678-1234-1234-1234-123456789012", "00000000-0000-0000-0000-000000000000"]
    assert [value for value in values if redactor.redact(value) is not value] == []


def test_accuracy_on_public_sentences(corpus):
    removed, changed = [], []
    for row in corpus("pii_sentences.jsonl"):
        text, spans = row["text"], [span for span in row["spans"] if span["kind"] in KINDS]
        kept = redactor.pieces(list(text))
        for span in spans:
            removed.append(not any(piece.isalnum() for piece in kept[span["start"] : span["end"]]))
        if not spans:
            changed.append("".join(kept) != text)
    assert sum(removed) / len(removed) >= 0.97
    assert sum(changed) / len(changed) <= 0.005


def test_real_tool_arguments_stay(corpus):
    arguments = [
        call["function"]["arguments"]
        for row in corpus("airline_conversations.jsonl")
        for message in row["messages"]
        for call in message.get("tool_calls") or ()
    ]
    assert len(arguments) == 577
    for value in (arguments, [json.loads(text) for text in arguments]):
        assert redactor.redact(value) is value


def test_custom_detectors_extend_the_defaults():
    custom = Redactor(
        [
            *DEFAULT_DETECTORS,
            Detector("staff_id", r"E\d{4}", check=lambda value: value != "E0000"),
            re.compile(r"(?<=pin )\d+"),
            lambda text: [(0, 1, "first")],
        ]
    )
    masked = custom.text("é\ud800 E1234 E0000 pin 12 bob@example.com")
    assert masked == "[FIRST]\ud800 [STAFF_ID] E0000 pin [REDACTED] [EMAIL]"


def test_custom_detectors_leave_the_protocol_alone():
    call = {"id": "call_123456", "type": "function", "index": 0, "signature": "a1" * 40}
    assert Redactor([re.compile(r"\w+")]).redact(call) is call


def test_only_the_chosen_detectors_run():
    assert Redactor(["ssn"]).text("bob@example.com 482-91-3570") == "bob@example.com [SSN]"
    assert Redactor([]).text("bob@example.com") == "bob@example.com"


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: Redactor(["emails"]), ValueError, "Did you mean 'email'"),
        (lambda: Redactor([3]), TypeError, "not 3"),
        (lambda: Redactor(fields=[""]), ValueError, "fields must be"),
        (lambda: Detector("x", "(?<=a)b"), ValueError, "re.compile"),
        (lambda: Detector('a"b', "x"), ValueError, "name"),
        (lambda: Redactor([lambda text: [(0, 9)]]).text("a"), ValueError, "outside the text"),
    ],
)
def test_bad_configuration_names_its_cause(build, error, message):
    with pytest.raises(error, match=message):
        build()


def test_import_loads_no_engine():
    code = "import sys, otelmw.pii; assert not {'re2', 'spacy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)

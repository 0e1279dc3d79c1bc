import socket
from importlib.util import find_spec

import pytest

from otelmw.pii import Redactor, names
from tests.support.needs import missing


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    attempts = []

    def refuse(*arguments, **_):
        attempts.append(arguments)
        raise OSError("no network in this test")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    names.load.cache_clear()
    yield
    assert attempts == []


def test_names_are_masked_offline():
    if not find_spec("presidio_analyzer") or not any(map(find_spec, names.MODELS)):
        missing("Presidio or its spaCy model is not installed")
    redactor = Redactor(["person", "email"])
    sentence = "Please ask Maria Johnson at mj@example.com. "
    assert redactor.text("\ud800 " + sentence) == "\ud800 Please ask [PERSON] at [EMAIL]. "
    assert "Johnson" not in redactor.text("it is so. " * 1998 + sentence)


@pytest.mark.parametrize(
    ("installed", "message"), [((), r"otelmw\[presidio\]"), (("presidio_analyzer",), "spaCy model")]
)
def test_a_missing_part_is_named_at_construction(monkeypatch, installed, message):
    monkeypatch.setattr(names, "find_spec", lambda name: name if name in installed else None)
    with pytest.raises(ImportError, match=message):
        Redactor(["person"])

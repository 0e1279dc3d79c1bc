"""Logs, configuration, code, tables and other languages."""

import re
from pathlib import Path

from otelmw.pii import Redactor


def shares(rows):
    """Of the secrets that vanish, and of the strings to keep that change."""
    masked = [(Redactor().text(row["text"]), row) for row in rows]
    gone = [each not in text for text, row in masked for each in row["secrets"]]
    changed = [each not in text for text, row in masked for each in row["keep"]]
    return sum(gone) / len(gone), sum(changed) / len(changed)


def test_our_own_lines():
    marked = Path(__file__).with_name("hard_lines.txt").read_text(encoding="utf-8").splitlines()
    lines = [line.replace("⏎", "\n") for line in marked if not line.startswith("#")]
    gone, changed = shares(
        {
            "text": re.sub("[⟦⟧⟨⟩]", "", line),
            "secrets": re.findall("⟦(.*?)⟧", line),
            "keep": re.findall("⟨(.*?)⟩", line),
        }
        for line in lines
    )
    assert gone >= 0.99 and changed == 0


def test_the_public_lines(corpus):
    gone, changed = shares(corpus("pii_hard.jsonl"))
    assert gone >= 0.92 and changed <= 0.03


def test_a_column_is_masked_by_a_field_of_its_name():
    masked = Redactor(fields=["salary"]).text('name,salary\r\n"Lee, Ann",84000\r\nBo,\r\n')
    assert masked == 'name,salary\r\n"Lee, Ann",[REDACTED]\r\nBo,\r\n'


def test_masking_twice_changes_nothing_more():
    redactor, text = Redactor(), Path(__file__).with_name("hard_lines.txt").read_text("utf-8")
    for line in re.sub("[⟦⟧⟨⟩]", "", text).splitlines():
        once = redactor.text(line.replace("⏎", "\n"))
        assert redactor.text(once) == once

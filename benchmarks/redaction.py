"""Redaction speed against Presidio's pattern recognisers, and its growth up to 10 MB.

Run `python benchmarks/redaction.py`. With `OTELMW_CORPUS` set, the public sentences are timed too.
"""

import json
import os
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from otelmw.pii import Redactor

PROSE = "Your flight on 2024-05-15 leaves at 15:00 and costs $249. Bags may be added later on. "
CONTACT = "Write to bob@example.com or call 415-555-2671 about card 4111 1111 1111 1111. "
TYPICAL = PROSE * 11 + CONTACT
SIZES = (100_000, 1_000_000, 10_000_000)
UNITS = {
    "Prose with some matches": TYPICAL,
    "Non-ASCII prose": "Grüße aus Köln, 你好。" * 20 + CONTACT,
    "Nothing but matches": CONTACT,
    "JSON rows": json.dumps({"id": 17, "note": PROSE, "to": "bob@example.com"}) + ",",
    "Unbroken letters": "a",
    "Unbroken digit groups": "4111 ",
    "Unbroken assignments": "password=key=",
    "Rows of a table": "name,phone,total\nAnn,4155552671,12\n",
    "Numbers to look up": "x 612 34 56 78, ",
    "Unfinished addresses and keys": "a@b -----BEGIN PRIVATE KEY-----",
}


def seconds(run: Callable[[str], object], texts: Sequence[str], rounds: int = 1) -> float:
    """The process CPU time of the quickest round."""
    times = []
    for _ in range(rounds):
        start = time.process_time()
        for text in texts:
            run(text)
        times.append(time.process_time() - start)
    return min(times)


def presidio(text: str, recognisers: Sequence[Any]) -> list[object]:
    return [each.analyze(text, each.supported_entities, None) for each in recognisers]


def workloads() -> dict[str, list[str]]:
    texts = {"1 KB of prose with three matches": [TYPICAL] * 50}
    if folder := os.environ.get("OTELMW_CORPUS"):
        with (Path(folder) / "pii_sentences.jsonl").open(encoding="utf-8") as lines:
            texts["Public sentences"] = [json.loads(line)["text"] for line in lines]
    return texts


def compare(redactor: Redactor) -> None:
    import tldextract
    from presidio_analyzer import predefined_recognizers

    kinds = ("Email", "Phone", "CreditCard", "UsSsn", "Iban", "Ip")
    recognisers = [getattr(predefined_recognizers, f"{kind}Recognizer")() for kind in kinds]
    print("| Input | otelmw, µs | Presidio, µs | Times as fast |\n|---|--:|--:|--:|")
    # The default extractor fetches the public suffix list.
    offline = tldextract.TLDExtract(suffix_list_urls=(), cache_dir=None)
    with patch.object(tldextract, "extract", offline):
        for name, texts in workloads().items():
            ours, theirs = (
                seconds(run, texts, rounds=3) / len(texts) * 1e6
                for run in (redactor.text, partial(presidio, recognisers=recognisers))
            )
            print(f"| {name} | {ours:,.1f} | {theirs:,.0f} | {theirs / ours:.0f} |")


def sample(unit: str, size: int) -> str:
    text = unit * (size // len(unit))
    return f"[{text[:-1]}]" if unit.startswith("{") else text


def growth(redactor: Redactor) -> None:
    print("| µs per KB | 100 KB | 1 MB | 10 MB |\n|---|--:|--:|--:|")
    for name, unit in UNITS.items():
        rates = (seconds(redactor.text, [sample(unit, size)]) / size * 1e9 for size in SIZES)
        print(f"| {name} | {' | '.join(f'{rate:,.0f}' for rate in rates)} |", flush=True)


def main() -> None:
    redactor = Redactor()
    compare(redactor)
    print()
    growth(redactor)


if __name__ == "__main__":
    main()

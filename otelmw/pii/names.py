"""People's names, through Presidio and a spaCy model that is already installed."""

from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from typing import Any

MODELS = ("en_core_web_lg", "en_core_web_md", "en_core_web_sm")
# spaCy needs about 1 GB for 100,000 characters, so long texts go in overlapping windows.
_WINDOW, _OVERLAP = 20_000, 200


@cache
def load() -> tuple[Any, Any]:
    """Presidio's language engine and its name recogniser.

    `AnalyzerEngine` is left out: it downloads a missing model, and its email recogniser fetches
    the public suffix list.
    """
    if find_spec("presidio_analyzer") is None:
        raise ImportError("The 'person' detector needs Presidio: pip install 'otelmw[presidio]'")
    model = next((name for name in MODELS if find_spec(name)), None)
    if model is None:
        raise ImportError(
            "The 'person' detector needs an English spaCy model, and downloads none itself: "
            "python -m spacy download en_core_web_sm"
        )
    import spacy
    from presidio_analyzer.nlp_engine import SpacyNlpEngine
    from presidio_analyzer.predefined_recognizers import SpacyRecognizer

    engine: Any = SpacyNlpEngine(models=[{"lang_code": "en", "model_name": model}])
    engine.nlp = {"en": spacy.load(model)}
    return engine, SpacyRecognizer(supported_entities=["PERSON"])


def people(text: str) -> Iterator[tuple[int, int, str]]:
    engine, recogniser = load()
    for offset in range(0, len(text), _WINDOW):
        window = text[offset : offset + _WINDOW + _OVERLAP]
        for found in recogniser.analyze(window, ["PERSON"], engine.process_text(window, "en")):
            yield offset + found.start, offset + found.end, "person"

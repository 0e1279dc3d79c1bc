"""Find and mask personal data and secrets in text, nested values and finished streams."""

from otelmw.core.text import RedactionError
from otelmw.pii.detectors import DEFAULT_DETECTORS, Detector
from otelmw.pii.redactor import Redactor
from otelmw.pii.walk import MAX_DEPTH

__all__ = ["DEFAULT_DETECTORS", "MAX_DEPTH", "Detector", "RedactionError", "Redactor"]

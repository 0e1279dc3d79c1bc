"""What a model call consumed."""

import math
from collections import Counter
from collections.abc import Mapping
from decimal import Decimal
from numbers import Real
from types import MappingProxyType
from typing import Any

# Billed units beyond the five token counts, named as genai-prices names them.
UNITS = frozenset(
    {
        "audio_seconds",
        "cache_audio_read_tokens",
        "cache_image_read_tokens",
        "cache_write_1h_tokens",
        "input_annotated_document_pages",
        "input_audio_seconds",
        "input_audio_tokens",
        "input_characters",
        "input_document_pages",
        "input_image_tokens",
        "input_text_messages",
        "input_video_tokens",
        "output_audio_tokens",
        "output_citation_tokens",
        "output_image_tokens",
        "output_video_tokens",
        "storage_searches",
        "web_searches",
    }
)

_COUNTS = (
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "reasoning_tokens",
)
_LIMIT = 2**63  # span attributes are 64-bit integers
_NO_UNITS: dict[str, float] = {}


class Usage:
    """The tokens and other billed units of a model call.

    Totals are inclusive: `input_tokens` contains cache reads and writes, and `output_tokens`
    contains reasoning. A total smaller than its parts has left them out, so they are added to it.

    Other billed units are keywords, such as `web_searches=2`, `input_audio_tokens=300` or
    `cache_write_1h_tokens=1000`. `service_tier` ("flex", "priority", "batch"), `speed`
    ("fast") and `inference_geo` ("us") select the rates.
    """

    __slots__ = (
        "_units",
        "cache_read_tokens",
        "cache_write_tokens",
        "inference_geo",
        "input_tokens",
        "output_tokens",
        "reasoning_tokens",
        "service_tier",
        "speed",
    )

    def __init__(
        self,
        input_tokens: int = 0,
        output_tokens: int = 0,
        cache_read_tokens: int = 0,
        cache_write_tokens: int = 0,
        reasoning_tokens: int = 0,
        *,
        service_tier: str | None = None,
        speed: str | None = None,
        inference_geo: str | None = None,
        **units: float,
    ) -> None:
        read, write, reasoning = cache_read_tokens, cache_write_tokens, reasoning_tokens
        if not (
            type(input_tokens) is type(output_tokens) is int
            and type(read) is type(write) is type(reasoning) is int
            and 0 <= input_tokens | output_tokens | read | write | reasoning < _LIMIT
        ):
            counts = input_tokens, output_tokens, read, write, reasoning
            input_tokens, output_tokens, read, write, reasoning = map(_tokens, _COUNTS, counts)
        if service_tier is not None and not isinstance(service_tier, str):
            raise TypeError(f"service_tier must be text, not {type(service_tier).__name__}")
        if speed is not None and not isinstance(speed, str):
            raise TypeError(f"speed must be text, not {type(speed).__name__}")
        cached = read + write
        self.input_tokens = input_tokens if cached <= input_tokens else input_tokens + cached
        self.output_tokens = (
            output_tokens if reasoning <= output_tokens else output_tokens + reasoning
        )
        self.cache_read_tokens = read
        self.cache_write_tokens = write
        self.reasoning_tokens = reasoning
        self.service_tier = service_tier
        self.speed = speed
        self.inference_geo = "us" if inference_geo == "us" else None  # no other has its own rates
        self._units = _checked_units(units) if units else _NO_UNITS

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def units(self) -> Mapping[str, float]:
        """The other billed units that are not zero."""
        return MappingProxyType(self._units)

    def without(self, unit: str) -> "Usage":
        """The same, less one of its other billed units."""
        return Usage(**{name: n for name, n in self._given().items() if name != unit})

    def __add__(self, other: "Usage") -> "Usage":
        """Add the counts. Price each call before adding: rates depend on a call's size and tier."""
        if not isinstance(other, Usage):
            return NotImplemented
        total = Usage.__new__(Usage)  # both sides are checked already
        total.input_tokens = self.input_tokens + other.input_tokens
        total.output_tokens = self.output_tokens + other.output_tokens
        total.cache_read_tokens = self.cache_read_tokens + other.cache_read_tokens
        total.cache_write_tokens = self.cache_write_tokens + other.cache_write_tokens
        total.reasoning_tokens = self.reasoning_tokens + other.reasoning_tokens
        total.service_tier = self.service_tier if self.service_tier == other.service_tier else None
        total.speed = self.speed if self.speed == other.speed else None
        total.inference_geo = self.inference_geo and other.inference_geo
        total._units = self._units
        if other._units:
            total._units = dict(Counter(self._units) + Counter(other._units))
        return total

    def __eq__(self, other: object) -> bool:
        return self._given() == other._given() if isinstance(other, Usage) else NotImplemented

    def __repr__(self) -> str:
        return f"Usage({', '.join(f'{name}={value!r}' for name, value in self._given().items())})"

    def _given(self) -> dict[str, Any]:
        names = (*_COUNTS, "service_tier", "speed", "inference_geo")
        return {name: value for name in names if (value := getattr(self, name))} | self._units


def checked_amount(name: str, value: object) -> float:
    """Return a count or price as a float, or raise an error that names it."""
    if isinstance(value, bool) or not isinstance(value, Real | Decimal):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    if value != value or value < 0 or not value < _LIMIT:
        raise ValueError(f"{name} must be finite, not negative and below 2**63")
    return float(value)


def _tokens(name: str, value: object) -> int:
    return math.ceil(checked_amount(name, value))


def _checked_units(units: dict[str, float]) -> dict[str, float]:
    for name in units.keys() - UNITS:
        known = ", ".join([*_COUNTS, *sorted(UNITS)])
        raise TypeError(f"Usage has no unit {name!r}; the units are {known}")
    amounts = {name: checked_amount(name, count) for name, count in units.items()}
    return {name: int(n) if n.is_integer() else n for name, n in amounts.items() if n}

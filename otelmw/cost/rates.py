"""The arithmetic for usage that holds only text tokens."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf

from otelmw.core.usage import Usage


@dataclass(frozen=True, slots=True)
class Rates:
    """One model's prices at one time and service tier, in USD per million tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    # Prices what these rates cannot: other billed units, and input above `max_input`.
    calculate: Callable[[Usage], float | None]
    max_input: float = inf
    #: In tokens, if the catalogue lists it.
    context_window: int | None = None
    #: False for the user's own price, to which no surcharge applies.
    is_listed: bool = True

    def cost(self, usage: Usage) -> float | None:
        if usage._units or usage.input_tokens > self.max_input:
            return self.calculate(usage)
        read, write = usage.cache_read_tokens, usage.cache_write_tokens
        uncached = usage.input_tokens - read - write
        return (
            (uncached * self.input if uncached > 0 else 0.0)
            + read * self.cache_read
            + write * self.cache_write
            + usage.output_tokens * self.output
        ) / 1e6


UNKNOWN = Rates(0, 0, 0, 0, calculate=lambda usage: None, max_input=-1)

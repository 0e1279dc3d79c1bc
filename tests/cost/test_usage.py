import copy
import pickle
from decimal import Decimal

import pytest

from otelmw.core.usage import Usage

COUNTS = [
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "reasoning_tokens",
    "web_searches",
]


@pytest.mark.parametrize("name", COUNTS)
@pytest.mark.parametrize(
    ("value", "error"),
    [
        (-1, ValueError),
        (float("nan"), ValueError),
        (float("inf"), ValueError),
        (2**2000, ValueError),
        ("3", TypeError),
        (None, TypeError),
        (True, TypeError),
    ],
    ids=["negative", "nan", "inf", "huge", "text", "none", "bool"],
)
def test_bad_count_names_its_field(name, value, error):
    with pytest.raises(error, match=name):
        Usage(**{name: value})


@pytest.mark.parametrize("name", ["prompt_tokens", "service_tier", "speed"])
def test_bad_keyword_is_named(name):
    with pytest.raises(TypeError, match=name):
        Usage(**{name: 5})


def test_estimates_round_up_to_whole_tokens():
    assert repr(Usage(2.5, Decimal(3))) == "Usage(input_tokens=3, output_tokens=3)"


def test_total_smaller_than_its_parts_left_them_out():
    assert Usage(3, 5, 100, 20, 40) == Usage(123, 45, 100, 20, 40)
    assert Usage(123, 45, 100, 20, 40).total_tokens == 168


def test_adding_sums_counts_and_keeps_only_a_shared_tier():
    first = Usage(100, 10, 5, 4, 3, service_tier="flex", web_searches=1)
    second = Usage(250, 20, 1, 1, 1, web_searches=2, audio_seconds=0.5)
    assert first + second == Usage(350, 30, 6, 5, 4, web_searches=3, audio_seconds=0.5)
    assert (first + first).service_tier == "flex"
    assert first.units == {"web_searches": 1}


def test_usage_survives_copy_pickle_and_repr():
    usage = Usage(10, 5, speed="fast", web_searches=2, input_audio_tokens=0)
    assert pickle.loads(pickle.dumps(usage)) == copy.deepcopy(usage) == eval(repr(usage)) == usage
    assert usage != Usage(10, 5)

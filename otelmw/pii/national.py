"""Asks `phonenumbers` about one candidate. Over a whole text it would triple the time."""

import re
from functools import cache
from typing import Any

_REGIONS = """AR AT AU BE BR CH CN CO CZ DE DK EG ES FI FR GB GR ID IE IL IN IT JP KE KR MX NG NL NO
NZ PH PK PL PT RO RU SA SE SG TH TR UA US VN ZA"""
_GROUP = re.compile(r"\d+")


@cache
def _mobile_patterns() -> list[tuple[str, str, Any]]:
    """(region, trunk prefix, test). The library's own patterns rule most candidates out quickly."""
    from phonenumbers import PhoneMetadata

    every: list[Any] = [PhoneMetadata.metadata_for_region(name) for name in _REGIONS.split()]
    return [
        (each.id, each.national_prefix or "", re.compile(each.mobile.national_number_pattern))
        for each in every
    ]


def mobile_regions(digits: str) -> list[str]:
    """Where this is a mobile number, as it is dialled inside the country."""
    return [
        region
        for region, trunk, pattern in _mobile_patterns()
        if pattern.fullmatch(digits.removeprefix(trunk))
    ]


def is_written_as_in(region: str, number: str) -> bool:
    """Whether the digits are grouped as that country groups them."""
    import phonenumbers

    trunk = phonenumbers.ndd_prefix_for_region(region, True) or ""
    own = "".join(_GROUP.findall(number)).removeprefix(trunk)
    code = phonenumbers.country_code_for_region(region)
    parsed = phonenumbers.PhoneNumber(code, int(own), italian_leading_zero=own[0] == "0")
    forms = phonenumbers.PhoneNumberFormat
    national, abroad = (
        _GROUP.findall(phonenumbers.format_number(parsed, form))
        for form in (forms.NATIONAL, forms.INTERNATIONAL)
    )
    return _GROUP.findall(number) in (national, abroad[1:])

"""Tells a random value, of any alphabet, from words and code."""

import re
from functools import cache
from itertools import pairwise

# Each letter, then those that often follow it. These 250 pairs are 95% of those in the words of source code.
_FOLLOWERS = (
    "abcdfgiklmnprstuvy baeilorsu cacehiklortu dadeilosu eabcdefgilmnpqrstvwxy faefilortu gaehilnorsu haeiort "
    "iabcdefglmnoprstvz je keis ladeilostuy mabeimopsu nacdefgilnostuvy oabcdfgiklmnoprstuvw paeiloprstuy qu "
    "racdegiklmnorstuvy sacehikopstuy tacehiloprstuwy uabcdeilmnprst vaei waehior xceipt yopst ze"
)
_USUAL_PAIRS = {group[0] + letter for group in _FOLLOWERS.split() for letter in group[1:]}
_JOINERS = "_-./:, "
_JUDGED = 128
_PART_OF_NAME = re.compile(rb"(?:[a-z]{0,10}|[A-Z]{0,10}|(?:[A-Z]?[a-z]{2,10}){1,2}+)\d{0,4}[A-Za-z]?")


def looks_random(value: bytes) -> bool:
    """Whether a value looks random, unlike a name in code such as settings.OAUTH2_CLIENT_SECRET."""
    # Real words score lower with each letter, so the bar is lower for a long run of letters and digits.
    enough = 4 if not value.isalnum() else max(-1, min(4, 8 - len(value) / 3))
    return oddness(value) >= enough and not _is_joined_words(value[:_JUDGED])


def oddness(value: bytes) -> float:
    """A score: roughly the logarithm of how much likelier the value is to be random than to be written."""
    return sum(map(_oddness_of_pair, pairwise(value[:_JUDGED].decode("latin-1"))))


@cache
def _oddness_of_pair(pair: tuple[str, str]) -> float:
    first, second = pair
    if first in _JOINERS or second in _JOINERS:
        return 0
    if first.isalpha() and second.isalpha():
        if first.islower() and second.isupper():
            return 1
        return -1 if (first + second).lower() in _USUAL_PAIRS else 0 if first == second else 1.8
    if first.isdigit() and second.isdigit():
        return 0.3
    return 1.5 if first.isalnum() and second.isalnum() else 1


def _is_joined_words(value: bytes) -> bool:
    """Whether a value is a name like CKM_PBE_SHA1_RC2: odd, but made of short parts that are each in one case."""
    parts = re.split(rb"[_.:/-]+", value)
    is_name = b"_" in value or b"." in value or oddness(value) < len(value) / 2
    return len(parts) > 1 and is_name and all(map(_PART_OF_NAME.fullmatch, parts))

"""Tags: the keys and values that tell sessions apart. In facts, each is one text, `KEY=VALUE`."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

VARIABLE = "WITTY_INSIGHT_TAGS"
TITLE = "name"
SCORE = re.compile(r"score|reward", re.IGNORECASE)
"""Matches the keys of tags for which higher is better."""
LONGEST_KEY, LONGEST_VALUE, MOST_TAGS = 64, 512, 64

Tags = dict[str, str]

_KEY = re.compile(rf"[^\x00-\x1f\x7f\ud800-\udfff=<>,]{{1,{LONGEST_KEY}}}")
_VALUE = re.compile(rf"[^\x00\ud800-\udfff]{{1,{LONGEST_VALUE}}}")
_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_WHOLE_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,14})(?:\.0)?")
_OTHER_RELATION = re.compile(rf"[^=]*(?:[!~]=|==|=[<>]\s*{_NUMBER.pattern}$)")
_RULE = f"a key has 1 to {LONGEST_KEY} characters and none of = < > or a comma, and a value has 1 to {LONGEST_VALUE}"


class TagFilter(NamedTuple):
    """Its key and its text are compared without regard to case."""

    key: str
    relation: Literal["", "=", ">=", "<=", "holds"] = ""
    value: str | float = ""


def parse_key(text: str) -> str:
    """Raises ValueError, as the other parsers do."""
    if not _KEY.fullmatch(key := text.strip()):
        raise ValueError(f"{text[:80]!r} is not a tag's key: {_RULE}")
    return key


def parse_tag(text: str) -> tuple[str, str]:
    for tag in tags_in([text]).items():
        return tag
    raise ValueError(f"{text[:80]!r} is not KEY=VALUE: {_RULE}")


def parse_filter(text: str) -> TagFilter:
    if _OTHER_RELATION.match(text):
        raise ValueError(f"{text[:80]!r} is none of KEY, KEY=VALUE, KEY>=NUMBER and KEY<=NUMBER")
    if bound := re.fullmatch(r"([^=<>]*)([<>])(=?)(.*)", text, re.DOTALL):
        if not bound[3] or (number := number_in(bound[4].strip())) is None:
            raise ValueError(f"{text[:80]!r} is neither KEY>=NUMBER nor KEY<=NUMBER")
        return TagFilter(parse_key(bound[1]).casefold(), ">=" if bound[2] == ">" else "<=", number)
    if "=" not in text:
        return TagFilter(parse_key(text).casefold())
    key, value = parse_tag(text)
    # Other values may be names that only look like numbers, such as the tasks 1.1 and 1.10.
    number = number_in(value) if SCORE.search(key) or _WHOLE_NUMBER.fullmatch(value) else None
    return TagFilter(key.casefold(), "=", value.casefold() if number is None else number)


def tags_in(texts: Iterable[str]) -> Tags:
    """Those of the texts that are tags. Of two with one key, the later counts."""
    pairs = (text.partition("=")[::2] for text in texts)
    return tags_among({key.strip(): value for key, value in pairs})


def tags_among(values: Mapping[str, object]) -> Tags:
    """The entries of a JSON object that can be tags: short texts, numbers and truth values.

    A key's case does not matter, so the title's key is given the spelling under which its readers look for it.
    """
    texts = {
        TITLE if key.casefold() == TITLE else key: (
            str(value).lower() if isinstance(value, bool) else str(value).strip()
        )
        for key, value in values.items()
        if isinstance(value, str | int | float)
    }
    return {key: text for key, text in texts.items() if _KEY.fullmatch(key) and _VALUE.fullmatch(text)}


def written(tags: Tags) -> tuple[str, ...]:
    return tuple(f"{key}={value}" for key, value in tags.items())


def in_variable(value: str) -> tuple[str, ...]:
    return written(tags_in(value.split(",")))


def number_in(value: str) -> float | None:
    return float(value) if _NUMBER.fullmatch(value) and math.isfinite(float(value)) else None


def value_of(tags: Tags | None, key: str) -> str | None:
    return next((value for name, value in (tags or {}).items() if name.casefold() == key.casefold()), None)


def score_of(tags: Tags | None, key: str) -> float | None:
    return number_in(value_of(tags, key) or "")


def changed(tags: Tags, changes: Iterable[str]) -> Tags:
    """Each change is a tag to set, or a key alone to remove. The result is sorted by key."""
    result = dict(tags)
    for change in changes:
        key = change.partition("=")[0].casefold()
        result = {name: value for name, value in result.items() if name.casefold() != key} | tags_in([change])
    return dict(sorted(result.items()))

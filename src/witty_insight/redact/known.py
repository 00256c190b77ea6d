"""The secrets whose values we have learned. They are kept in memory only."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote

from witty_insight.redact.patterns import Span, any_of

MOST_KNOWN = 2000
"""Past this, the values that were last seen longest ago are forgotten."""
_JSON_DEPTH = 3
_NUMBER = re.compile(rb"[\d.eE+-]+")
_INSIDE_WORD = re.compile(rb"(?<!\\)(?<!\\u[\da-f]{3})(?<! -)[A-Za-z\d]\Z|_\Z")
_INSIDE_NUMBER = re.compile(rb"(?:[:,\[]|\A)\s*[\d.-]*\Z")
_INSIDE_ESCAPE = re.compile(rb"(?<!\\)\\(?:\\\\)*(?:u[\da-f]{,3})?\Z")


class KnownSecrets:
    def __init__(self, values: Iterable[str] = ()) -> None:
        self._values: dict[str, None] = {}
        self._pattern: Any = None
        self.gained = 0
        """How many values were new."""
        self.add(values)

    def add(self, values: Iterable[str]) -> None:
        for value in sorted(values):
            if self._values.pop(value, True):
                self._pattern = None
                self.gained += 1
            self._values[value] = None
        while len(self._values) > MOST_KNOWN:
            del self._values[next(iter(self._values))]

    def may_be_in(self, text: bytes) -> bool:
        return bool(self._values and self._compiled().search(text))

    def spans(self, text: bytes) -> Iterator[Span]:
        if self._values:
            yield from (
                found.span() for found in self._compiled().finditer(text) if _stands_alone(text, found)
            )

    def _compiled(self) -> Any:
        if self._pattern is None:
            self._pattern = any_of({one for value in self._values for one in _spellings(value)})
        return self._pattern


def _spellings(value: str) -> Iterator[bytes]:
    """A value as it is, and as a URL or nested JSON would escape it."""
    plain = value.encode("utf-8", "replace")
    yield from (plain, quote(plain, safe="").encode())
    for is_ascii in (True, False):
        escaped = plain.decode()
        for _ in range(_JSON_DEPTH):
            yield (escaped := json.dumps(escaped, ensure_ascii=is_ascii)[1:-1]).encode()


def _stands_alone(text: bytes, found: Any) -> bool:
    """A word or a number can be part of a longer one by chance, and a number can be part of JSON's syntax."""
    start, end = found.span()
    value, before, after = text[start:end], text[max(0, start - 24) : start], text[end : end + 1]
    is_number = _NUMBER.fullmatch(value)
    if (is_number and _INSIDE_NUMBER.search(before)) or (
        _INSIDE_ESCAPE.search(before) and value[:1] in b"nrtu"
    ):
        return False
    is_plain = is_number or (value.isalpha() and len(value) < 16)
    return not (is_plain and (_INSIDE_WORD.search(before) or after.isalnum() or after == b"_"))

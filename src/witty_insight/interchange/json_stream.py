"""Reads JSON of any length a value at a time, holding little more than the value."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

LARGEST_VALUE = 256 << 20
"""In characters: one entry of a HAR, or the steps of one trajectory."""

_WINDOW = 1 << 17
_SPACE = re.compile(r"[ \t\r\n]*")
_decode = json.JSONDecoder(strict=False, parse_constant=str).raw_decode


class JsonStream:
    """Raises ValueError, whose message completes "it …"."""

    def __init__(self, text: TextIO) -> None:
        self._text = text
        self._window = ""
        self._at = self._dropped = self._last_length = 0

    def peek(self) -> str:
        """The next character that is not white space, or nothing at the end."""
        while True:
            self._at = _SPACE.match(self._window, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._window) or not self._read_more():
                return self._window[self._at : self._at + 1]

    def ahead(self, length: int) -> str:
        self.peek()
        return self._window[self._at : self._at + length]

    def value(self) -> Any:
        self.peek()
        # Values are like their neighbours, and a parse that meets the window's end is lost work.
        expected = self._last_length * 5 // 4
        if len(self._window) - self._at < min(expected, LARGEST_VALUE):
            self._read_more(expected)
        while True:
            try:
                value, end = _decode(self._window, self._at)
            except json.JSONDecodeError as error:
                may_go_on = error.msg.startswith("Unterminated") or error.pos > len(self._window) - 16
                position = self._dropped + error.pos
                if not (may_go_on and self._read_more()):
                    raise self._broken(position) from None
            except RecursionError:
                raise ValueError("is nested too deeply") from None
            except ValueError:
                raise ValueError("has a number with too many digits") from None
            else:
                # A number may go on beyond the window.
                if not isinstance(value, int | float) or end < len(self._window) - 2 or not self._read_more():
                    self._at, self._last_length = end, end - self._at
                    return value

    def keys(self) -> Iterator[str]:
        """Of the object that comes next. The caller reads each one's value."""
        for _ in self._items("{", "}"):
            if self.peek() != '"':
                raise self._broken(self._dropped + self._at)
            key = self.value()
            self._take(":")
            yield key

    def elements(self) -> Iterator[Any]:
        return (self.value() for _ in self._items("[", "]"))

    def skip_to_next_object(self) -> None:
        """After an error: to the next line that starts one, as in JSON Lines."""
        while (found := self._window.find("\n{", self._at)) < 0:
            self._at = max(self._at, len(self._window) - 1)
            if not self._read_more():
                self._at = len(self._window)
                return
        self._at = found + 1

    def _items(self, opening: str, closing: str) -> Iterator[None]:
        self._take(opening)
        is_first = True
        while self.peek() != closing:
            if not is_first:
                self._take(",")
            is_first = False
            yield
        self._at += 1

    def _take(self, character: str) -> None:
        if self.peek() != character:
            raise self._broken(self._dropped + self._at)
        self._at += 1

    def _broken(self, position: int) -> ValueError:
        return ValueError(f"is not whole JSON: it breaks off or goes wrong at character {position + 1:,}")

    def _read_more(self, wanted: int = 0) -> bool:
        """Doubling keeps the work linear, although a value is parsed from its start each time."""
        held = len(self._window) - self._at
        if held > LARGEST_VALUE:
            raise ValueTooLarge(f"has a single value of more than {LARGEST_VALUE >> 20} MB")
        more = self._text.read(max(_WINDOW, min(max(held, wanted), LARGEST_VALUE + 1 - held)))
        if more:
            self._window, self._at, self._dropped = (
                self._window[self._at :] + more,
                0,
                self._dropped + self._at,
            )
        return bool(more)


class ValueTooLarge(ValueError):
    pass

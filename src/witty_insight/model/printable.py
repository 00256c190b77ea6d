"""Recorded text made fit to show: with nothing that acts on a terminal, or short enough for a line."""

import re
from os.path import commonprefix

# Control characters, line separators and direction overrides.
_ACTIVE = "\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
_IN_A_LINE = re.compile(f"[{_ACTIVE}\t\n]")
_IN_LINES = re.compile(f"[{_ACTIVE}]")
_BEFORE, _AFTER = 30, 60


def printable(text: str, *, keep_lines: bool = False) -> str:
    pattern, text = (_IN_LINES, text.replace("\r\n", "\n")) if keep_lines else (_IN_A_LINE, text)
    return pattern.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def shortened(text: str, length: int) -> str:
    """Puts it on one line of at most this length."""
    line = " ".join(text[: length * 8].split())
    return line if len(line) <= length and len(text) <= length * 8 else line[: length - 1] + "…"


def around_first_difference(one: str, other: str) -> tuple[str, str]:
    at = len(commonprefix([one, other]))  # noqa: RUF071 - these are texts, not paths
    shown = slice(max(0, at - _BEFORE), at + _AFTER)
    return one[shown], other[shown]

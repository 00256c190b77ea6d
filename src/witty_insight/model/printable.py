"""Recorded text made fit to show: with nothing unseen or that acts on a terminal, or short enough for a line."""

import re
from os.path import commonprefix

# Control characters, line separators and direction overrides.
_ACTIVE = "\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\ud800-\udfff"
# Unicode's default ignorable code points. A model reads them, and a person does not see them.
_INVISIBLE = (
    "\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u2060-\u206f\u3164\ufe00-\ufe0f\ufeff\uffa0"
    "\ufff0-\ufffb\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff"
)
_IN_A_LINE = re.compile(f"[{_ACTIVE}{_INVISIBLE}\t\n]+")
_IN_LINES = re.compile(f"[{_ACTIVE}{_INVISIBLE}]+")
# Tag characters are an invisible copy of ASCII.
_TAGS = re.compile("([\U000e0020-\U000e007e]+)")
_FROM_TAGS = {0xE0000 + code: code for code in range(0x20, 0x7F)}
# These shape what stands before them: an emoji or a letter of a script such as Persian, a keycap, a British flag.
_SHAPING = re.compile(
    "(?<=[^\\x00-\u036f\\s])(?:\ufe0f\u200d|[\ufe0e\ufe0f\u200c-\u200f])|\ufe0f(?=\u20e3)|(?<=[©®])\ufe0f"
    "|(?<=\U0001f3f4)\U000e0067\U000e0062"
    "(?:\U000e0065\U000e006e\U000e0067|\U000e0073\U000e0063\U000e0074|\U000e0077\U000e006c\U000e0073)\U000e007f"
)
_BEFORE, _AFTER = 30, 60


def printable(text: str, *, keep_lines: bool = False) -> str:
    pattern, text = (_IN_LINES, text.replace("\r\n", "\n")) if keep_lines else (_IN_A_LINE, text)
    return pattern.sub(_spelled_out, text)


def _spelled_out(run: re.Match[str]) -> str:
    shaping = _SHAPING.match(run.string, run.start())
    kept = shaping[0] if shaping else ""
    return kept + "".join(
        f"[hidden text: {part.translate(_FROM_TAGS)}]" if at % 2 else part.encode("unicode_escape").decode()
        for at, part in enumerate(_TAGS.split(run[0][len(kept) :]))
    )


def shortened(text: str, length: int) -> str:
    """Puts it on one line of at most this length."""
    line = " ".join(text[: length * 8].split())
    return line if len(line) <= length and len(text) <= length * 8 else line[: length - 1] + "…"


def around_first_difference(one: str, other: str) -> tuple[str, str]:
    at = len(commonprefix([one, other]))  # noqa: RUF071 - these are texts, not paths
    shown = slice(max(0, at - _BEFORE), at + _AFTER)
    return one[shown], other[shown]

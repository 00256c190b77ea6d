"""RE2, which takes linear time whatever the text, and the parts that several patterns share.

A text may be JSON, or JSON within JSON, so a pattern takes a character with any depth of escaping.
"""

from collections.abc import Iterable
from functools import cache
from typing import Any

Span = tuple[int, int]

QUOTE = r"""(?:\\*["'`])"""
BLANK = r"(?:[ \t]|\\+t)"
SPACE = r"(?:\s|\\+[nrt])"
# Between two words of a command, in a shell or in a list.
GAP = rf"(?:{BLANK}+|{QUOTE},{SPACE}*)"


@cache
def compiled(pattern: str) -> Any:
    return _compile(pattern.encode())


def any_of(texts: Iterable[bytes]) -> Any:
    """Matches the longest of these texts."""
    import re2

    return _compile(b"|".join(map(re2.escape, sorted(texts, key=len, reverse=True))), memory=256 << 20)


def _compile(pattern: bytes, memory: int = 8 << 20) -> Any:
    import re2

    options = re2.Options()
    # Its log would show the pattern, which may be the secret itself.
    options.log_errors = False
    options.max_mem = memory
    return re2.compile(pattern, options)

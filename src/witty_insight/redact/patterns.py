"""RE2, which takes linear time whatever the text, and the parts that several patterns share.

A text may be JSON, or JSON within JSON, so a pattern takes a character with any depth of escaping.
"""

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
    import re2

    options = re2.Options()
    # Its log would show the pattern, which may be the secret itself.
    options.log_errors = False
    return re2.compile(pattern.encode(), options)
